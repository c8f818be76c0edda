"""Synthetic traffic and channels. Each is an endless iterator with one value a slot."""

from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from slotwise.controller.core.spec import Strict

# Drawn this many user-slots at a time: enough to amortise NumPy's overhead, and short enough for a paced run.
CHUNK_DRAWS = 32_768


class Traffic(Strict):
    """Users who switch on and off independently (Gilbert-Elliott). One that is on sends a packet each slot."""

    users: int = Field(ge=0, le=10_000)
    off_to_on: float = Field(ge=0, le=1)
    on_to_off: float = Field(ge=0, le=1)
    # How long this phase lasts, where a slice has several.
    seconds: float = Field(100, gt=0, le=1e9)

    @property
    def activity(self) -> float:
        return self.off_to_on / (self.off_to_on + self.on_to_off) if self.off_to_on else 0.0

    @property
    def mean_packets(self) -> float:
        """Eq. 9."""
        return self.users * self.activity


class Channel(Strict):
    """What a block carries, in packets: it wanders between two bounds."""

    least: float = Field(gt=0, le=100)
    greatest: float = Field(gt=0, le=100)
    coherence_slots: int = Field(200, ge=1, le=10**9)


def on_off_arrivals(phases: Sequence[Traffic], slot_seconds: float, rng: np.random.Generator) -> Iterator[int]:
    """Packets in each slot. The phases follow each other and then start over."""
    for phase in cycle(phases):
        active = rng.random(phase.users) < phase.activity
        left = max(round(phase.seconds / slot_seconds), 1) if len(phases) > 1 else 2**62
        while left:
            slots = min(left, CHUNK_DRAWS // max(phase.users, 8))
            states = _walk(active, phase, rng.random((phase.users, slots)))
            active, left = states[:, -1], left - slots
            yield from states.sum(axis=0).tolist()


def _walk(active: NDArray[np.bool_], phase: Traffic, draws: NDArray[np.float64]) -> NDArray[np.bool_]:
    """All users' chains at once. Each draw either sets a user's state whatever it was, or keeps it, or flips it."""
    if_off, if_on = draws < phase.off_to_on, draws < 1 - phase.on_to_off
    flipped = np.logical_xor.accumulate(if_off & ~if_on, axis=1)
    last_set = np.maximum.accumulate(np.where(if_off == if_on, np.arange(1, draws.shape[1] + 1), 0), axis=1)
    settled = np.column_stack([active, if_on ^ flipped])
    states: NDArray[np.bool_] = np.take_along_axis(settled, last_set, axis=1) ^ flipped
    return states


def efficiencies(channel: Channel, rng: np.random.Generator) -> Iterator[float]:
    """Straight lines between random levels, a coherence time apart."""
    low, span = channel.least, channel.greatest - channel.least
    level = low + span * rng.random()
    while True:
        start, level = level, low + span * rng.random()
        yield from (start + (level - start) * slot / channel.coherence_slots for slot in range(channel.coherence_slots))
