"""Builds a cell, or its learner, from a description and the names of plug-ins."""

import time
from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from typing import Any

from slotwise.controller.core.cell import Cell
from slotwise.controller.core.extras import name_key
from slotwise.controller.core.plugins import LearningPolicy, Trainer, build, installed, problem_type, require
from slotwise.controller.core.problem import AnyProblem, Problem, resolve
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import InputError
from slotwise.controller.learner.learner import Learner
from slotwise.controller.settings.backends import Backends


def choices(text: str) -> list[str]:
    """The plug-ins in a list with commas. A model's path goes on past a comma, unless a policy's name follows."""
    policies = {name for problem in installed("problems") for name in installed(f"{problem}_policies")}
    found: list[str] = []
    for piece in filter(str.strip, text.split(",")):
        if found and found[-1].startswith("onnx:") and piece.partition(":")[0].strip() not in policies:
            found[-1] += f",{piece}"
        else:
            found.append(piece.lstrip())
    return [choice.rstrip() for choice in found]


def policy_for(problem: str, backends: Backends, *, only: bool = False) -> str:
    """The policy that `backends` chooses for a problem. With `only`, one for another problem is refused."""
    chosen = problem_type(problem).default_policy
    for choice in reversed(choices(backends.policy)):
        name = choice.partition(":")[0]
        solves = [other for other in installed("problems") if name in installed(f"{other}_policies")]
        if problem in solves:
            chosen = choice
        elif only or not solves:
            reason = f"is for the {solves[0]} problem" if solves else "is not installed"
            known = ", ".join(sorted(installed(f"{problem}_policies")))
            raise InputError(f"policy {name!r} {reason}; for {problem} there are: {known}")
    return chosen


def plane_for(spec: CellSpec, backends: Backends) -> str:
    return "out-of-band" if spec.learning_out_of_band else backends.plane


def build_problem(spec: CellSpec, by_formula: bool = True) -> AnyProblem:
    problem: AnyProblem = resolve(problem_type(spec.problem).problem)(spec, by_formula)
    require(Problem, problem, repr(spec.problem))
    if taken := sorted({*spec.cell_features, *spec.unit_features} & {*problem.outcome_columns}):
        raise InputError(f"a feature can't be named {taken[0]!r}, which rewards know already")
    return problem


def build_cell(spec: CellSpec, backends: Backends | None = None) -> Cell:
    backends = backends or Backends()
    problem, name, policy = _build_policy(spec, backends)
    shadow_policy = build(f"{spec.problem}_policies", name, problem, backends.seed, backends)
    plane = build("planes", plane_for(spec, backends), problem, backends.seed + 1, backends)
    # Only the papers' presets and the bundled baselines run unchecked. No plug-in can opt out.
    baseline = getattr(policy, "baseline", False) and type(policy).__module__.startswith("slotwise.backends.")
    hour: Callable[[int], float] = partial(_simulated_hour, spec) if backends.lockstep else _local_hour
    return Cell(problem, name, policy, shadow_policy, plane, not baseline, None if _by_formula(backends) else hour)


def build_learner(spec: CellSpec, backends: Backends | None = None) -> Learner:
    """The learner for a cell, or for a group of cells of its shape. This loads torch."""
    backends = backends or Backends()
    problem, name, policy = _build_policy(spec, backends)
    if not isinstance(policy, LearningPolicy):
        raise InputError(f"policy {name!r} does not learn")
    trainer = policy.trainer()
    require(Trainer, trainer, f"{name!r} has a trainer that")
    cells = {name_key(spec.cell_id): spec}
    columns = getattr(policy, "outcome_columns", problem.outcome_columns)
    reward = build("rewards", backends.reward, problem, backends.seed + 2, backends, columns=columns, cells=cells)
    return Learner(policy, trainer, reward, backends.seed + 3, cells)


def policy_shape(policy: LearningPolicy[Any, Any]) -> tuple[int, ...]:
    """Cells can share a policy if this is equal. It names the policy's saved state, so no release may change it."""
    return getattr(policy, "shape", None) or astuple(policy.layout)[:5]


def _build_policy(spec: CellSpec, backends: Backends) -> tuple[AnyProblem, str, Any]:
    problem, name = build_problem(spec, _by_formula(backends)), policy_for(spec.problem, backends)
    return problem, name, build(f"{spec.problem}_policies", name, problem, backends.seed, backends)


def _by_formula(backends: Backends) -> bool:
    return backends.reward == "formula"


def _simulated_hour(spec: CellSpec, slot: int) -> float:
    return slot * spec.slot_seconds / 3600 % 24


def _local_hour(slot: int) -> float:
    now = time.localtime()
    return now.tm_hour + now.tm_min / 60
