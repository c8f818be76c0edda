"""Edge allocation: CPU, memory and bandwidth among services."""
