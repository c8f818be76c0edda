"""What a run shows in a terminal: its progress, and the summary table."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from typing import Any

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from rich.table import Table

from slotwise.controller.logs import log

# After the problem's own results.
ROWS = {
    "samples_forwarded": "samples forwarded",
    "learning_blocks": "blocks paid for learning",
    "updates": "learner updates",
    "fallbacks": "returns to the rule",
    "llm_calls": "LLM calls",
}


def console(*, stderr: bool = False) -> Console:
    """Users' names and paths pass through here, so nothing is read as markup."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


@contextmanager
def progress_bar(what: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the amount done. It draws only when called, so no thread disturbs a paced run."""
    screen = console(stderr=True)
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    with Progress(*columns, console=screen, auto_refresh=False, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task(what, total=total)
        yield lambda done: bar.update(task, completed=done, refresh=True)


class _Words(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if words := record.args.get("text") if isinstance(record.args, Mapping) else None:
            console(stderr=True).print(words, soft_wrap=True)
        elif record.levelno >= logging.WARNING:
            console(stderr=True).print(self.format(record), soft_wrap=True)


@contextmanager
def logs_in_words() -> Iterator[None]:
    """Shows warnings, and the events that come with a text for people, such as the judge's taste."""
    handler, level = _Words(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def number(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) or abs(value) >= 1000 else f"{value:.4g}"


def numbers(figures: Mapping[str, Any]) -> list[str]:
    return [key for key, value in figures.items() if not isinstance(value, Mapping)]


def breakdown(figures: Mapping[str, Any]) -> str:
    """The key under which a world gives figures by name, such as `slices`; empty if it gives none."""
    return next((key for key, value in figures.items() if isinstance(value, Mapping)), "")


def compared(summary: Mapping[str, Any]) -> dict[str, str]:
    """The figures by which policies are compared, with their labels. The first gives the verdict."""
    from slotwise.controller.core.plugins import problem_type

    kind = problem_type(summary["problem"])
    return {key: kind.results.get(key, key) for key in kind.compared or numbers(summary["tail"])[:1]}


def better_or_worse(key: str, gap: float) -> str:
    """`gap` is the policy's figure less the rule's."""
    return "the same" if abs(gap) < 1e-9 else "better" if (gap > 0) == (key == "reward") else "worse"


def _verdict(summary: Mapping[str, Any]) -> str:
    key, label = next(iter(compared(summary).items()))
    own = summary["total"][key]
    found = f"Over the whole run, {label}: {summary['policy']} has {number(own)}"
    if "rule" not in summary:
        return f"{found}."
    rule = summary["rule"]["total"][key]
    return f"{found}, which on this seed is {better_or_worse(key, own - rule)}; the rule has {number(rule)}."


def show_summary(summary: dict[str, Any]) -> None:
    from slotwise.controller.core.plugins import problem_type

    table, kind = Table("", box=None, pad_edge=False), problem_type(summary["problem"])
    parts = [summary["total"], summary["tail"]]
    titles = ["whole run", "last quarter"]
    if rule := summary.get("rule"):
        parts += [rule["total"], rule["tail"]]
        titles += ["rule: whole", "rule: last"]
    for title in titles:
        table.add_column(title, justify="right")
    for key, label in ((kind.results or {key: key for key in numbers(parts[0])}) | ROWS).items():
        if key in parts[0] and (key != "llm_calls" or parts[0][key]):
            table.add_row(label, *(number(part[key]) for part in parts))
    group = breakdown(parts[0])
    for name, (key, label) in product(parts[0].get(group, ()), kind.breakdown.items()):
        table.add_row(f"{name}: {label}", *(number(part[group][name][key]) for part in parts))
    screen = console()
    screen.print(_verdict(summary), soft_wrap=True)
    screen.print(f"policy {summary['policy']}, plane {summary['plane']}, reward {summary['reward']}")
    screen.print(table)
    screen.print(f"{summary['slots']:,} slots in {summary['wall_seconds']:.1f} s")
    for notice in summary.get("notices", ()):
        screen.print(f"Note: {notice}.", soft_wrap=True)
    if "late" in summary:
        trip = f"p50 {summary['p50_us']:.0f} µs, p99 {summary['p99_us']:.0f} µs"
        screen.print(f"round trip {trip}; {summary['late']:.2%} of slots had no decision in time")
