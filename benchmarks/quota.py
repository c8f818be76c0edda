"""The quota policies beside no control, the best static quota, the rule, and the rule as tuned in hindsight.

python -m benchmarks.quota [bundled] [steady] [shifting] [--count 20] [--seeds 5] [--policies dqn,sac]
Searches use seed 0. Every run is kept in results/quota.jsonl: delete that file after changing the code.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np

from benchmarks.quota_generated import generate
from benchmarks.quota_hindsight import Figures, Point, best_headrooms, best_static
from slotwise.controller import Backends, Lockstep, QuotaAllocation
from slotwise.simulator.quota.scenario import QuotaScenario
from slotwise.simulator.scenario import load_scenario

SLOTS_SECONDS = (0.1, 1.0)
STATIC_RUNS, HEADROOM_RUNS = 60, 12
SETTLING_SECONDS = 60
KEPT = 0.01
SCHEDULER_METRICS = ("ues", "cqi", "uplink_backlog_bytes", "uplink_served_bytes")


class Store:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        path.touch()
        self._path, self._known = path, dict(map(json.loads, path.read_text().splitlines()))

    def get(self, key: str, work: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = work()
            with self._path.open("a") as file:
                print(json.dumps([key, self._known[key]]), file=file)
        return self._known[key]


def run(scenario: QuotaScenario, seed: int, policy: str | Point | None) -> Figures:
    """A policy by name; or, with no controller and so at no cost, a static quota or none."""
    world = scenario.world(seed)
    allocation, blocks, start = world.fallback(), 0, world.counts()
    settling, settled = round(SETTLING_SECONDS / scenario.slot_seconds), start
    if isinstance(policy, np.ndarray):
        allocation = QuotaAllocation(*policy.tolist(), allocation.dedicated_share)
    with closing(
        Lockstep(world.spec, Backends(policy=policy if isinstance(policy, str) else "none", seed=seed))
    ) as driver:
        for slot in range(world.natural_slots):
            settled = world.counts() if slot == settling else settled
            report = world.step(slot, allocation, blocks)
            if isinstance(policy, str):
                decision = driver.decide(report)
                allocation, blocks = decision.allocation, decision.learning_blocks
    late = world.figures(settled, world.counts(), world.natural_slots - settling)["slices"]
    return world.figures(start, world.counts(), world.natural_slots) | {
        "settled": [late[part.name]["sla_violations"] for part in scenario.slices if part.slas],
        "log_headrooms": [need.log_headroom for need in driver.cell.problem.needs],
        "counts": driver.counts(),
    }


def blind(scenario: QuotaScenario) -> QuotaScenario:
    """With srsRAN's scheduler metrics alone. A loss target then needs the size of a queue."""
    slices = [
        part.model_copy(update={"queue_limit_bytes": part.ues[0].queue_bytes})
        if any(sla.loss_ratio is not None for sla in part.slas)
        else part
        for part in scenario.slices
    ]
    reports = tuple(name for name in scenario.reports if name in SCHEDULER_METRICS)
    return scenario.model_copy(update={"reports": reports, "slices": tuple(slices)})


def find_static(scenario: QuotaScenario) -> list[list[float]]:
    weights = np.array([sum(sla.weight for sla in part.slas) for part in scenario.slices])
    usual = np.array([row["min_share"] for row in run(scenario, 0, "rule")["slices"].values()]) * np.sign(weights)
    starts = [usual / usual.sum(), weights / weights.sum(), 0 * weights]
    return best_static(lambda quota: run(scenario, 0, quota), weights, starts, STATIC_RUNS).tolist()


def find_headrooms(scenario: QuotaScenario, learned: list[float]) -> str:
    def name(logs: Point) -> str:
        return "headroom:" + "/".join(f"{factor:.3f}" for factor in np.exp(logs))

    starts = [np.array(learned) * part for part in (1, 0.5, 0)]
    return name(best_headrooms(lambda logs: run(scenario, 0, name(logs)), starts, HEADROOM_RUNS))


