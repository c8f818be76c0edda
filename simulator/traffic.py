"""Synthetic traffic and channels, with one value a slot."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from slotwise.controller.core.spec import Strict

# Drawn this many user-slots at a time: enough to amortise NumPy's overhead, and short enough for a paced run.
CHUNK_DRAWS = 32_768
# In packets (RFC 6928).
INITIAL_WINDOW = 10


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


class TcpFlows:
    """A fluid model of TCP Reno's flows through one queue, with one window for them all.

    Packets are clocked out by acknowledgements, so a slice that gets fewer blocks is also offered less.
    """

    def __init__(self, rtt_slots: int) -> None:
        # The queue's totals, served and lost, over the last round trip. The senders have heard of the oldest.
        self._totals = deque([(0.0, 0.0)] * (rtt_slots + 1))
        self._rtt_slots = rtt_slots
        self._flows = 0
        self._window = self._in_flight = 0.0
        # Flows that halved their window within the last round trip, and so ignore further losses.
        self._recovering = 0.0

    def send(self, flows: int, served: float, lost: float) -> int:
        """The next slot's packets, given all that the queue has served and lost so far."""
        self._totals.append((served, lost))
        heard = self._totals.popleft()
        acknowledged, missing = self._totals[0][0] - heard[0], self._totals[0][1] - heard[1]
        self._in_flight -= acknowledged + missing
        if flows < self._flows:
            self._window *= flows / self._flows
        self._window += INITIAL_WINDOW * max(flows - self._flows, 0)
        self._flows = flows
        if flows:
            halving = min(missing, flows) * max(1 - self._recovering / flows, 0)
            self._recovering += halving - self._recovering / self._rtt_slots
            self._window = max(self._window * (1 - halving / flows / 2) + flows * acknowledged / self._window, flows)
        packets = max(int(self._window - self._in_flight), 0)
        self._in_flight += packets
        return packets


def efficiencies(channel: Channel, rng: np.random.Generator) -> Iterator[float]:
    """Straight lines between random levels, a coherence time apart."""
    low, span = channel.least, channel.greatest - channel.least
    level = low + span * rng.random()
    while True:
        start, level = level, low + span * rng.random()
        yield from (start + (level - start) * slot / channel.coherence_slots for slot in range(channel.coherence_slots))
