"""Features and actions: how a problem looks to an algorithm that knows only arrays.

The service, Gymnasium and a served ONNX model use the same encodings, so what is trained on one runs on the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from slotwise.controller.core.messages import Inputs, Proposal, Step


@dataclass(frozen=True)
class Space:
    """The shape of one row: a decision about one unit, or about the whole cell."""

    features: int
    # A row's action is one of this many if `discrete`, else this many numbers from -1 to 1.
    actions: int
    discrete: bool = False
    per_unit: bool = True
    # Gymnasium sees features within these bounds.
    low: float = -10.0
    high: float = 10.0
    # A row is this many equal parts, such as a service's resources, which a network may treat alike.
    parts: int = 1
    # How many steps after its own a transition must see.
    horizon_slots: int = 0
    # The columns that a transition has for counterfactual training.
    hindsight: int = 0
    # The outcomes in a row that is about one unit.
    outcomes: int = 1


class Transition(NamedTuple):
    # None where the row is about the whole cell.
    unit: int | None
    features: list[float]
    # What was really applied, as an action.
    action: list[float]
    # Of the row's unit, or of every unit.
    outcomes: list[list[float]]
    next_features: list[float]
    hindsight: Sequence[float] = ()
    # Whose the outcomes are, if not as said above.
    outcome_units: Sequence[int] = ()


class Encoding(Protocol):
    """Built from one cell's problem. It raises InputError if it can't work with that cell."""

    @property
    def space(self) -> Space: ...

    def features(self, observation: Any, blocks: int, /) -> Inputs: ...

    def allocate(self, observation: Any, inputs: Inputs, actions: list[Any] | None, blocks: int, /) -> Proposal[Any]:
        """`actions` has a number or a list for each row. None stands for an actor that has no weights yet."""

    def transitions(self, steps: Sequence[Step[Any, Any]], /) -> list[Transition]:
        """For `steps[0]`, whose `memo` is the proposal's; none if what was applied is no action."""
