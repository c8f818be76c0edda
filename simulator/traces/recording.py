"""Recorded traffic, as each reader hands it to the replay."""

from dataclasses import dataclass

from slotwise.simulator.traces.column import Floats


@dataclass(frozen=True)
class Recording:
    # In order, from the start of the recording.
    seconds: Floats
    size_bytes: Floats
    duration_seconds: float
    # Zero for packets. In a log of rates, each entry's bytes were sent over this long.
    spread_seconds: float
    note: str
