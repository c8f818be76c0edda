"""Steps a second of the training loops, beside Stable-Baselines3 and SBX at equal network, batch and update ratio.

Slotwise's figures include the simulator and the whole slot path. The peers run on an environment that does nothing.
Everything is warmed up first, so SBX's compile time does not count against it.
"""

import json
import time
from dataclasses import replace
from typing import Any

import sbx
import stable_baselines3

from benchmarks import peers
from slotwise.backends.algorithms.dqn import Dqn
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario

WARM_STEPS = 1024
LIBRARIES = {"sb3": stable_baselines3, "sbx": sbx}


def ours(scenario: str, steps: int, policy: str, plane: str = "out-of-band", **changed: int) -> int:
    world = load_scenario(scenario).world(0)
    driver = Lockstep(world.spec, Backends(policy=policy, plane=plane))
    if changed:
        agent = driver.cell.policy
        driver.learner.trainer = Dqn(agent.sizes, replace(agent.settings, **changed), 0)
    simulate(world, driver, WARM_STEPS)
    driver.cell.restart()
    return round(steps / simulate(world, driver, steps, points=1).wall_seconds)


def theirs(model: Any, steps: int) -> int:
    model.learn(WARM_STEPS)
    began = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return round(steps / (time.perf_counter() - began))


def main() -> None:
    result: dict[str, Any] = {}
    for batch, every in ((32, 4), (256, 32)):
        row = {"slotwise": ours("slicing-paper", 60_000, "dqn-paper", batch_rows=batch, rows_per_update=every)}
        row |= {name: theirs(peers.dqn(library, batch, every), 12_000) for name, library in LIBRARIES.items()}
        result[f"dqn_{batch}"] = row
    result["sac"] = {"slotwise": ours("edge-paper", 10_000, "sac-paper")}
    result["sac"] |= {name: theirs(peers.sac(library), 3000) for name, library in LIBRARIES.items()}
    result["paper_dynamic"] = ours("slicing-paper", 1_000_000, "dqn-paper", "dynamic")
    print(json.dumps(result))


if __name__ == "__main__":
    main()
