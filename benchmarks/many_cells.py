"""Many cells on one service at a fixed period: the share of late decisions, memory, and where it saturates.

Each cell learns a policy of its own, unless they `--share` one, which is trained first. Messages are spread evenly
over the period, and sent on time whether or not the earlier ones were answered. A decision is late if it comes more
than a period after its report was due. The service is scraped every 15 seconds.
"""

import argparse
import json
import threading
import time
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from benchmarks.service_load import (
    cpu_seconds,
    local_stream,
    megabytes,
    message,
    open_cells,
    raw_stream,
    record,
    running_service,
    totals,
    train,
)

SLOTS = 256


def over_grpc(channel: Any, messages: Iterator[bytes], due: list[float]) -> Iterator[object]:
    def on_time() -> Iterator[bytes]:
        for at, request in zip(due, messages):
            time.sleep(max(at - time.monotonic(), 0))
            yield request

    return raw_stream(channel, on_time())


def over_local_socket(service: Any, messages: Iterator[bytes], due: list[float]) -> Iterator[object]:
    stream, unanswered = local_stream(service), 0
    for at, request in zip(due, messages):
        while reply := stream.receive(at):
            unanswered -= 1
            yield reply
        stream.send(request)
        unanswered += 1
    yield from (stream.receive(time.monotonic() + 60) for _ in range(unanswered))
    stream.close()


def measure(cells: int, options: argparse.Namespace) -> dict[str, object]:
    spec, reports = record(options.scenario, SLOTS)
    names = [f"cell-{index}" for index in range(cells)]
    groups = [names[start : start + options.a_message] for start in range(0, cells, options.a_message)]
    periods = round(options.seconds / options.period)
    messages = [message([(name, report) for name in group]) for report in reports[:periods] for group in groups]
    due = np.arange(periods * len(groups)) * options.period / len(groups)

    with running_service(max_cells=cells + 100, max_policies=cells + 1) as (service, channel):
        learner = service.wait_for("learner_started")["pid"]
        service.wait_for("learner_ready")
        if options.share:
            train(service, channel, options.scenario)
        empty = sum(megabytes(service).values())
        opening = time.perf_counter()
        open_cells(channel, spec, names, slot_seconds=options.period, policy_group="all" if options.share else None)
        began, spent, done = time.perf_counter(), cpu_seconds(service.process.pid), threading.Event()

        learner_spent = cpu_seconds(learner)

        def scrape() -> None:
            while not done.wait(15):
                service.get("/metrics")

        scraper = threading.Thread(target=scrape)
        scraper.start()
        start = time.monotonic() + 0.1
        send = partial(over_grpc, channel) if options.transport == "grpc" else partial(over_local_socket, service)
        delays = np.array([time.monotonic() - start for _ in send(cycle(messages), (start + due).tolist())]) - due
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
    parser.add_argument("--cells", type=int, nargs="+", default=[8, 16, 32])
    parser.add_argument("--period", type=float, default=0.001)
    parser.add_argument("--a-message", type=int, default=32, help="cells in one message")
    parser.add_argument("--seconds", type=float, default=10, help="over 60 to include checkpoints")
    parser.add_argument("--scenario", default="slicing-stale")
    parser.add_argument("--share", action=argparse.BooleanOptionalAction, default=True, help="one policy for all")
    parser.add_argument("--transport", choices=("local", "grpc"), default="local")
    options = parser.parse_args()
    runs = []
    for cells in options.cells:
        runs.append(measure(cells, options))
        if runs[-1]["late"] > 0.01:
            break
    print(
        json.dumps(
            {
                "transport": options.transport,
                "runs": runs,
                "saturated_at": runs[-1]["cells"] if runs[-1]["late"] > 0.01 else None,
            }
        )
    )


if __name__ == "__main__":
    main()
