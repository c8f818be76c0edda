"""Runs every speed benchmark, and shows each figure beside its peer or floor. The JSON goes to results/bench.json."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.table import Table

from slotwise.cli.display import console, number

# Each runs in a process of its own. The soak and the capacity searches take longer, and are run by hand.
WITH_PEERS = ("decision", "round_trip", "cells_in_a_message", "training", "time_to_policy", "start_up", "restart")
BY_SIZE = ("edge_speed", "trace_readers", "reward_model", "checkpoint", "scrape", "bridge_cost", "experiments")


def run(name: str) -> Any:
    """A benchmark prints one JSON value, or one on each line."""
    print(f"running {name}", file=sys.stderr)
    text = subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], stdout=subprocess.PIPE, check=True).stdout
    return json.loads(text) if b"}\n{" not in text else [json.loads(line) for line in text.splitlines()]


def rows(results: dict[str, Any]) -> Iterator[tuple[str, float, str, float, str, float]]:
    """The work, our figure, what it is set against, that figure, and the bound on their ratio."""
    predict = results["decision"]["sb3_predict_us"]
    for case in ("slicing-paper", "slicing-stale"):
        yield f"decision, {case}, µs", results["decision"][f"{case}_us"], "SB3 predict", predict, "≤", 0.5
    trips = results["round_trip"]["bare"]
    for key, bound in (("p50", 1.25), ("p99", 1.5)):
        ours, floor = (trips[server][f"{key}_us"] for server in ("slotwise", "empty"))
        yield f"round trip {key}, µs", ours, "empty handler", floor, "≤", bound
    late = trips["slotwise"]["late"] * 100, trips["empty"]["late"] * 100 + 0.2
    yield "late slots, %", late[0], "empty handler + 0.2", late[1], "≤", 1
    most = max(run["a_second"] for run in results["cells_in_a_message"] if run["policy"] == "dqn")
    yield "many cells, decisions/s", most, "target", 100_000, "≥", 1
    training = results["training"]
    for key, bound in (("dqn_32", 3), ("dqn_256", 3), ("sac", 2)):
        peer = max(("sb3", "sbx"), key=training[key].get)
        yield f"training {key}, steps/s", training[key]["slotwise"], peer.upper(), training[key][peer], "≥", bound
    yield "paper, dynamic, slots/s", training["paper_dynamic"], "SB3 dqn_32", training["dqn_32"]["sb3"], "≥", 10
    waits = results["time_to_policy"]
    for policy in ("dqn", "dqn-paper"):
        yield f"good policy, {policy}, s", waits[f"{policy}_seconds"], "SB3", waits["sb3_seconds"], "≤", 0.2
    yield "--help, s", results["start_up"]["help_seconds"], "target", 0.3, "≤", 1
    yield "first decision, s", results["restart"]["cold"]["first_decision_seconds"], "target", 1.5, "≤", 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="rerun only these, and keep the other figures of the last run")
    only = parser.parse_args().only
    path = Path("results/bench.json")
    path.parent.mkdir(exist_ok=True)
    results = json.loads(path.read_text()) if only and path.exists() else {}
    for name in only or WITH_PEERS + BY_SIZE:
        results[name] = run(name)
        path.write_text(json.dumps(results, indent=1))

    if results.keys() >= set(WITH_PEERS):
        table = Table("work", "Slotwise", "beside", "", "ratio", "target", "", box=None)
        for work, ours, peer, theirs, sign, bound in rows(results):
            ratio = ours / theirs
            met = ratio <= bound if sign == "≤" else ratio >= bound
            table.add_row(
                work, number(ours), peer, number(theirs), f"{ratio:.2f}", f"{sign} {bound}", "met" if met else "missed"
            )
        console().print(table)
    for name in [name for name in results if name not in WITH_PEERS]:
        console().print(name, results[name])


if __name__ == "__main__":
    main()
