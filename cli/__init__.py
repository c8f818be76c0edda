"""The `slotwise` command: the only place that wires the other packages together."""
