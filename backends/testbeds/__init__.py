"""Testbeds that `slotwise bridge` can drive."""
