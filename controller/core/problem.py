"""What the core, the planes and the rewards need from a problem. One instance follows one cell."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeVar

from slotwise.controller.core.messages import A, Arrays, Floats, O, Proposal, Report
from slotwise.controller.core.spec import CellSpec

R = TypeVar("R", bound=Report)
O_contra = TypeVar("O_contra", contravariant=True)
A_contra = TypeVar("A_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)


class Twin(Protocol[O_contra, A_contra, R_co]):
    """A model of the cell, in which another policy can be tried on the same demand."""

    def step(self, slot: int, real: O_contra, allocation: A_contra, /) -> R_co:
        """The report that the cell would have sent under `allocation`."""


class Problem(Protocol[R, O, A]):
    """A block is the unit in which learning is paid: a resource block, or a fixed share of a node's bandwidth."""

    # The names of an outcome's columns. An outcome is what one slot did to one slice or service.
    outcome_columns: ClassVar[tuple[str, ...]]

    @property
    def spec(self) -> CellSpec: ...

    @property
    def units(self) -> Sequence[str]:
        """The names of the slices or services."""

    @property
    def blocks(self) -> int: ...

    @property
    def floor_blocks(self) -> int:
        """The blocks that the floors of all units take."""

    @property
    def block_bytes(self) -> float: ...

    def check(self, report: R, /) -> R:
        """The report in plain Python numbers. Raises ReportError if it is malformed. Changes nothing."""

    def observe(self, report: R, in_flight: list[A], follows: bool, /) -> O:
        """Take in a checked report.

        `in_flight` holds the allocations decided for later slots, oldest first; after a gap it is shorter than
        the control delay. `follows` says whether the previous report was for the slot before.
        """

    def applied(self, report: R, /) -> A: ...

    def rule(self, observation: O, blocks: int, /) -> Proposal[A]:
        """The plain rule's allocation, with `blocks` blocks at its disposal."""

    def guard(self, allocation: A, learning_blocks: int, /) -> A:
        """The same object if it is feasible and meets the floors, else the nearest allocation that does."""

    def count(self, allocation: A, /) -> None:
        """Add a decision to `figures`."""

    def claims(self, observation: O, /) -> tuple[list[int], list[int], list[int]]:
        """Three levels of blocks by unit, which a learning slot meets in turn: floors, expiring, and pressed."""

    def complete(self, observation: O, claimed: list[int], blocks: int, /) -> A:
        """An allocation of `blocks` blocks that gives each unit at least what it `claimed`."""

    def spare(self, observation: O, proposal: Proposal[A], /) -> int:
        """How many blocks of a feasible proposal the users are not expected to need."""

    def cede(self, observation: O, proposal: Proposal[A], wanted: int, forced: int, /) -> tuple[A, int]:
        """Take up to `wanted` spare blocks out of a feasible proposal, and `forced` even if they are not spare.

        Floors are kept. Returns the allocation that is left, and the number of blocks taken.
        """

    def twin(self, observation: O, with_backlog: bool, /) -> "tuple[Twin[O, A, R], Problem[R, O, A]] | None":
        """A model that starts where the cell now is, and a copy of this problem to follow it with; or None."""

    def formula(self, outcomes: Floats, /) -> Floats:
        """The formula reward: [..., outcome columns] to [...]."""

    def memory(self) -> Arrays:
        """A copy of the estimates by which a policy's inputs are normalised, for a checkpoint."""

    def recall(self, memory: Arrays, /) -> None:
        """Resume a new cell from `memory`. Raises KeyError or ValueError if that doesn't fit."""

    def figures(self) -> Mapping[str, Sequence[float]]:
        """Counts and levels by unit, for metrics. A name that ends in `_total` is a counter."""


AnyProblem = Problem[Any, Any, Any]
