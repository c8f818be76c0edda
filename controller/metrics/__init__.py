"""Prometheus metrics. The slot path only bumps plain numbers; a scrape reads them."""
