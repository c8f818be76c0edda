"""An embedded decision, report to decision, with the default policy and plane once they have trained.

Beside it: Stable-Baselines3's `predict` alone, and the floor, a NumPy forward pass of the paper's network.
Figures are means, so the slots in which the safety monitor's twin runs or a sample is built count too.
"""

import json
import time
import timeit
from collections.abc import Callable
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
import stable_baselines3

from benchmarks import peers
from benchmarks.service_load import TRAINED_UPDATES
from slotwise.backends.algorithms.network import Network, parameter_count
from slotwise.controller import compiled
from slotwise.controller.embedded import Embedded
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.settings.backends import Backends
from slotwise.controller.settings.service import ServiceSettings
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario
from slotwise.simulator.slicing import SlicingScenario

SLOTS = 16_000
SIZES = (13, 64, 32, 3)


def sized(count: int, blocks: int) -> SlicingScenario:
    """Load 0.85 and delay 4. Every other slice has a deadline so short that the network must choose for it."""
    users = 3 * blocks // count
    activity = 0.85 * blocks / count / users
    traffic = [{"users": users, "off_to_on": 0.2 * activity, "on_to_off": 0.2 * (1 - activity)}]
    slices = [{"name": f"s{i}", "traffic": traffic, "deadline_slots": 2 if i % 2 else None} for i in range(count)]
    return SlicingScenario.model_validate({"blocks": blocks, "control_delay_slots": 4, "slices": slices})


def cases() -> dict[str, Any]:
    named = {name: load_scenario(name) for name in ("slicing-paper", "slicing-stale", "edge-paper", "edge-rightsizing")}
    shifting = load_scenario("quota-shifting")
    more = [part.model_copy(update={"name": f"{part.name}-2"}) for part in shifting.slices[:2]]
    named["quota, 8 slices"] = shifting.model_copy(update={"slices": (*shifting.slices, *more)})
    return named | {f"{count}x{blocks}": sized(count, blocks) for count, blocks in ((2, 273), (16, 273))}


def mean_us(world: Any, decide: Callable[[Any], Any], counts: Callable[[], Any], after: Callable[[], None]) -> float:
    spent = []

    def timed(report: Any) -> Any:
        began = time.perf_counter()
        decision = decide(report)
        spent.append(time.perf_counter() - began)
        after()
        return decision

    simulate(world, SimpleNamespace(decide=timed, counts=counts), SLOTS)
    return round(sum(spent) / SLOTS * 1e6, 1)


def cell_us(scenario: Any) -> float:
    world = scenario.world(0)
    driver = Lockstep(world.spec, Backends())
    while driver.cell.learning.is_rule:
        simulate(world, driver, SLOTS // 4)
    driver.cell.restart()
    return mean_us(world, driver.cell.decide, driver.counts, lambda: None)


def embedded_us(scenario: Any) -> float:
    """Through `Embedded`, while its learner trains."""
    world = scenario.world(0)
    with TemporaryDirectory() as folder:
        settings = ServiceSettings(state_dir=folder, listen="127.0.0.1:0", http="127.0.0.1:0")
        with Embedded(world.spec, settings) as controller:
            served = controller.service.cells.open[world.spec.cell_id]
            trained, deadline = False, time.monotonic() + 120
            while not trained:
                assert time.monotonic() < deadline, "the learner did not train"
                trained = served.policy.counted("learner_updates_total") > TRAINED_UPDATES
                served.restart()
                spent = mean_us(world, controller.decide, served.cell.counts, controller.idle)
    return spent


def peers_us() -> dict[str, float]:
    dqn, sac = peers.dqn(stable_baselines3), peers.sac(stable_baselines3)
    slicing, edge = (np.full(model.observation_space.shape, 0.5, np.float32) for model in (dqn, sac))
    network, rows = Network(np.ones(parameter_count(SIZES), np.float32), SIZES), slicing[None]
    calls = {
        "sb3_dqn": lambda: dqn.predict(slicing, deterministic=True),
        "sb3_sac": lambda: sac.predict(edge, deterministic=True),
        "numpy": lambda: network(rows),
    }
    return {
        name: round(min(timeit.repeat(call, number=5000, repeat=3)) / 5000 * 1e6, 1) for name, call in calls.items()
    }


def main() -> None:
    result = {"compiled": compiled.IN_USE, "peers_us": peers_us()}
    result["cell_us"] = {name: cell_us(scenario) for name, scenario in cases().items()}
    result["embedded_us"] = {name: embedded_us(load_scenario(name)) for name in ("slicing-paper", "slicing-stale")}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
