"""Runs as CSV files. docs/experiments.md describes their columns."""

import csv
from collections.abc import Iterable, Iterator
from io import StringIO
from typing import Any

from slotwise.cli.display import breakdown, numbers
from slotwise.cli.experiments.estimates import estimate
from slotwise.cli.runs import Runs, Summary
from slotwise.cli.spreadsheet import as_text

ARM = ("policy", "plane", "reward")
PARTS = ("total", "tail", "last_episodes")


def sheets(runs: Runs) -> dict[str, bytes]:
    return {
        "summary.csv": _encode([*ARM, "part", "unit", "figure", "mean", "low", "high", "seeds"], _means(runs)),
        "runs.csv": _encode([*ARM, "seed", "part", "unit", "figure", "value"], _each_run(runs)),
        "history.csv": _history(runs),
    }


def _values(run: Summary) -> Iterator[tuple[tuple[str, str, str], Any]]:
    for part in filter(run.__contains__, PARTS):
        for unit, figures in {"": run[part], **run[part].get(breakdown(run[part]), {})}.items():
            for figure in numbers(figures):
                if figures[figure] is not None:
                    yield (part, unit, figure), figures[figure]


def _each_run(runs: Runs) -> Iterator[list[Any]]:
    for each in runs.values():
        for run in each:
            for place, value in _values(run):
                yield [*map(run.get, ARM), run["seed"], *place, value]


def _means(runs: Runs) -> Iterator[list[Any]]:
    for each in runs.values():
        gathered: dict[tuple[str, str, str], list[float]] = {}
        for run in each:
            for place, value in _values(run):
                gathered.setdefault(place, []).append(value)
        for place, values in gathered.items():
            mean, margin = estimate(values)
            bounds = ("", "") if margin is None else (mean - margin, mean + margin)
            yield [*map(each[0].get, ARM), *place, mean, *bounds, len(values)]


def _history(runs: Runs) -> bytes:
    every = [run for each in runs.values() for run in each]
    figures = numbers(every[0]["history"][0])
    # A figure named `reward` must not share a name with the column of the reward's plug-in.
    header = [*ARM, "seed", *(f"mean_{name}" if name in ARM else name for name in figures)]
    rows = ([*map(run.get, ARM), run["seed"], *map(row.get, figures)] for run in every for row in run["history"])
    return _encode(header, rows)


def _encode(header: list[str], rows: Iterable[list[Any]]) -> bytes:
    text = StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(header)
    writer.writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue().encode()
