"""What each part of the default slicing policy and plane earns: QoS lost with the part switched off."""

import argparse
import json
import math
import statistics
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from benchmarks.generated import generate
from benchmarks.real_traffic import traced_scenarios
from slotwise.cli.runs import run_in_process
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.scenario import load_scenario

DQN, SPARE = "slotwise.backends.policies.dqn", "slotwise.backends.planes.spare"
WITHOUT: dict[str, dict[str, object]] = {
    "nothing": {},
    "network": {f"{DQN}.FIRST_UPDATES": math.inf},
    "queue price": {f"{DQN}.FULL_QUEUE_PRICE": 0.0},
    "contention price": {f"{DQN}.PRICE_PACE": 0.0},
    "useful samples first": {f"{DQN}.LOSSY_USEFULNESS": 1.0},
    "floor": {f"{SPARE}.FLOOR_SHARE": 0.0},
    "eagerness": {f"{SPARE}.EAGER_SHARE": 0.0},
    "reserve": {f"{SPARE}.BLAME_SHARE": 1e12},
    "guard": {f"{DQN}.Dqn.guarded": False},
}
# The scenarios that the design was tuned on, in which the rule loses something.
TUNING = (2, 6, 8, 9, 20, 23)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=WITHOUT, default=list(WITHOUT))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--slots", type=int, default=50_000)
    parser.add_argument("--traces", type=Path, help="the folder with the public traces")
    given = parser.parse_args()
    cases = {"slicing-stale": (load_scenario("slicing-stale"), [])}
    cases |= {f"generated {number}": (generate(number), []) for number in TUNING}
    cases |= traced_scenarios(given.traces) if given.traces else {}
    for part in given.parts:
        with ExitStack() as stack:
            for target, value in WITHOUT[part].items():
                stack.enter_context(patch(target, value))
            lost = {
                name: statistics.median(
                    run_in_process(scenario.world(seed, traces), Backends(seed=seed), given.slots)["total"]["qos_loss"]
                    for seed in range(given.seeds)
                )
                for name, (scenario, traces) in cases.items()
            }
        print(json.dumps({"without": part, **{name: round(value) for name, value in lost.items()}}), flush=True)


if __name__ == "__main__":
    main()
