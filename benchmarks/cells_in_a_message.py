"""Decisions a second through gRPC when one message carries many cells, by the clock and by the service's CPU time."""

import argparse
import itertools
import json
import time

from benchmarks.service_load import cpu_seconds, message, open_cells, raw_stream, record, running_service, totals


def measure(scenario: str, policy: str, cells: int, decisions: int) -> dict[str, object]:
    spec, reports = record(scenario, 256)
    names = [f"cell-{index}" for index in range(cells)]
    messages = [message([(name, report) for name in names]) for report in reports]
    count = max(decisions // cells, 1)
    with running_service("--policy", policy) as (service, channel):
        open_cells(channel, spec, names, policy_group="all")
        if policy != "rule":
            service.wait_for("policy_joined")
        began, spent = time.perf_counter(), cpu_seconds(service.process.pid)
        for _ in raw_stream(channel, itertools.islice(itertools.cycle(messages), count)):
            pass
        seconds, spent = time.perf_counter() - began, cpu_seconds(service.process.pid) - spent
        made = totals(service)["decisions_total"]
    return {"policy": policy, "cells": cells, "a_second": round(made / seconds), "a_cpu_second": round(made / spent)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[10, 100, 1000])
    parser.add_argument("--policies", nargs="+", default=["dqn", "rule"])
    parser.add_argument("--scenario", default="slicing-paper")
    parser.add_argument("--decisions", type=int, default=200_000)
    options = parser.parse_args()
    runs = itertools.product(options.policies, options.cells)
    print(json.dumps([measure(options.scenario, policy, cells, options.decisions) for policy, cells in runs]))


if __name__ == "__main__":
    main()
