"""What the readers return: recorded traffic, a drive test, and a service's recorded demand."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

# Rows further apart than this many steps have a gap between them, not jitter.
GAP_STEPS = 1.5


@dataclass(frozen=True)
class Recording:
    # In order, from the start of the recording.
    seconds: Floats
    size_bytes: Floats
    duration_seconds: float
    # Zero for packets. In a log of rates, each entry's bytes were sent over this long.
    spread_seconds: float
    note: str


@dataclass(frozen=True)
class Drive:
    """One user's channel and served rate, one value a step. A missing CQI is the one before."""

    step_seconds: float
    cqi: Floats
    downlink_bps: Floats
    note: str


@dataclass(frozen=True)
class Usage:
    """One resource, one value a step: if `real`, in cores, bytes or bit/s, and else in shares of the machine."""

    values: Floats
    real: bool = False
    # In the same unit, where the file gives them: the machine at each step, and the latest request.
    capacity: Floats | None = None
    request: float | None = None

    @property
    def shares(self) -> Floats:
        """Of the machine, up to 1. A machine of unknown size is as large as its peak."""
        whole = self.capacity if self.capacity is not None else (self.values.max() or 1) if self.real else 1
        return (self.values / whole).clip(max=1)


@dataclass(frozen=True)
class Demand:
    name: str
    # By resource. One that the file lacks is absent.
    usage: dict[str, Usage]
    # None where the file has no clock, or a step is a request.
    seconds: Floats | None = None
    step_seconds: float | None = None
