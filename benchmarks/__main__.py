"""Runs every speed benchmark, and shows each figure beside its peer or floor. The JSON goes to results/bench.json."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rich.table import Table

from slotwise.cli.display import console, number

# Each runs in a process of its own. The soak takes longer, and is run by hand.
WITH_PEERS = (
    "decision",
    "round_trip",
    "cells_in_a_message",
    "many_cells",
    "loop_holds",
    "training",
    "time_to_policy",
    "start_up",
    "restart",
)
BY_SIZE = (
    "interfaces",
    "edge_speed",
    "trace_readers",
    "reward_model",
    "checkpoint",
    "scrape",
    "bridge_cost",
    "experiments",
)


def run(name: str) -> Any:
    """A benchmark prints one JSON value, or one on each line."""
    print(f"running {name}", file=sys.stderr)
    text = subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], stdout=subprocess.PIPE, check=True).stdout
    return json.loads(text) if b"}\n{" not in text else [json.loads(line) for line in text.splitlines()]


class Row(NamedTuple):
    work: str
    ours: float
    # What the goal is set against, and its figure.
    beside: str
    theirs: float
    # The bound on our figure over theirs.
    goal: str
    # A further peer or floor.
    also: str = ""

    def cells(self) -> list[str]:
        ratio, (sign, bound) = self.ours / self.theirs, self.goal.split()
        met = ratio <= float(bound) if sign == "≤" else ratio >= float(bound)
        figures = number(self.ours), f"{self.beside} {number(self.theirs)}", self.also, f"{ratio:.2f}"
        return [self.work, *figures, self.goal, "met" if met else "missed"]


def rows(results: dict[str, Any]) -> Iterator[Row]:
    decision = results["decision"]
    peers = decision["peers_us"]
    for way in ("cell", "embedded"):
        for case, ours in decision[f"{way}_us"].items():
            predict = peers["sb3_sac" if case.startswith("edge") else "sb3_dqn"]
            yield Row(f"decision, {way}, {case}, µs", ours, "SB3 predict", predict, "≤ 0.5", f"NumPy {peers['numpy']}")
    for caller in ("bare", "client"):
        ours, floor, peer = (results["round_trip"][caller][server] for server in ("slotwise", "empty", "onnx"))
        for key, goal in (("p50_us", "≤ 1.15"), ("p99_us", "≤ 1.5")):
            yield Row(f"gRPC, {caller}, {key[:3]}, µs", ours[key], "empty", floor[key], goal, f"ONNX {peer[key]}")
        late = ours["late"] * 100, "empty + 0.2", floor["late"] * 100 + 0.2
        yield Row(f"gRPC, {caller}, late, %", *late, "≤ 1", f"ONNX {peer['late'] * 100:.1f}")
        local = results["round_trip"]["local"]
        p50 = {name: figures["p50_us"] for name, figures in local.items()}
        work, echo = f"local socket, {caller}", f"Unix echo {p50['unix_echo']}"
        yield Row(f"{work}, p50, µs", p50[caller], "empty gRPC", p50["grpc_empty"], "≤ 0.333", echo)
        yield Row(f"{work}, p50, µs", p50[caller], "ZeroMQ echo", p50["zeromq_echo"], "≤ 0.5", echo)
        yield Row(
            f"{work}, p99, µs",
            local[caller]["p99_us"],
            "slot",
            500,
            "≤ 0.5",
            f"Unix echo {local['unix_echo']['p99_us']}",
        )
    held = [run["cells"] for run in results["many_cells"]["runs"] if run["late"] <= 0.01]
    yield Row("cells held at 1 ms, local socket", max(held, default=0), "goal", 16, "≥ 1")
    holds = results["loop_holds"]["longest_ms"]
    worst = max(holds, key=holds.get)
    yield Row(
        "longest wait behind a large call, ms", holds[worst], "goal", 10, "≤ 1", f"{worst}; idle {holds['nothing']}"
    )
    for each in results["cells_in_a_message"]:
        work, predicts = f"{each['cells']} cells a message, {each['scenario']}, /s", round(1e6 / peers["sb3_dqn"])
        yield Row(work, each["a_second"], "goal", 100_000, "≥ 1", f"SB3 predict {predicts:,}")
    training = results["training"]
    for key, goal in (("dqn_32", "≥ 3"), ("dqn_256", "≥ 3"), ("sac", "≥ 2")):
        rates = training[key]
        other, best = sorted(("sb3", "sbx"), key=rates.get)
        also = f"{other.upper()} {rates[other]:,}"
        yield Row(f"training, {key}, steps/s", rates["slotwise"], best.upper(), rates[best], goal, also)
    yield Row("paper, dynamic, slots/s", training["paper_dynamic"], "SB3", training["dqn_32"]["sb3"], "≥ 10")
    waits = results["time_to_policy"]
    yield Row("good policy, dqn-paper, s", waits["dqn-paper_seconds"], "SB3", waits["sb3_seconds"], "≤ 0.2")
    start_up = results["start_up"]
    yield Row("--help, s", start_up["help_seconds"], "goal", 0.3, "≤ 1", f"Python {start_up['python_seconds']}")
    yield Row("first decision, s", results["restart"]["cold"]["first_decision_seconds"], "goal", 1.5, "≤ 1")


def show(results: dict[str, Any]) -> None:
    if results.keys() >= set(WITH_PEERS):
        table = Table("work", "Slotwise", "beside", "also", "ratio", "goal", "", box=None)
        for row in rows(results):
            table.add_row(*row.cells())
        console().print(table)
    for name in [name for name in BY_SIZE if name in results]:
        columns = list(max(results[name], key=len))
        table = Table(*columns, title=name, title_justify="left", box=None)
        for each in results[name]:
            table.add_row(*(str(each.get(column, "")) for column in columns))
        console().print("", table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="rerun only these, and keep the other figures of the last run")
    only = parser.parse_args().only
    path = Path("results/bench.json")
    path.parent.mkdir(exist_ok=True)
    results = json.loads(path.read_text()) if only and path.exists() else {}
    failed = []
    for name in only or WITH_PEERS + BY_SIZE:
        results.pop(name, None)
        try:
            results[name] = run(name)
        except subprocess.CalledProcessError:
            failed.append(name)
        path.write_text(json.dumps(results, indent=1))
    show(results)
    if failed:
        sys.exit(f"these did not run: {', '.join(failed)}")


if __name__ == "__main__":
    main()