def arms(
    store: Store, scenario: QuotaScenario, slot: float, seeds: int, policies: list[str]
) -> dict[str, list[Figures]]:
    """A quota that never moves gives the same results at any slot, so it is run at 1 s."""
    slow, timed = (scenario.model_copy(update={"slot_seconds": seconds}) for seconds in (1.0, slot))

    def runs(arm: str, world: QuotaScenario, policy: Any) -> list[Figures]:
        key = f"{scenario.cell_id} {world.slot_seconds} {arm}"
        return [store.get(f"{key} {seed}", lambda seed=seed: run(world, seed, policy)) for seed in range(seeds)]

    static = np.array(store.get(f"{scenario.cell_id} static", lambda: find_static(slow)))
    results = {"none": runs("none", slow, None), "static": runs("static", slow, static)}
    results["rule"] = runs("rule", timed, "rule")
    learned = results["rule"][0]["log_headrooms"]
    results["tuned"] = runs(
        "tuned", timed, store.get(f"{scenario.cell_id} {slot} tuned", lambda: find_headrooms(timed, learned))
    )
    for policy in policies:
        results[policy] = runs(policy, *((blind(timed), "dqn") if policy == "dqn-blind" else (timed, policy)))
    return results


def summary(cells: list[dict[str, list[Figures]]]) -> Iterator[dict[str, Any]]:
    """A scenario's figure is the mean over its seeds; ratios are medians over the scenarios."""

    def column(arm: str, name: str = "sla_violations") -> list[float]:
        return [mean(figures[name] for figures in cell[arm]) for cell in cells]

    def ratio(ours: list[float], theirs: list[float]) -> float:
        return round(median((one + 1e-6) / (other + 1e-6) for one, other in zip(ours, theirs)), 3)

    def settled(arm: str) -> Point:
        return np.concatenate([np.mean([figures["settled"] for figures in cell[arm]], axis=0) for cell in cells])

    keepable = settled("static") <= KEPT
    for arm in cells[0]:
        ours = column(arm)
        yield {
            "arm": arm,
            "violations_percent": {"median": round(100 * median(ours), 2), "mean": round(100 * mean(ours), 2)},
            **{f"of_{other}": ratio(ours, column(other)) for other in ("static", "rule", "tuned")},
            "best_effort_of_static": ratio(column(arm, "best_effort_mbps"), column("static", "best_effort_mbps")),
            "far_worse_than_rule": sum(one > 1.1 * rule + 0.005 for one, rule in zip(ours, column("rule"))),
            "slas_kept_of_statics": f"{(settled(arm)[keepable] <= KEPT).sum()}/{keepable.sum()}",
            "worst_of_those_percent": round(100 * settled(arm)[keepable].max(initial=0), 2),
        }


def groups(kind: str, first: int, count: int) -> dict[str, list[Any]]:
    if kind == "bundled":
        return {name: [load_scenario(name)] for name in ("quota-sla", "quota-shifting")}
    return {kind: [generate(number, kind == "shifting") for number in range(first, first + count)]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["bundled", "steady", "shifting"])
    parser.add_argument("--first", type=int, default=0, help="the first scenario's number; tuning used 1000 and up")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--policies", default="dqn", help="dqn-blind is dqn with srsRAN's scheduler metrics alone")
    options = parser.parse_args()
    store = Store(Path("results/quota.jsonl"))
    for kind in options.kinds:
        for name, scenarios in groups(kind, options.first, options.count).items():
            for slot in SLOTS_SECONDS:
                cells = [arms(store, each, slot, options.seeds, options.policies.split(",")) for each in scenarios]
                for row in summary(cells):
                    print(json.dumps({"scenarios": name, "slot_seconds": slot, **row}), flush=True)


if __name__ == "__main__":
    main()
