"""EdgeRIC's round trip at 1 ms pacing while learning, from a test double's report to the weights that answer it.

The floor is a Python process that only echoes each report. Target, embedded: p99 under 500 µs.
"""

import argparse
import gc
import json
import random
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from slotwise.cli.launch import Launched
from slotwise.cli.remote_runs import Pace
from slotwise.controller.client.connection import Connection

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.bridge import BridgeProcess, example
from support.edgeric import Gnb
from support.gnb_scheduler import Ue

ECHO = """
import sys, zmq
reports, control = zmq.Context.instance().socket(zmq.SUB), zmq.Context.instance().socket(zmq.PUB)
reports.connect(sys.argv[1]); reports.subscribe(b""); control.bind(sys.argv[2])
while reports.poll(60_000):
    control.send(reports.recv())
"""
# A report that has no answer by then counts as having taken this long.
PATIENCE_MS = 20
WARM_UP_SECONDS = 120


def trips(gnb, slots, echo=False):
    pace, took = Pace(0.001), []
    for _ in range(slots):
        for ue in gnb.ues.values():
            ue.arriving = random.randrange(12_000 // len(gnb.ues))
        frame = gnb.schedule()
        pace.wait()
        while gnb.control.poll(0):
            gnb.control.recv()
        began = time.perf_counter()
        gnb.reports.send(frame)
        answer = gnb.control.recv() if gnb.control.poll(PATIENCE_MS) else None
        took.append(time.perf_counter() - began)
        if answer and not echo:
            gnb.take(answer)
    p50, p99 = np.percentile(took, [50, 99]) * 1e6
    return {"p50_us": round(p50), "p99_us": round(p99), "over_a_slot": np.mean(np.array(took) > 0.001)}


def while_learning(gnb, address, slots):
    with Connection(address) as service:

        def updates():
            return sum(cell.counts["updates"] for cell in service.status().cells)

        due = time.monotonic() + WARM_UP_SECONDS
        while not (before := updates()):
            assert time.monotonic() < due, "the learner made no update"
            trips(gnb, 500)
        return trips(gnb, slots) | {"updates": updates() - before}


def measure(path, version, ues, slots):
    with TemporaryDirectory() as name, Gnb(folder := Path(name), version) as gnb:
        gnb.ues = {0x4601 + index: Ue() for index in range(ues)}
        table = example("edgeric", **gnb.table)
        if path == "echo":
            with subprocess.Popen([sys.executable, "-c", ECHO, table["reports"], table["control"]]) as echo:
                try:
                    trips(gnb, 500, echo=True)
                    return trips(gnb, slots, echo=True)
                finally:
                    echo.kill()
        if path == "embedded":
            with BridgeProcess(folder / "bridge", "edgeric", table, "--embedded") as bridge:
                gnb.join()
                return while_learning(gnb, bridge.events("listening")[0]["grpc"], slots)
        with (
            Launched(folder / "service") as service,
            BridgeProcess(folder / "bridge", "edgeric", table, "--connect", service.address),
        ):
            gnb.join()
            return while_learning(gnb, service.address, slots)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=20_000)
    parser.add_argument("--ues", type=int, default=4)
    parser.add_argument("--version", choices=("25.10", "on-5g"), default="25.10")
    parser.add_argument("--paths", nargs="+", choices=(paths := ("echo", "embedded", "grpc")), default=paths)
    chosen = parser.parse_args()
    gc.freeze()
    print(json.dumps({path: measure(path, chosen.version, chosen.ues, chosen.slots) for path in chosen.paths}))
