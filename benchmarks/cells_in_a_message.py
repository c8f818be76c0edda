"""Decisions a second through gRPC when one message carries many cells, by the clock and by the service's CPU time.

The service runs its defaults. The cells share one policy, which has trained and goes on learning.
"""

import argparse
import itertools
import json
import time
from typing import Any

from benchmarks.service_load import (
    cpu_seconds,
    message,
    open_cells,
    raw_stream,
    record,
    running_service,
    totals,
    train,
)

SLOTS = 256


def measure(service: Any, channel: Any, scenario: str, cells: int, seconds: float) -> dict[str, object]:
    spec, reports = record(scenario, SLOTS)
    names = [f"cell-{index}" for index in range(cells)]
    messages = itertools.cycle([message([(name, report) for name in names]) for report in reports])
    open_cells(channel, spec, names, policy_group="all")

    def send(seconds: float) -> int:
        due = time.perf_counter() + seconds
        return sum(
            cells for _ in raw_stream(channel, itertools.takewhile(lambda _: time.perf_counter() < due, messages))
        )

    send(seconds / 4)
    began, spent = time.perf_counter(), cpu_seconds(service.process.pid)
    made = send(seconds)
    seconds, spent = time.perf_counter() - began, cpu_seconds(service.process.pid) - spent
    # This raises if any report was refused.
    totals(service)
    return {
        "scenario": scenario,
        "cells": cells,
        "a_second": round(made / seconds),
        "a_cpu_second": round(made / spent),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--scenario", default="slicing-stale")
    parser.add_argument("--seconds", type=float, default=8, help="for each number of cells")
    options = parser.parse_args()
    with running_service() as (service, channel):
        train(service, channel, options.scenario)
        print(
            json.dumps([measure(service, channel, options.scenario, cells, options.seconds) for cells in options.cells])
        )


if __name__ == "__main__":
    main()
