"""What each part of the slicing rule, the default policy and the plane earns: QoS lost, and samples, without it."""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path
from typing import Any

from benchmarks.generated import generate
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.slicing import dqn_driver

WITHOUT: dict[str, dict[str, Any]] = {
    "nothing": {},
    "headroom": {"rule": {"headroom_deviations": 0.0}},
    "loss feedback": {"rule": {"loss_feedback": 0.0}},
    "late worth": {"rule": {"late_worth": 1.0}},
    "minimum share": {"rule": {"minimum_share": 0.0, "probe_share": 0.0}},
    "margin loss": {"margin_weight": 0.0},
    "plane's floor": {"spare": {"floor_share": 0.0}},
    "plane's share of losses": {"spare": {"loss_share": 0.0}},
    "plane's review": {"spare": {"review_slots": 10**12}},
    "plane's margin": {"spare": {"margin_loss_share": math.inf}},
    "safety monitor": {"monitored": False},
}


def cases() -> dict[str, Any]:
    """One scenario for each thing that makes a cell hard. The design was tuned on these."""
    stale = load_scenario("slicing-stale")
    deadlines = [part.model_copy(update={"deadline_slots": 1}) for part in stale.slices]
    return {
        "stale": stale,
        "dear samples": stale.model_copy(update={"block_bytes": 32.0}),
        "all tight": stale.model_copy(update={"slices": tuple(deadlines)}),
        "overload": generate(23),
        "soft": generate(8),
        "soft, heavy": generate(3013),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=WITHOUT, default=list(WITHOUT))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--slots", type=int, default=30_000)
    given = parser.parse_args()
    for part in given.parts:
        row = {}
        for name, scenario in cases().items():
            totals = []
            for seed in range(given.seeds):
                world = scenario.world(seed)
                totals.append(simulate(world, dqn_driver(world.spec, seed, **WITHOUT[part]), given.slots).total)
            row[name] = [
                round(statistics.mean(each[key] for each in totals)) for key in ("qos_loss", "samples_forwarded")
            ]
        print(json.dumps({"without": part, **row}), flush=True)


if __name__ == "__main__":
    main()
