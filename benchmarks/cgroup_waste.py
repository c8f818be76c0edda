"""A synthetic, bursty load on real v1 cgroups, under each policy in turn and under a fixed peak reservation.

It needs root. Contention from other processes lowers the bursts, so run it on a quiet machine.
"""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.bridge import BridgeProcess, plug_in
from support.kernel import CYCLE_SECONDS, bursty, own_cgroups, peak_reservation, running_in
from support.service import eventually


def measure(seconds):
    with TemporaryDirectory() as name, own_cgroups(root := Path(name) / "cgroups", "load"):
        table = {"root": str(root), "slot_seconds": 0.1, "services": [{"name": "load", "cgroup": "load"}]}
        with running_in(root, "load", bursty(3 * seconds + 300)):
            result = {"peak reservation": peak_reservation(plug_in("cgroup", table), seconds)}
            for policy in ("sac", "rule"):
                with BridgeProcess(Path(name) / policy, "cgroup", table, "--embedded", "--policy", policy) as bridge:
                    eventually(lambda: bridge.saw("bridge_started"))
                    sleep(seconds)
                    figures = bridge.stop()["units"]["load"]
                result[policy] = {key: value for key, value in figures.items() if key.startswith("cpu_")}
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=25, help=f"of {CYCLE_SECONDS} s, for each of the three runs")
    print(json.dumps(measure(parser.parse_args().cycles * CYCLE_SECONDS)))
