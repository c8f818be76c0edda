"""Simulated cells, their traffic, and the loop that runs one against a controller."""
