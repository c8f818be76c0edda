"""`sac`, `rule` and `percentile` on `edge-rightsizing`, and what each part of `sac` earns, as JSON lines.

A case is `synthetic`, the number of a generated node, a trace, or several traces joined by `+`.
Figures are medians over seeds, for the last quarter. `cost` is what the default cost of shortfall minimises: 19 times
shortfall plus waste, as the mean of CPU and bandwidth.
"""

import argparse
import json
import statistics
from pathlib import Path

import numpy as np

from slotwise.backends.policies.sac import EdgeSacSettings, Sac
from slotwise.controller.core.cell import Cell
from slotwise.controller.core.plugins import Context, build
from slotwise.controller.learner.learner import Learner
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.problems.edge.forecast import ForecastSettings
from slotwise.controller.problems.edge.problem import Edge
from slotwise.controller.problems.edge.spec import FORECAST_COST
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.demand import Usage
from slotwise.simulator.edge import EdgeScenario
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario

# What differs from the defaults. Without counterfactuals, sac has to explore.
WITHOUT = {
    "counterfactuals": {"settings": EdgeSacSettings(counterfactual=False), "explores": True},
    "cycles": {"forecast": ForecastSettings(cycle_slots=0)},
    "the cap on headroom": {"forecast": ForecastSettings(beyond_highest=100)},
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


def ablated(spec, seed, settings=None, forecast=None, explores=False) -> Lockstep:
    driver = Lockstep(spec, Backends(seed=seed))
    context = Context(Edge(spec, not explores, forecast), seed)
    policy, shadow_policy = Sac(context, settings), Sac(context, settings)
    driver.cell = Cell(
        context.problem, "sac", policy, shadow_policy, build("planes", "spare", context.problem, seed, Backends())
    )
    driver.learner = Learner(policy, policy.trainer(), driver.learner.reward, seed, {})
    return driver


def measure(case: str, arm: str, seeds: int) -> dict[str, float]:
    scenario = generate(int(case)) if case.isdigit() else load_scenario("edge-rightsizing")
    traces = [] if case == "synthetic" or case.isdigit() else [Path(name) for name in case.split("+")]
    rows = []
    # On a trace, only learning depends on the seed.
    for seed in range(1 if traces and arm in ("percentile", "rule") else seeds):
        world = scenario.world(seed, traces)
        driver = (
            ablated(world.spec, seed, **WITHOUT[arm])
            if arm in WITHOUT
            else Lockstep(world.spec, Backends(policy=arm, seed=seed))
        )
        tail = simulate(world, driver, world.natural_slots).tail
        resources = tail["resources"]
        row = {f"{name}_{gap}": resources[name][gap] for name in resources for gap in ("shortfall", "waste")}
        costs = [FORECAST_COST * row[f"{name}_shortfall"] + row[f"{name}_waste"] for name in ("cpu", "bandwidth")]
        rows.append(row | {"cost": statistics.mean(costs), "guard_decisions": tail["guard_decisions"]})
    return {name: round(statistics.median(row[name] for row in rows), 4) for name in rows[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["synthetic"])
    parser.add_argument("--policies", nargs="*", default=["percentile", "rule", "sac"])
    parser.add_argument("--without", nargs="+", choices=WITHOUT, default=[])
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    for case in given.cases:
        for arm in given.policies + given.without:
            row = {"case": "+".join(Path(name).name for name in case.split("+"))}
            row["policy"] = f"sac without {arm}" if arm in WITHOUT else arm
            print(json.dumps(row | measure(case, arm, given.seeds)), flush=True)


if __name__ == "__main__":
    main()
