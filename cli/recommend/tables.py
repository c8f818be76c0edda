"""A summary as tables, for a terminal and for the HTML report."""

from collections import defaultdict
from typing import Any, NamedTuple

from rich.table import Table

from slotwise.backends.sizing.history import SHARE
from slotwise.cli.display import console
from slotwise.cli.recommend.summary import NAMES, Summary, amount

METHODS = {
    "request": "today's request",
    "vpa_fixed": "fixed: VPA's rule",
    "fixed": "fixed: recommended",
    "vpa": "continuous: VPA's rule",
    "rule": "continuous: Slotwise's rule",
    "model": "continuous: shared model",
}
MOST_NAMES = 5


class Sheet(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str


def sheets(summary: Summary) -> list[Sheet]:
    replays = [_replay(total) for total in summary["totals"]]
    return replays + [sheet for name in NAMES if (sheet := _sizes(summary, name)).rows]


def cautions(summary: Summary) -> list[str]:
    """Each remark once, with the services that it is about."""
    about = defaultdict(list)
    for name, service in summary["services"].items():
        for note in service["notes"] + [f"History too short: {service['too_short']}."] * bool(service["too_short"]):
            about[note].append(name)
    return [
        f"{', '.join(names[:MOST_NAMES])}{f' and {len(names) - MOST_NAMES:,} more' * (len(names) > MOST_NAMES)}: {note}"
        for note, names in about.items()
    ]


def show(summary: Summary) -> None:
    screen = console()
    # A pipe has no width, and a name that is cut in two can't be searched for.
    screen.width = screen.width if screen.is_terminal else 1000
    screen.print(printable(summary["verdict"]), "", sep="\n", soft_wrap=True)
    for sheet in sorted(sheets(summary), key=lambda each: each.header[0] != "service"):
        table = Table(box=None, pad_edge=False)
        for place, title in enumerate(sheet.header):
            table.add_column(title, justify="right" if place else "left", overflow="fold")
        for row in sheet.rows:
            table.add_row(*map(printable, row))
        screen.print(sheet.title, table, "", sep="\n")
    for line in cautions(summary):
        screen.print(printable(line), soft_wrap=True)


def printable(text: str) -> str:
    """A name from a file or a label must not steer the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _replay(total: dict[str, Any]) -> Sheet:
    unit = total["unit"]
    rows = [
        [
            *(METHODS[method], f"{each['services']:,}", amount(each["size"], unit), amount(each["saved"], unit)),
            *(f"{each['short_steps']:.2%}", f"{each['shortfall']:.2%}", f"{each['waste']:.0%}"),
        ]
        for method, each in total["replay"].items()
    ]
    return Sheet(
        f"Replay of {NAMES[total['resource']]}" + ", in shares of a machine" * (unit == SHARE),
        ["sized by", "services", "in all", "saved", "steps short", "shortfall", "waste"],
        rows,
        "On the last quarter of each history, a day at least. A fixed size is set before that, and a continuous one "
        "anew in each step. Savings are against today's requests. Shortfall and waste are shares of the use.",
    )


def _sizes(summary: Summary, resource: str) -> Sheet:
    rows = []
    for name, service in summary["services"].items():
        if found := service.get(resource):
            sizes = [amount(found[key], found["unit"]) for key in ("mean", "peak", "request", "vpa", "recommended")]
            replay = found["replay"].get("fixed")
            rows.append([name, f"{service['days']:.1f}", *sizes, f"{replay['short_steps']:.2%}" if replay else "-"])
    return Sheet(
        f"Sizes of {NAMES[resource]}, for each replica",
        ["service", "days", "mean", "peak", "request", "VPA", "recommended", "steps short"],
        rows,
        "Sizes come from the whole history. The last column is how the same method did in the replay.",
    )
