"""Recorded demand, as each reader returns it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

RESOURCES = ("cpu", "memory", "bandwidth")


@dataclass(frozen=True)
class Demand:
    """One value a step, as fractions of the recorded machine, from 0 to 1. A resource that the file lacks is None."""

    cpu: NDArray[np.float64] | None
    memory: NDArray[np.float64] | None
    bandwidth: NDArray[np.float64] | None
    # None where the file has no clock, or a step is a request.
    step_seconds: float | None
    note: str
