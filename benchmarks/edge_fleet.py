"""How often each policy is short of memory and CPU on real machines, and what it wastes, as JSON lines.

Each file is a node with one service. Figures are means over the machines' second halves; waste is over demand.
"""

import argparse
import json
from contextlib import closing
from pathlib import Path

import numpy as np

from slotwise.controller.lockstep import Lockstep
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.scenario import load_scenario

FIGURES = ("short_slots", "shortfall", "waste")


def measure(trace: Path, policy: str, cost: float | None) -> tuple[int, np.ndarray]:
    """The number of slots, and [figure, CPU or memory]."""
    world = load_scenario("edge-rightsizing").model_copy(update={"shortfall_cost": cost}).world(0, [trace])
    allocation, learning_blocks, rows = world.fallback(), 0, []
    with closing(Lockstep(world.spec, Backends(policy=policy))) as driver:
        for slot in range(world.natural_slots):
            seen = world.step(slot, allocation, learning_blocks)
            rows.append(
                [
                    [*seen.applied_cpu_cores, *seen.applied_memory_bytes],
                    [*seen.demand_cpu_cores, *seen.demand_memory_bytes],
                ]
            )
            decision = driver.decide(seen)
            allocation, learning_blocks = decision.allocation, decision.learning_blocks
    given, demand = np.array(rows[len(rows) // 2 :]).transpose(1, 0, 2)
    floored = np.maximum(demand, world.spec.services[0].floors[:2])
    gaps = np.maximum([demand - given, given - floored], 0).sum(axis=1) / floored.sum(axis=0)
    return len(rows), np.array([(given < demand * (1 - 1e-9)).mean(axis=0), *gaps])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--policies", nargs="+", default=["percentile", "rule", "sac"])
    parser.add_argument("--cost", type=float, help="the cost of shortfall")
    given = parser.parse_args()
    for policy in given.policies:
        slots, figures = map(np.array, zip(*(measure(trace, policy, given.cost) for trace in given.traces)))
        for machines, chosen in (("all", figures), ("alive for two weeks", figures[slots >= 14 * 288])):
            means = {
                name: dict(zip(FIGURES, column.round(5).tolist()))
                for name, column in zip(("cpu", "memory"), chosen.mean(axis=0).T)
            }
            print(json.dumps({"policy": policy, "machines": machines, "count": len(chosen), **means}), flush=True)


if __name__ == "__main__":
    main()
