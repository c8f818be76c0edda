"""Readers of recorded traffic and demand."""
