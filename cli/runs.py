"""Runs one scenario in this process, and puts any run's result in the form that `--json` prints."""

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from slotwise.controller.assembly import plane_for, policy_for
from slotwise.controller.core.cell import Cell, Mode
from slotwise.controller.errors import InputError, SlotwiseError
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.settings.backends import Backends
from slotwise.controller.storage.policy_file import PolicyFile, read_policy, starting_weights, write_policy
from slotwise.simulator.loop import Result, simulate
from slotwise.simulator.world import World

Summary = dict[str, Any]
# Each arm's runs, in the order of their seeds.
Runs = dict[str, list[Summary]]
# A run fails if its policy does in more than this share of the slots.
FAILED_SHARE = 0.01


def run_in_process(
    world: World,
    backends: Backends,
    slots: int,
    on_progress: Callable[[int], None] | None = None,
    *,
    start_from: Path | None = None,
    save_policy: Path | None = None,
    mode: Mode = Mode.ONLINE,
) -> Summary:
    policy = policy_for(world.spec.problem, backends, only=True)
    if save_policy:
        _check_place(save_policy)
    with closing(Lockstep(world.spec, backends)) as driver:
        learner, problem = driver.learner, world.spec.problem
        driver.cell.mode = mode
        if (start_from or save_policy) and learner is None:
            raise InputError(f"policy {policy} has no weights to start from or to save")
        if start_from and learner:
            weights = starting_weights(start_from, {problem: policy})[1]
            driver.cell.load(weights)
            learner.adopt(weights.arrays)
            learner.version = weights.version

        def watch(slot: int) -> None:
            _require_working_policy(driver.cell, slots)
            if on_progress:
                on_progress(slot)

        result = simulate(world, driver, slots, watch)
    chosen: Summary = {"policy": policy, "plane": plane_for(world.spec, backends), "reward": backends.reward}
    if learner:
        # A policy whose reward has failed is not worth saving.
        if learner.reward.fault:
            raise SlotwiseError(learner.reward.fault)
        result.total["llm_calls"] = driver.counts()["llm_calls"]
        if hasattr(learner.reward, "summary") and (intent := learner.reward.summary()):
            chosen["intent"] = intent
        if save_policy and not learner.version:
            raise InputError("the policy has not been trained yet, so there is nothing to save; run more slots")
        if save_policy:
            write_policy(save_policy, PolicyFile(problem, policy, learner.weights()).archive().encode())
    return summarise(world, result, **chosen, seed=backends.seed, notices=driver.cell.notices())


def _require_working_policy(cell: Cell, slots: int) -> None:
    if cell.policy_failures > FAILED_SHARE * slots:
        raise SlotwiseError(
            f"the policy {cell.policy_name} failed {cell.policy_failures:,} times, so the results would be the "
            f"rule's; the last time with {cell.last_policy_failure}"
        )


def _check_place(path: Path) -> None:
    """Before the run, so that a slip of the hand costs neither the training nor another file."""
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"can't write {path}: its folder is missing or read-only")
    if path.exists():
        try:
            read_policy(path)
        except InputError:
            raise InputError(f"{path} exists and is not a policy of this release; choose another name") from None


def summarise(world: World, result: Result, **more: Any) -> Summary:
    spec = world.spec
    return {
        "problem": spec.problem,
        "slot_seconds": spec.slot_seconds,
        "notes": list(world.notes),
        **more,
        **vars(result),
    }
