"""Simulated cells, their traffic, and the loop that runs one against a controller."""

# Some of the modules below are compiled, and this import is what lets Python find them.
import slotwise.controller  # noqa: F401
