"""`sac`, `rule` and `percentile` on `edge-rightsizing`, and what each part of `sac` earns, as JSON lines.

A case is `synthetic`, the number of a generated node, a trace, or several traces joined by `+`.
Figures are medians over seeds, for the last quarter.
"""

import argparse
import json
import statistics
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np

from slotwise.cli.runs import run_in_process
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.demand import Usage
from slotwise.simulator.edge import EdgeScenario
from slotwise.simulator.scenario import load_scenario

SAC = "slotwise.backends.policies.sac"
WITHOUT: dict[str, dict[str, object]] = {
    "nothing": {},
    "rehearsal": {f"{SAC}.Sac.rehearse": None, f"{SAC}.Sac.explores": True},
    "balance": {f"{SAC}.balance": lambda rule, usual, cost: np.ones_like(rule)},
}


def generate(number: int) -> EdgeScenario:
    """One to three services, each anywhere from flat to cyclic and from calm to bursty."""
    rng, scenario = np.random.default_rng(number), load_scenario("edge-rightsizing")
    services = []
    for part in scenario.services[: rng.integers(1, 4)]:
        demand = Usage(
            kind="usage",
            median=np.exp(rng.uniform(-5, -1, 3)).tolist(),
            daily_swing=rng.choice([0, 0.2, 0.6]),
            drift=rng.uniform(0, 0.4),
            noise=rng.uniform(0.02, 0.3),
            job_every_seconds=rng.choice([900, 3600, 14_400, 86_400]),
            job_factor=rng.choice([1, 2, 5]),
            bursts_per_day=rng.choice([0, 1, 6]),
            burst_seconds=rng.choice([300, 1200, 7200]),
            burst_factor=rng.choice([2, 5, 20]),
        )
        services.append(part.model_copy(update={"demand": demand}))
    return scenario.model_copy(update={"services": tuple(services)})


def measure(case: str, policy: str, seeds: int, slots: int | None) -> dict[str, float]:
    scenario = generate(int(case)) if case.isdigit() else load_scenario("edge-rightsizing")
    traces = [] if case == "synthetic" or case.isdigit() else [Path(name) for name in case.split("+")]
    tails = []
    # On a trace, only learning depends on the seed.
    for seed in range(seeds if policy == "sac" or not traces else 1):
        world = scenario.world(seed, traces)
        tails.append(run_in_process(world, Backends(policy=policy, seed=seed), slots or world.natural_slots)["tail"])
    return {name: statistics.median(tail[name] for tail in tails) for name in ("shortfall", "waste", "guard_decisions")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["synthetic"])
    parser.add_argument("--without", nargs="+", choices=WITHOUT, default=["nothing"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--slots", type=int, help="default: one pass")
    given = parser.parse_args()
    for case in given.cases:
        yardstick = {}
        for policy, part in [
            ("percentile", "nothing"),
            ("rule", "nothing"),
            *(("sac", part) for part in given.without),
        ]:
            with ExitStack() as stack:
                for target, value in WITHOUT[part].items():
                    stack.enter_context(patch(target, value))
                figures = measure(case, policy, given.seeds, given.slots)
            yardstick = yardstick or figures
            ratios = {
                f"{name}_ratio": figures[name] / yardstick[name] for name in ("shortfall", "waste") if yardstick[name]
            }
            row = {"case": "+".join(Path(name).name for name in case.split("+")), "policy": policy, "without": part}
            print(json.dumps(row | {name: round(value, 4) for name, value in (figures | ratios).items()}), flush=True)


if __name__ == "__main__":
    main()
