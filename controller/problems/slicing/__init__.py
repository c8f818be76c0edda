"""Slicing: whole blocks among FIFO queues."""
