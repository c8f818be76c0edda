"""The first paper's results: `dqn-paper` on `slicing-paper` under each of its planes, over five seeds."""

import argparse
import json

from slotwise.cli.runs import run_in_process
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.scenario import load_scenario


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--planes", nargs="+", default=["dynamic", "out-of-band", "static:1", "static:2"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--slots", type=int, default=2_000_000)
    given = parser.parse_args()
    for plane in given.planes:
        for seed in given.seeds:
            world = load_scenario("slicing-paper").world(seed)
            run = run_in_process(world, Backends(policy="dqn-paper", plane=plane, seed=seed), given.slots)
            figures = {
                "lost": run["total"]["lost"],
                "samples": run["total"]["samples_forwarded"],
                "tail_lost_per_second": run["tail"]["lost_per_second"],
                "tail_samples_per_second": run["tail"]["samples_per_second"],
            }
            print(json.dumps({"plane": plane, "seed": seed, **figures}), flush=True)


if __name__ == "__main__":
    main()
