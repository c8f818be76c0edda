"""Many cells on one service at a fixed period: the share of late decisions, memory, and where it saturates.

Each cell learns a policy of its own. Messages are spread evenly over the period, and sent on time whether or not
the earlier ones were answered. A decision is late if it comes more than a period after its report was due.
The service is scraped every 15 seconds.
"""

import argparse
import json
import threading
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.service_load import (
    cpu_seconds,
    megabytes,
    message,
    open_cells,
    raw_stream,
    record,
    running_service,
    totals,
)

SLOTS = 256


def measure(cells: int, options: argparse.Namespace) -> dict[str, object]:
    spec, reports = record(options.scenario, SLOTS)
    names = [f"cell-{index}" for index in range(cells)]
    groups = [names[start : start + options.a_message] for start in range(0, cells, options.a_message)]
    periods = round(options.seconds / options.period)
    messages = [message([(name, report) for name in group]) for report in reports[:periods] for group in groups]
    due = np.arange(periods * len(groups)) * options.period / len(groups)

    with running_service(max_cells=cells, max_policies=cells) as (service, channel):
        learner = service.wait_for("learner_started")["pid"]
        service.wait_for("learner_ready")
        empty = sum(megabytes(service).values())
        opening = time.perf_counter()
        open_cells(channel, spec, names, slot_seconds=options.period, policy_group=options.group)
        began, spent, done = time.perf_counter(), cpu_seconds(service.process.pid), threading.Event()

        learner_spent = cpu_seconds(learner)

        def on_time() -> Iterator[bytes]:
            for index, at in enumerate(due.tolist()):
                time.sleep(max(began + at - time.perf_counter(), 0))
                yield messages[index % len(messages)]

        def scrape() -> None:
            while not done.wait(15):
                service.get("/metrics")

        scraper = threading.Thread(target=scrape)
        scraper.start()
        delays = np.array([time.perf_counter() - began for _ in raw_stream(channel, on_time())]) - due
        seconds = time.perf_counter() - began
        busy, learning = (cpu_seconds(service.process.pid) - spent), cpu_seconds(learner) - learner_spent
        done.set()
        scraper.join()
        memory, counted = megabytes(service), totals(service)
    return {
        "cells": cells,
        "late": float(np.mean(delays > options.period)),
        "p50_ms": round(np.quantile(delays, 0.5) * 1e3, 2),
        "p99_ms": round(np.quantile(delays, 0.99) * 1e3, 2),
        "service_cores": round(busy / seconds, 2),
        "learner_cores": round(learning / seconds, 2),
        # From the CPU time of a decision, as if a core could be filled to the brim.
        "cells_a_service_core": round(periods * cells / busy * options.period),
        "mb_a_cell": round((sum(memory.values()) - empty) / cells, 2),
        "open_seconds": round(began - opening, 1),
        "updates": counted["learner_updates_total"],
        "learner_failures": counted["learner_failures_total"],
        **memory,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[1000, 1500, 2000, 2500, 3000])
    parser.add_argument("--period", type=float, default=0.1)
    parser.add_argument("--a-message", type=int, default=20, help="cells in one message")
    parser.add_argument("--seconds", type=float, default=90, help="over 60, so that checkpoints fall within it")
    parser.add_argument("--scenario", default="slicing-paper")
    parser.add_argument("--group", help="let all cells share this policy")
    options = parser.parse_args()
    runs = []
    for cells in options.cells:
        runs.append(measure(cells, options))
        if runs[-1]["late"] > 0.01:
            break
    print(json.dumps({"runs": runs, "saturated_at": runs[-1]["cells"] if runs[-1]["late"] > 0.01 else None}))


if __name__ == "__main__":
    main()
