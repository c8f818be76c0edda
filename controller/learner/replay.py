"""The replay memory: a ring of rows, each with the reward that it was labelled with."""

import numpy as np

from slotwise.controller.core.messages import Floats


class Replay:
    def __init__(self, capacity_rows: int, width: int) -> None:
        # Pages are committed as they are first written, so a quiet cell costs little.
        self._rows = np.zeros((capacity_rows, width + 1), np.float32)
        self._next = 0
        self.size = 0

    def add(self, rows: Floats, rewards: Floats) -> None:
        capacity = len(self._rows)
        rows, rewards = rows[-capacity:], rewards[-capacity:]
        places = (self._next + np.arange(len(rows))) % capacity
        self._rows[places, :-1] = rows
        self._rows[places, -1] = rewards
        self._next = (self._next + len(rows)) % capacity
        self.size = min(self.size + len(rows), capacity)

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> tuple[Floats, Floats]:
        drawn = self._rows.take(rng.integers(self.size, size=shape), axis=0)
        return drawn[..., :-1], drawn[..., -1]

    def drain(self) -> tuple[Floats, Floats]:
        """Every row, oldest first, as one batch. The memory is then empty."""
        rows = self.contents()[None]
        self._next = self.size = 0
        return rows[..., :-1], rows[..., -1]

    def contents(self) -> Floats:
        """A copy, oldest first, with the reward as the last column."""
        return np.concatenate([self._rows[self._next : self.size], self._rows[: self._next]])
