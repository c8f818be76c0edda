"""An embedded decision, report to decision, with the default policy and plane once they have trained.

Beside it: Stable-Baselines3's `predict` alone, and the floor, a NumPy forward pass of the paper's network.
Figures are means, so the slots in which the guard's twin runs or a sample is built count too.
"""

import json
import time
import timeit
from types import SimpleNamespace
from typing import Any

import numpy as np
import stable_baselines3

from benchmarks import peers
from slotwise.backends.policies.dqn_paper import SIZES
from slotwise.backends.policies.network import Network, parameter_count
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario
from slotwise.simulator.slicing import SlicingScenario

SLOTS = 16_000


def sized(count: int, blocks: int) -> SlicingScenario:
    """Load 0.85 and delay 4. Every other slice has a deadline so short that the network must choose for it."""
    users = 3 * blocks // count
    activity = 0.85 * blocks / count / users
    traffic = [{"users": users, "off_to_on": 0.2 * activity, "on_to_off": 0.2 * (1 - activity)}]
    slices = [{"name": f"s{i}", "traffic": traffic, "deadline_slots": 2 if i % 2 else None} for i in range(count)]
    return SlicingScenario.model_validate({"blocks": blocks, "control_delay_slots": 4, "slices": slices})


def decision_us(scenario: Any) -> float:
    world = scenario.world(0)
    driver, spent = Lockstep(world.spec, Backends()), []
    simulate(world, driver, SLOTS // 2)
    driver.cell.restart()

    def decide(report: Any) -> Any:
        began = time.perf_counter()
        decision = driver.cell.decide(report)
        spent.append(time.perf_counter() - began)
        return decision

    simulate(world, SimpleNamespace(decide=decide, counts=driver.counts), SLOTS)
    return round(sum(spent) / SLOTS * 1e6, 1)


def main() -> None:
    model, inputs = peers.dqn(stable_baselines3), np.full(SIZES[0], 0.5, np.float32)
    network, rows = Network(np.ones(parameter_count(SIZES), np.float32), SIZES), inputs[None]
    calls = {"sb3_predict_us": lambda: model.predict(inputs, deterministic=True), "numpy_us": lambda: network(rows)}
    result = {
        name: round(min(timeit.repeat(call, number=5000, repeat=3)) / 5000 * 1e6, 1) for name, call in calls.items()
    }
    cases = {name: load_scenario(name) for name in ("slicing-paper", "slicing-stale")}
    cases |= {f"{count}x{blocks}": sized(count, blocks) for count, blocks in ((2, 15), (2, 273), (16, 273))}
    print(json.dumps(result | {f"{name}_us": decision_us(scenario) for name, scenario in cases.items()}))


if __name__ == "__main__":
    main()
