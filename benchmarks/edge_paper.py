"""Every edge policy on `edge-paper`, with synthetic demand and with each trace: the last quarter, as JSON lines."""

import argparse
import json
from pathlib import Path

from slotwise.cli.runs import run_in_process
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.scenario import load_scenario

POLICIES = ("sac", "rule", "sac-paper", "bayes", "bayes:relative", "random")
FIGURES = ("shortfall", "waste", "violations", "latency_goodness", "rate_goodness", "reward", "guard_decisions")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path)
    parser.add_argument("--policies", nargs="+", default=POLICIES)
    parser.add_argument("--slots", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for trace in (None, *given.traces):
        for policy in given.policies:
            world = load_scenario("edge-paper").world(given.seed, [trace] if trace else [])
            tail = run_in_process(world, Backends(policy=policy, seed=given.seed), given.slots)["tail"]
            row = {"demand": trace.name if trace else "synthetic", "policy": policy}
            print(json.dumps(row | {name: round(tail[name], 4) for name in FIGURES}), flush=True)


if __name__ == "__main__":
    main()
