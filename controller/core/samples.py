"""The form of a sample: one or more rows of float32, laid out as the policy declares."""

import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slotwise.controller.core.messages import Floats

# Maps outcomes [..., outcome columns] to rewards [...].
Scorer = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Layout:
    """Column counts of a row: observation, action, `units` outcomes, follow-up, then one for the weight.

    A unit is a slice or a service. The follow-up is what the trainer must know of later slots, most often
    the next observation. The weight undoes a plane's bias in choosing samples. Each outcome is followed by `context`
    columns: the cell's declared features, names and the time.
    """

    observation: int
    action: int
    units: int
    outcome: int
    follow_up: int
    context: int = 0

    @cached_property
    def width(self) -> int:
        return self.observation + self.action + self.units * (self.outcome + self.context) + self.follow_up + 1

    @cached_property
    def _form(self) -> struct.Struct:
        return struct.Struct(f"<{self.width}f")

    def encode(self, rows: Iterable[Sequence[float]], weight: float) -> bytes:
        pack = self._form.pack
        return b"".join([pack(*row, weight) for row in rows])

    def decode(self, samples: bytes) -> Floats:
        return np.frombuffer(samples, "<f4").reshape(-1, self.width)

    def outcomes(self, rows: Floats, with_context: bool = False) -> Floats:
        """[..., units, outcome columns]"""
        start, width = self.observation + self.action, self.outcome + self.context
        columns = rows[..., start : start + self.units * width].reshape(*rows.shape[:-1], self.units, width)
        return columns if with_context else columns[..., : self.outcome]

    def batches(self, rows: Floats, rewards: Floats, score: Scorer | None) -> "Batches":
        last = self.width - 1
        return Batches(
            observation=rows[..., : self.observation],
            action=rows[..., self.observation : self.observation + self.action],
            outcomes=self.outcomes(rows, with_context=True),
            follow_up=rows[..., last - self.follow_up : last],
            weight=rows[..., last],
            reward=rewards,
            score=score,
        )


@dataclass(frozen=True)
class Batches:
    """The rows for several updates. Every array starts with the axes [update, row]."""

    observation: Floats
    action: Floats
    outcomes: Floats
    follow_up: Floats
    weight: Floats
    # Summed over the row's units.
    reward: Floats
    # Scores outcomes that did not happen. None where the reward can only label real ones.
    score: Scorer | None
    # For a trainer to call between updates. It lets a waiting slot path have the core.
    give_way: Callable[[], None] = lambda: None
