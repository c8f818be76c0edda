"""What a problem tells an LLM judge, and the reward model that imitates the judge."""

from typing import Protocol

import numpy as np

from slotwise.controller.core.messages import Floats


class Wording(Protocol):
    """A module of this shape sits beside each problem."""

    # What is being decided, and the goal that holds when the operator states none.
    TASK: str
    GOAL: str

    def describe(self, outcome: Floats, /) -> str:
        """One outcome in words. Outcomes that read the same share a label."""

    def features(self, outcomes: Floats, /) -> list[Floats]:
        """The reward model's inputs for [row, outcome columns]. Where one has a natural turning point, that is 0."""

    def probe(self, rng: np.random.Generator, /) -> list[Floats]:
        """One made-up demand, served in four ways: exactly right, starved, wasteful, and with headroom."""
