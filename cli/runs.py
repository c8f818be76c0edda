"""Runs one scenario in this process, and puts any run's result in the form that `--json` prints."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from slotwise.controller.assembly import policy_for
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.loop import Result, simulate
from slotwise.simulator.world import World

Summary = dict[str, Any]


def run_in_process(
    world: World, backends: Backends, slots: int, on_progress: Callable[[int], None] | None = None
) -> Summary:
    policy = policy_for(world.spec.problem, backends, only=True)
    with closing(Lockstep(world.spec, backends)) as driver:
        result = simulate(world, driver, slots, on_progress)
    return summarise(world, result, policy=policy, plane=backends.plane, reward=backends.reward, seed=backends.seed)


def summarise(world: World, result: Result, **more: Any) -> Summary:
    spec = world.spec
    return {
        "problem": spec.problem,
        "slot_seconds": spec.slot_seconds,
        "notes": list(world.notes),
        **more,
        **vars(result),
    }
