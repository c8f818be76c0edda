"""Microseconds a step of the edge policies, by number of services, as JSON lines.

`loop_us` has the simulator, the slot path and the learner; `decide_us` leaves the learner out.
`sac-paper` with one service is the whole SAC loop: 64-64 networks, batch 64, one update a step.
"""

import argparse
import json
from contextlib import closing
from types import SimpleNamespace

from slotwise.controller.lockstep import Lockstep
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario

CASES = (("edge-paper", "sac-paper"), ("edge-paper", "sac"), ("edge-rightsizing", "sac"), ("edge-rightsizing", "rule"))
WARM_SLOTS = 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--services", type=int, nargs="+", default=[1, 10, 100])
    parser.add_argument("--slots", type=int, default=4096)
    given = parser.parse_args()
    for name, policy in CASES:
        scenario = load_scenario(name)
        for count in given.services:
            first = scenario.services[0]
            services = [first.model_copy(update={"name": f"s{index}"}) for index in range(count)]
            node = {
                quantity: count * getattr(scenario, quantity)
                for quantity in ("cpu_cores", "memory_bytes", "bandwidth_bps")
            }
            world = scenario.model_copy(update={"services": tuple(services), **node}).world(0)
            with closing(Lockstep(world.spec, Backends(policy=policy))) as driver:
                simulate(world, driver, WARM_SLOTS)
                driver.cell.restart()
                loop = simulate(world, driver, given.slots).wall_seconds
                driver.cell.restart()
                decide = simulate(
                    world, SimpleNamespace(decide=driver.cell.decide, counts=driver.counts), given.slots
                ).wall_seconds
            times = {"loop_us": loop, "decide_us": decide}
            row = {"scenario": name, "policy": policy, "services": count}
            print(json.dumps(row | {key: round(value / given.slots * 1e6) for key, value in times.items()}), flush=True)


if __name__ == "__main__":
    main()
