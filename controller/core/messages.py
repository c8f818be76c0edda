"""The values that travel along the slot path. `A` is a problem's allocation and `O` its observation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain
from operator import attrgetter
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from slotwise.controller.core.spec import MAX_AMOUNT
from slotwise.controller.errors import ReportError

A = TypeVar("A")
O = TypeVar("O", bound="Observation")  # noqa: E741

Floats = NDArray[np.float32]
Arrays = dict[str, NDArray[Any]]


class Report(Protocol):
    """What every problem's report has."""

    slot: int
    learning_blocks: int


class Observation(Protocol):
    """What every problem's observation has. Both figures are for the reported slot, in the same unit."""

    qos_lost: float
    qos_offered: float


class Source(IntEnum):
    """Who made a decision. The numbers are those of the proto."""

    POLICY = 1
    RULE = 2
    LEARNING_SLOT = 3
    GUARD = 4


@dataclass(slots=True)
class Decision(Generic[A]):
    slot: int
    apply_slot: int
    valid_slots: int
    source: Source
    policy_version: int
    allocation: A
    learning_blocks: int


@dataclass(slots=True)
class Proposal(Generic[A]):
    """A policy's answer, before the learning plane and the guard have seen it."""

    allocation: A
    # Handed back to the policy when it is asked for a sample.
    memo: Any = None
    # The part of the allocation that the policy expects to be needed. None leaves that estimate to the problem.
    needed: A | None = None


@dataclass(slots=True)
class Step(Generic[O, A]):
    """A decision, joined with the report of the slot that it was made for."""

    before: O
    decision: Decision[A]
    memo: Any
    after: O


@dataclass(frozen=True, slots=True)
class Weights:
    version: int
    arrays: Arrays


class Columns:
    """Checks the sequences of a report against the lengths that they must have."""

    def __init__(self, lengths: Mapping[str, int]) -> None:
        self._lengths = lengths
        self._counts = list(lengths.values())
        self._read = attrgetter(*lengths)

    def check(self, report: Report) -> None:
        columns = self._read(report)
        if [*map(len, columns)] == self._counts:
            for value in chain(*columns):
                if not 0.0 <= value <= MAX_AMOUNT:
                    break
            else:
                return
        for (field, count), values in zip(self._lengths.items(), columns):
            check_amounts(field, values, count)


def check_amounts(field: str, values: Sequence[float], count: int) -> None:
    """Refuse a column of a report unless it has `count` sane amounts."""
    if len(values) != count:
        if not count:
            raise ReportError(field, "the cell was not opened as reporting this; open it again, or leave it out")
        raise ReportError(field, f"expected {count} values, in the order of the cell's description; got {len(values)}")
    for value in values:
        if not 0 <= value <= MAX_AMOUNT:
            index = next(index for index, other in enumerate(values) if not 0 <= other <= MAX_AMOUNT)
            raise ReportError(f"{field}[{index}]", f"must be from 0 to {MAX_AMOUNT:g}; got {value}")
