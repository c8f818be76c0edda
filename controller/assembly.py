"""Builds a cell, or its learner, from a description and the names of plug-ins."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from slotwise.controller.core.cell import Cell
from slotwise.controller.core.plugins import LearningPolicy, Trainer, build, installed, require
from slotwise.controller.core.problem import AnyProblem
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import InputError
from slotwise.controller.learner.learner import Learner
from slotwise.controller.problems.edge.problem import Edge
from slotwise.controller.problems.edge.spec import EdgeSpec
from slotwise.controller.problems.slicing.problem import Slicing
from slotwise.controller.problems.slicing.spec import SlicingSpec
from slotwise.controller.settings.backends import Backends


@dataclass(frozen=True)
class Kind:
    spec: type[CellSpec]
    problem: Callable[[Any], AnyProblem]
    default_policy: str


KINDS = {
    "slicing": Kind(SlicingSpec, Slicing, "dqn"),
    "edge": Kind(EdgeSpec, Edge, "sac"),
}


def policy_for(problem: str, backends: Backends, *, only: bool = False) -> str:
    """The policy that `backends` chooses for a problem. With `only`, one for another problem is refused."""
    chosen = KINDS[problem].default_policy
    for choice in reversed([name.strip() for name in backends.policy.split(",") if name.strip()]):
        name = choice.partition(":")[0]
        solves = [other for other in KINDS if name in installed(f"{other}_policies")]
        if problem in solves:
            chosen = choice
        elif only or not solves:
            reason = f"is for the {solves[0]} problem" if solves else "is not installed"
            known = ", ".join(sorted(installed(f"{problem}_policies")))
            raise InputError(f"policy {name!r} {reason}; for {problem} there are: {known}")
    return chosen


def plane_for(spec: CellSpec, backends: Backends) -> str:
    return "out-of-band" if spec.learning_out_of_band else backends.plane


def build_problem(spec: CellSpec, backends: Backends) -> AnyProblem:
    if isinstance(spec, EdgeSpec) and backends.reward != "formula":
        return Edge(spec, by_formula=False)
    return KINDS[spec.problem].problem(spec)


def build_cell(spec: CellSpec, backends: Backends | None = None) -> Cell:
    backends = backends or Backends()
    problem = build_problem(spec, backends)
    name = policy_for(spec.problem, backends)
    policy, shadow_policy = (build(f"{spec.problem}_policies", name, problem, backends.seed, backends) for _ in "ab")
    return Cell(
        problem,
        name,
        policy,
        shadow_policy,
        build("planes", plane_for(spec, backends), problem, backends.seed + 1, backends),
        # Only the papers' presets and the bundled baselines run unchecked. No plug-in can opt out.
        monitored=getattr(policy, "guarded", False) or not type(policy).__module__.startswith("slotwise.backends."),
    )


def build_learner(spec: CellSpec, backends: Backends | None = None) -> Learner:
    """The learner for a cell, or for a group of cells of its shape. This loads torch."""
    backends = backends or Backends()
    problem = build_problem(spec, backends)
    name = policy_for(spec.problem, backends)
    policy = build(f"{spec.problem}_policies", name, problem, backends.seed, backends)
    if not isinstance(policy, LearningPolicy):
        raise InputError(f"policy {name!r} does not learn")
    trainer = policy.trainer()
    require(Trainer, trainer, f"{name!r} has a trainer that")
    reward = build("rewards", backends.reward, problem, backends.seed + 2, backends)
    return Learner(policy.layout, trainer, reward, backends.seed + 3)
