"""What a problem tells an LLM judge, and the reward model that imitates the judge."""

from typing import Any, Protocol

import numpy as np

from slotwise.controller.core.messages import Floats


class Wording(Protocol):
    """A module of this shape sits beside each problem. Here an outcome's columns are followed by its unit's `sizes`."""

    # What is being decided, and the goal that holds when the operator states none.
    TASK: str
    GOAL: str
    # What a unit is given.
    RESOURCES: tuple[str, ...]

    def sla(self, spec: Any, index: int, /) -> str:
        """What the unit was promised, in words; empty if nothing."""

    def sizes(self, spec: Any, index: int, /) -> list[float]:
        """The constants that turn an outcome's columns into an operator's units."""

    def describe(self, outcome: Floats, /) -> str:
        """One outcome in words. Outcomes that read the same share a label."""

    def features(self, outcomes: Floats, /) -> list[Floats]:
        """The reward model's inputs for [row, columns]. Where one has a natural turning point, that is 0."""

    def amounts(self, outcomes: Floats, /) -> tuple[Floats, Floats]:
        """What was granted and what was needed, each as [..., resource]."""

    def example(self, rng: np.random.Generator, /) -> list[float]:
        """An outcome with a made-up demand, for `serve`, without sizes."""

    def serve(self, outcome: Floats, multiples: Floats, /) -> Floats:
        """The outcome of granting these multiples of its need, by resource."""
