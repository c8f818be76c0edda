"""The HTML report: the verdict, a plot of shortfall against waste, and the tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from slotwise.cli.recommend.summary import NAMES, Summary
from slotwise.cli.recommend.tables import METHODS, cautions, sheets
from slotwise.cli.reports.page import Figure, Page, Table
from slotwise.cli.reports.plots import COLOURS, picture


@dataclass(frozen=True)
class TradeOff:
    resource: str
    # By method, its figures at one setting or at several.
    points: Mapping[str, Sequence[Mapping[str, float]]]
    inches: ClassVar[float] = 3.6

    def draw(self, axes: Axes) -> None:
        key, label = (
            ("shortfall", "shortfall, of the use") if self.resource == "cpu" else ("short_steps", "steps short")
        )
        for method, points in self.points.items():
            colour = COLOURS[list(METHODS).index(method) if method in METHODS else -1]
            marker = "s" if METHODS.get(method, "continuous").split(":")[0] != "continuous" else "o"
            waste, risk = ([point[name] for point in points] for name in ("waste", key))
            line = "-" if len(points) > 1 else ""
            axes.plot(waste, risk, marker + line, color=colour, label=METHODS.get(method, method), clip_on=False)
        axes.set(title=NAMES[self.resource], xlabel="waste, of the use", ylabel=label, xlim=(0, None), ylim=(0, None))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid()


def html(summary: Summary) -> bytes:
    sections: list[Table | Figure] = [Table(*sheet) for sheet in sheets(summary)]
    panels = [
        TradeOff(total["resource"], {method: [figures] for method, figures in total["replay"].items()})
        for total in summary["totals"]
    ]
    if panels:
        sections.insert(0, Figure("Shortfall against waste", picture(panels), "Lower and further left is better."))
    footer = " ".join(["Nothing was changed.", *summary["notes"][:20]])
    return Page("Recommended sizes", [summary["verdict"]], sections, cautions(summary)[:20], footer=footer).html()
