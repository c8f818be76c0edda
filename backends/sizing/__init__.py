"""Sizes services from days of their history, for `slotwise recommend` and the Kubernetes bridge."""
