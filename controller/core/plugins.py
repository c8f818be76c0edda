"""The protocols that plug-ins implement, and how a name finds one.

A policy, plane or reward is a class (or any callable) that takes a `Context`. It raises InputError, with the
reason, if it can't work with that cell.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

from typing_extensions import get_protocol_members

from slotwise.controller.core.messages import A, Arrays, Floats, O, Proposal, Step
from slotwise.controller.core.samples import Batches, Layout, Scorer
from slotwise.controller.errors import InputError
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


class Policy(Protocol[O_contra, A]):
    def act(self, observation: O_contra, blocks: int, explore: bool, /) -> Proposal[A]:
        """Propose an allocation that uses at most `blocks` blocks. Runs on the slot path: no torch, no I/O."""


class Trainer(Protocol):
    """The half of a learning policy that lives in the learner."""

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
    @property
    def layout(self) -> Layout: ...

    # How many steps after its own a sample must see.
    horizon_slots: int

    def act(self, observation: O, blocks: int, explore: bool, /) -> Proposal[A]: ...

    def usefulness(self, steps: Sequence[Step[O, A]], /) -> float:
        """How much the sample for `steps[0]` would teach, above 0. Asked every slot, so it must be cheap."""

    def sample(self, steps: Sequence[Step[O, A]], /) -> Sequence[Sequence[float]]:
        """The rows, less the weight column, for `steps[0]`; none if what was applied is no action of the policy.

        The steps are of consecutive slots. Learn from what their `after` says was applied.
        """

    def load(self, weights: Arrays, /) -> None:
        """Act on these weights from now on. Raise ValueError or KeyError if they don't fit."""

    def trainer(self) -> Trainer:
        """Called in the learner only, so this is the place to import torch."""


class Plane(Protocol):
    # False if samples travel free of charge.
    in_band: bool
    queue_samples: int

    def share(self, observation: Any, wanted_blocks: int, propose: Callable[[int], Proposal[A]], /) -> tuple[A, int]:
        """Return the slot's allocation and the blocks for learning, which could use `wanted_blocks`.

        `propose(blocks)` asks the policy to divide that many blocks. A slot in which it is not called is a
        learning slot, and yields no sample.
        """

    def admit(self, usefulness: float, queue_fill: float, /) -> float:
        """0 to reject a sample; else its weight, which is 1 unless the choice was biased."""

    def progress(self) -> dict[str, float]:
        """What a restart should keep. Also exported as metrics."""

    def resume(self, progress: Mapping[str, float], /) -> None: ...


class Reward(Protocol):
    """Lives in the learner. May do I/O, but in the service no method may wait for it."""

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
    return {entry.name: entry for entry in entry_points(group=f"slotwise.{group}")}


def find(group: str, name: str) -> Any:
    """The plug-in that is registered as `name` in the entry-point group `slotwise.<group>`."""
    known = installed(group)
    if name not in known:
        raise InputError(f"{name!r} is not among the {group.replace('_', ' ')}: {', '.join(sorted(known))}")
    return known[name].load()


def build(group: str, choice: str, problem: object, seed: int, backends: Backends) -> Any:
    name, _, argument = choice.partition(":")
    plugin = find(group, name)(Context(problem, seed, argument, backends))
    protocol: type = {"planes": Plane, "rewards": Reward}.get(group, Policy)
    if protocol is Policy and any(hasattr(plugin, member) for member in ("trainer", "sample", "load")):
        protocol = LearningPolicy
    require(protocol, plugin, repr(name))
    return plugin


def require(protocol: type, plugin: object, name: str) -> None:
    """Refuse a plug-in that lacks a member, which would otherwise fail late, or never learn."""
    if missing := sorted(get_protocol_members(protocol) - set(dir(plugin))):
        raise InputError(f"the plug-in {name} is no complete {protocol.__name__}: it lacks {', '.join(missing)}")
