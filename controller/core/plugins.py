"""The protocols that plug-ins implement, and how a name finds one.

A policy, plane or reward is a class (or any callable) that takes a `Context`. It raises InputError, with the
reason, if it can't work with that cell.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

from typing_extensions import get_protocol_members

from slotwise.controller.core.messages import A, Arrays, Budget, Floats, O, Proposal, Step
from slotwise.controller.core.problem import ProblemType, resolve
from slotwise.controller.core.samples import Batches, Layout, Scorer
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import InputError, naming_plug_in
from slotwise.controller.settings.backends import Backends

P_co = TypeVar("P_co", covariant=True)
O_contra = TypeVar("O_contra", contravariant=True)


@dataclass(frozen=True)
class Context(Generic[P_co]):
    problem: P_co
    seed: int = 0
    # What follows the colon in a name such as `static:2`.
    argument: str = ""
    backends: Backends = field(default_factory=Backends)
    # For a reward: the names of an outcome's columns, context included, and the cells that feed it, by their key.
    columns: tuple[str, ...] = ()
    cells: Mapping[int, CellSpec] = field(default_factory=dict)

    def encoding(self, name: str = "") -> Any:
        """The problem's features and actions of this name, or its default ones."""
        known = problem_type(self.problem.spec.problem).encodings  # type: ignore[attr-defined]
        if (name := name or next(iter(known), "")) not in known:
            raise InputError(
                f"actions must be {' or '.join(map(repr, known)) or 'defined by the problem'}; got {name!r}"
            )
        return resolve(known[name])(self.problem)


class Policy(Protocol[O_contra, A]):
    def act(self, observation: O_contra, blocks: int, explore: bool, /) -> Proposal[A]:
        """Propose an allocation that uses at most `blocks` blocks. Runs on the slot path: no torch, no I/O."""


class Trainer(Protocol):
    """The half of a learning policy that lives in the learner. `TorchTrainer` supplies all but `update`.

    With `on_policy = True`, a batch holds only rows that the latest weights made, in order, and is used once.
    """

    batch_rows: int
    # The update-to-data ratio: one update for this many new rows.
    rows_per_update: float
    warmup_rows: int
    replay_rows: int

    def update(self, batches: Batches, /) -> float:
        """Make one update for each batch, and return the last loss."""

    def weights(self) -> Arrays:
        """A copy of what the slot path needs."""

    def adopt(self, weights: Arrays, /) -> None:
        """Go on from these weights, as after a rollback or an import."""

    def state(self) -> Arrays: ...

    def restore(self, state: Arrays, /) -> None: ...


@runtime_checkable
class LearningPolicy(Protocol[O, A]):
    """`Agent` supplies all but `trainer`. A policy whose stored arrays change shape adds `migrate(arrays)`."""

    @property
    def layout(self) -> Layout: ...

    # How many steps after its own a sample must see.
    horizon_slots: int

    def act(self, observation: O, blocks: int, explore: bool, /) -> Proposal[A]: ...

    def sample(self, steps: Sequence[Step[O, A]], /) -> Sequence[Sequence[float]]:
        """The rows, less the weight column, for `steps[0]`; none if what was applied is no action of the policy.

        The steps are of consecutive slots, in a list that is reused. Learn from what their `after` says was applied.
        """

    def load(self, weights: Arrays, /) -> None:
        """Act on these weights from now on. Raise ValueError or KeyError if they don't fit."""

    def trainer(self) -> Trainer:
        """Called in the learner only, so this is the place to import torch."""


class Plane(Protocol):
    # False if samples travel free of charge.
    in_band: bool
    queue_samples: int

    def budget(self, observation: Any, wanted_blocks: int, granted_blocks: int, /) -> Budget:
        """What to ask of this slot. Learning could use `wanted_blocks`, and the last decision granted the others."""

    def admit(self, queue_fill: float, /) -> float:
        """0 to reject a sample; else its weight, which is 1 unless the choice was biased."""

    def progress(self) -> dict[str, float]:
        """What a restart should keep. Also exported as metrics."""

    def resume(self, progress: Mapping[str, float], /) -> None: ...


class Reward(Protocol):
    """Lives in the learner. May do I/O, but in the service no method may wait for it.

    `RewardFunction` supplies all of it. With `reads_context = True`, outcomes come with their context columns.
    """

    # Why the learner must not train now; empty when it may.
    @property
    def fault(self) -> str: ...

    @property
    def score(self) -> Scorer | None:
        """Scores any outcome, at each replay. None if rewards come only as labels from `label`."""

    @property
    def ready(self) -> bool:
        """False until there is enough to train on, and while there is a fault."""

    def label(self, rows: Floats, layout: Layout, /) -> tuple[Floats, Floats]:
        """Take new rows, perhaps none. Return rows that may enter replay, perhaps earlier ones, and their rewards.

        The rewards are ignored where there is a `score`.
        """

    def figures(self) -> Mapping[str, float]:
        """Counts and levels for metrics, keyed `name` or `name:label=value`. `_total` ends a counter's name."""

    def state(self) -> Arrays: ...

    def restore(self, state: Arrays, /) -> None: ...

    def close(self) -> None: ...


@cache
def installed(group: str) -> dict[str, EntryPoint]:
    """The group `policies` holds those that suit every problem."""
    shared = installed("policies") if group.endswith("_policies") else {}
    return shared | {entry.name: entry for entry in entry_points(group=f"slotwise.{group}")}


def problem_type(name: str) -> ProblemType:
    found: ProblemType = find("problems", name)
    return found


def migrated(policy: object, arrays: Arrays) -> Arrays:
    """Stored weights, or a learner's state, in the shapes that the policy has now."""
    migrate = getattr(policy, "migrate", None)
    return migrate(arrays) if migrate else arrays


def find(group: str, name: str) -> Any:
    """The plug-in that is registered as `name` in the entry-point group `slotwise.<group>`."""
    known = installed(group)
    if name not in known:
        raise InputError(f"{name!r} is not among the {group.replace('_', ' ')}: {', '.join(sorted(known))}")
    with naming_plug_in(name):
        return known[name].load()


def build(group: str, choice: str, problem: object, seed: int, backends: Backends, **more: Any) -> Any:
    name, _, argument = choice.partition(":")
    with naming_plug_in(name):
        plugin = find(group, name)(Context(problem, seed, argument, backends, **more))
    protocol: type = {"planes": Plane, "rewards": Reward}.get(group, Policy)
    if protocol is Policy and any(hasattr(plugin, member) for member in ("trainer", "sample", "load")):
        protocol = LearningPolicy
    require(protocol, plugin, repr(name))
    return plugin


def require(protocol: type, plugin: object, name: str) -> None:
    """Refuse a plug-in that lacks a member, which would otherwise fail late, or never learn."""
    if missing := sorted(get_protocol_members(protocol) - set(dir(plugin))):
        raise InputError(f"the plug-in {name} is no complete {protocol.__name__}: it lacks {', '.join(missing)}")
