"""The values that travel along the slot path. `A` is a problem's allocation and `O` its observation."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Final, Generic, Protocol, TypeAlias, TypeVar

import numpy as np
from mypy_extensions import mypyc_attr
from numpy.typing import NDArray

A = TypeVar("A")
O = TypeVar("O", bound="Observation")  # noqa: E741

Floats: TypeAlias = NDArray[np.float32]
Arrays: TypeAlias = dict[str, NDArray[Any]]


class Report(Protocol):
    """What every problem's report has."""

    slot: int
    learning_blocks: int


class Observation(Protocol):
    """What every problem's observation has. Both figures are for the reported slot, in the same unit.

    The cell gives it the attribute `features` too, if any are declared. It may have `credible`, which is False while
    reports can't be learned from.
    """

    qos_lost: float
    qos_offered: float


class Source(IntEnum):
    """Who made a decision. The numbers are those of the proto."""

    POLICY = 1
    RULE = 2
    LEARNING_SLOT = 3
    GUARD = 4


# Callers copy, compare and pickle decisions and weights, so those stay ordinary classes when this module is compiled.
@mypyc_attr(native_class=False)
@dataclass(slots=True)
class Decision(Generic[A]):
    slot: int
    apply_slot: int
    valid_slots: int
    source: Source
    policy_version: int
    allocation: A
    learning_blocks: int


@mypyc_attr(serializable=True)
class Proposal(Generic[A]):
    """A policy's answer, before the feasibility check and the learning plane."""

    def __init__(self, allocation: A, memo: Any = None, needed: A | None = None) -> None:
        self.allocation = allocation
        # Handed back to the policy when it is asked for a sample.
        self.memo = memo
        # The part of the allocation that the policy expects to be needed. None leaves that estimate to the problem.
        self.needed = needed


@mypyc_attr(serializable=True)
class Inputs:
    """The features of one decision, as lists or an array [row, feature]."""

    def __init__(self, rows: Any, units: list[int] | None = None, may_explore: list[bool] | None = None) -> None:
        self.rows = rows
        # Whose each row is, if not every unit has a choice to make.
        self.units = units
        # By row, if not everywhere.
        self.may_explore = may_explore
        # What the actor gets: the rows, with the cell's extra inputs.
        self.extended = rows


class Budget:
    """The blocks that a plane asks of one slot."""

    def __init__(
        self, reserved: Any = 0, most: Any = 0, least: Any = 0, margin: Any = 0, learning_slot: Any = False
    ) -> None:
        # Set aside before the policy acts.
        self.reserved: int = int(reserved)
        # Then up to `most` spare blocks are taken, leaving `margin` of those; and `least`, spare or not.
        self.most: int = int(most)
        self.least: int = int(least)
        self.margin: int = int(margin)
        # In a learning slot the policy is not asked, and all that is not urgently needed counts as spare.
        self.learning_slot = bool(learning_slot)

    def take(self, spare_blocks: int) -> int:
        return max(min(spare_blocks - self.margin, self.most), self.least)


NO_BUDGET: Final = Budget()


@mypyc_attr(serializable=True)
class Step(Generic[O, A]):
    """A decision, joined with the report of the slot that it was made for."""

    def __init__(self, before: O, decision: Decision[A], memo: Any, after: O, followed: bool = True) -> None:
        self.before = before
        self.decision = decision
        self.source: Source = decision.source
        self.memo = memo
        self.after = after
        # Whether the policy made the decision, and it was applied.
        self.followed = followed


@mypyc_attr(native_class=False)
@dataclass(frozen=True, slots=True)
class Weights:
    version: int
    arrays: Arrays
