"""From the start of `slotwise serve` to ready and to the first decision: cold, and after kill -9 while learning.

It also gives the learning that each kill lost: the time over which the updates that it undid were made.
"""

import argparse
import json
import random
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from slotwise.cli.launch import Launched
from slotwise.cli.remote_runs import Pace
from slotwise.controller.client.client import Client
from slotwise.simulator.scenario import load_scenario


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=5)
    parser.add_argument("--checkpoint-seconds", type=float, default=3)
    options = parser.parse_args()

    world, rng, starts = load_scenario("slicing-paper").world(0), random.Random(0), []
    settings = {"checkpoint_seconds": options.checkpoint_seconds}
    # When each count of updates was first seen.
    seen: dict[float, float] = {}
    with TemporaryDirectory() as folder:
        for _ in range(options.kills + 1):
            began = time.monotonic()
            with Launched(Path(folder), settings=settings) as service, Client(service.address, 10) as client:
                assert service.get("/readyz")[0] == 200
                start = {"ready_seconds": time.monotonic() - began}
                cell = client.open(world.spec)
                decision = cell.decide(world.step(0, world.fallback(), 0))
                start |= {"first_decision_seconds": time.monotonic() - began, "first_version": decision.policy_version}
                resumed = service.wait_for("policy_joined")["updates"]
                start["learning_again_seconds"] = time.monotonic() - began
                if seen:
                    lost = [at for updates, at in seen.items() if updates > resumed]
                    start["learning_lost_seconds"] = max(seen.values()) - min(lost) if lost else 0
                starts.append({name: round(value, 2) for name, value in start.items()})

                seen, pace = {}, Pace(0.001)
                for slot in range(1, round(options.checkpoint_seconds * rng.uniform(2, 3) * 1000)):
                    pace.wait()
                    decision = cell.decide(world.step(slot, decision.allocation, decision.learning_blocks))
                    if slot % 100 == 0:
                        seen.setdefault(resumed + client.status().cells[0].counts["updates"], time.monotonic())
    print(json.dumps({"checkpoint_seconds": options.checkpoint_seconds, "cold": starts[0], "killed": starts[1:]}))


if __name__ == "__main__":
    main()
