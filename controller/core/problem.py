"""What a problem plug-in supplies. Its one entry point, in the group `slotwise.problems`, is a `ProblemType`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from slotwise.controller.core.messages import A, Arrays, Budget, Floats, O, Proposal, Report
from slotwise.controller.core.spec import CellSpec

R = TypeVar("R", bound=Report)


class Capacity(NamedTuple):
    """What learning is paid from. A block is a resource block, or a fixed share of a node's bandwidth."""

    blocks: int
    # The blocks that the floors of all units take.
    floor_blocks: int
    block_bytes: float


class Problem(Protocol[R, O, A]):
    """One instance follows one cell. A subclass need only write the members that have no body.

    It may add `notices()`: what the cell's operator should know, as a list of sentences; and `resolution`: the
    step to which callers round a decision's amounts, which then still count as applied.
    """

    # The names of an outcome's columns. An outcome is what one slot did to one unit: a slice or a service.
    outcome_columns: ClassVar[tuple[str, ...]]

    @property
    def spec(self) -> CellSpec: ...

    @property
    def capacity(self) -> Capacity: ...

    def check(self, report: R, /) -> R:
        """The report in plain Python numbers. Raises ReportError if it is malformed. Changes nothing."""

    def observe(self, report: R, in_flight: list[A], follows: bool, /) -> O:
        """Take in a checked report.

        `in_flight` holds the allocations decided for later slots, oldest first; after a gap it is shorter than
        the control delay. `follows` says whether the previous report was for the slot before.
        """

    def rule(self, observation: O, blocks: int, /) -> Proposal[A]:
        """The plain rule's allocation, with `blocks` blocks at its disposal."""

    def guard(self, allocation: A, learning_blocks: int, /) -> A:
        """The feasibility check: the same object if it fits and meets the floors, else the nearest that does."""

    def formula(self, outcomes: Floats, /) -> Floats:
        """The formula reward: [..., outcome columns] to [...]."""

    def commit(self, observation: O, proposal: Proposal[A], budget: Budget, protect: bool, /) -> tuple[A, int]:
        """The decision: what is left of a feasible proposal once learning has its blocks, and their number.

        With `protect`, no unit is left to starve. It is False only for the papers' presets and the baselines.
        """
        return proposal.allocation, budget.reserved

    def twin(self, observation: O, with_backlog: bool, /) -> "tuple[Any, Problem[R, O, A]] | None":
        """A model of the cell as it now is, and a copy of this problem to follow it with. None if there is no model.

        The model's `step(slot, real observation, allocation)` gives the report that the cell would have sent.
        """
        return None

    def memory(self) -> Arrays:
        """A copy of the estimates and forecasts, by the units' names, for a checkpoint."""
        return {}

    def recall(self, memory: Arrays, /) -> None:
        """Resume a new cell from whatever in `memory` still applies."""
        return

    def figures(self) -> Mapping[str, Sequence[float]]:
        """Counts and levels by unit, for metrics. A name that ends in `_total` is a counter."""
        return {}


AnyProblem = Problem[Any, Any, Any]


@dataclass(frozen=True)
class ProblemType:
    """The members from `problem` on may each be given as "module:name", and are then imported when first needed."""

    spec: type[CellSpec]
    # A dataclass with `slot`, `learning_blocks`, and columns that have a value for each unit.
    report: Any
    # A dataclass of such columns, or None if the allocation is one list. For each, the report has `applied_NAME`.
    allocation: Any
    # Called with the description, and whether the formula is the reward; another reward may want other things.
    problem: Any
    # A model of scenario files, whose `world(seed, traces)` gives a `slotwise.simulator.world.World`.
    scenario: Any = None
    default_policy: str = "rule"
    # Features and actions by name, each an `Encoding`. Gymnasium's defaults are the first, and the next two.
    encodings: Mapping[str, Any] = field(default_factory=dict)
    default_scenario: str = ""
    episode_slots: int = 1000
    # What an LLM judge reads: a module of the shape `slotwise.controller.problems.wording.Wording`.
    wording: Any = None
    # For `slotwise check`: called with the description and a table of reports, it yields findings.
    diagnose: Any = None
    # Labels of the world's figures that a run shows, and of those that it has by unit or resource.
    results: dict[str, str] = field(default_factory=dict)
    breakdown: dict[str, str] = field(default_factory=dict)
    # The results that a report compares. The first ranks the policies: less is better, unless it is `reward`.
    compared: tuple[str, ...] = ()
    # What each of the problem's `figures` means.
    metrics: Mapping[str, str] = field(default_factory=dict)


def resolve(member: Any) -> Any:
    """A member of a `ProblemType`, imported if it is given by name."""
    return resolve_name(member) if isinstance(member, str) else member
