"""Time and peak memory of `slotwise recommend`, on synthetic containers with 14 days of five-minute history.

    python -m benchmarks.recommend_scale
    python -m benchmarks.recommend_scale --sources prometheus --containers 1000

The figures are the command's alone, from its start to its JSON. A real Prometheus serves it from the same machine.
Filling that server takes longer than the run, and about 1 GB of TMPDIR.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from benchmarks.trace_readers import in_fresh_process
from slotwise.backends.sizing.live import Recommender
from slotwise.controller.problems.edge.spec import FORECAST_COST
from slotwise.controller.prometheus import Prometheus

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.prometheus import backfill, serving, workload

STEPS, END = 14 * 288, 1_700_000_100
SECONDS = END + 300 * np.arange(1 - STEPS, 1)
# In one file, or one backfill.
PART = 1000
NAMESPACES = 20


def use(number):
    """Cores and bytes: a daily swing, noise and rare bursts."""
    rng = np.random.default_rng(number)
    swing = rng.random() * np.sin(2 * np.pi * (np.arange(STEPS) / 288 + rng.random()))
    log = swing * [[1], [0.2]] + rng.normal(size=(2, STEPS)) * [[0.2], [0.05]] + (rng.random(STEPS) < 0.003)
    cpu, memory = np.exp(log + rng.normal(size=(2, 1))) * [[0.2], [3e8]]
    return cpu.round(4), memory.astype(int)


@contextmanager
def files(folder, parts):
    paths = [folder / f"{part.start}.csv" for part in parts]
    for path, part in zip(paths, parts):
        with path.open("w") as file:
            file.write("time,service,cpu_cores,memory_bytes\n")
            for number in part:
                rows = zip(SECONDS.tolist(), *(each.tolist() for each in use(number)))
                file.writelines(f"{at},service-{number},{cpu},{memory}\n" for at, cpu, memory in rows)
    yield paths


def series(part):
    for number in part:
        namespace = f"team-{number % NAMESPACES}"
        yield from workload(namespace, f"app-{number}", SECONDS, *use(number))
        container = {"namespace": namespace, "pod": f"app-{number}-0", "container": "app"}
        for name, size in (("cpu", 1), ("memory", 2**31)):
            yield "kube_pod_container_resource_requests", container | {"resource": name}, [END], [size]


@contextmanager
def prometheus(folder, parts):
    for part in parts:
        backfill(folder, series(part))
    with serving(folder) as url:
        yield ["--prometheus", url, "--until", datetime.fromtimestamp(END, UTC).isoformat()]


def measure(arguments, folder):
    start, command = time.perf_counter(), [sys.executable, "-m", "slotwise.cli", "recommend", "--json", *arguments]
    with (folder / "out.json").open("w") as out:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=out).pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0
    totals = json.loads((folder / "out.json").read_text())["totals"]
    return {
        "sized": min(total["replay"]["model"]["services"] for total in totals),
        "seconds": round(seconds, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mb": round(usage.ru_maxrss / 1024),
    }


def bridge(url):
    """The Kubernetes bridge's own process, on the first namespace."""
    began = time.perf_counter()
    recommender, figures = Recommender(Prometheus(url), "team-0", [], 14), {}
    for name, now in (("first_seconds", END - 300), ("next_seconds", END)):
        figures["sized"] = len(recommender.sizes(now, lambda _: FORECAST_COST))
        figures[name], began = round(time.perf_counter() - began, 2), time.perf_counter()
    return figures | {"peak_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sources", nargs="+", choices=("prometheus", "files"), default=("prometheus", "files"))
    parser.add_argument("--containers", nargs="+", type=int, default=(1000, 10_000))
    given = parser.parse_args()
    for source in given.sources:
        for count in given.containers:
            parts = [range(start, min(start + PART, count)) for start in range(0, count, PART)]
            prepared = files if source == "files" else prometheus
            with tempfile.TemporaryDirectory() as folder, prepared(Path(folder), parts) as arguments:
                figures = measure(arguments, Path(folder))
                print(json.dumps({"source": source, "containers": count} | figures), flush=True)
                if source == "prometheus":
                    print(json.dumps({"source": "bridge"} | in_fresh_process(bridge, arguments[1])), flush=True)


if __name__ == "__main__":
    main()
