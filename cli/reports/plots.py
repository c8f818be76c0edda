"""Draws runs. An arm has the same colour in every plot, and the rule is always black and dashed."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any, ClassVar, Protocol

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator

from slotwise.cli.experiments.estimates import Estimate, across, pick, rounded
from slotwise.cli.experiments.grid import RULE
from slotwise.cli.runs import Runs

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#CC79A7", "#E69F00", "#009E73", "#56B4E9", "#7F7F7F")
DASHES = ("-", "-.", ":")
STYLE: Any = {
    # Users' names are in titles, and a dollar sign in one is no formula.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "slotwise",
    "figure.constrained_layout.wspace": 0.05,
    "figure.constrained_layout.hspace": 0.06,
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e7eb",
}
WIDTH_INCHES = 10
# A point on a line covers about this many slots, or noise would hide the trend.
POINT_SLOTS = 2000
FEWEST_POINTS = 25
MOST_POINTS = 100
# An axis is logarithmic where the largest values are this many times the smallest that matter.
WIDE_RANGE = 30

_TICKS = FuncFormatter(lambda value, _: rounded(value, 4))


def _look(index: int, arm: str) -> dict[str, Any]:
    if arm == RULE:
        return {"color": "black", "linestyle": "--"}
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index // len(COLOURS) % len(DASHES)]}


@dataclass(frozen=True)
class Lines:
    title: str
    across_label: str
    positions: Sequence[float]
    # By arm, a curve for each seed. An arm with none keeps its colour, and is not drawn.
    curves: Mapping[str, Sequence[Sequence[float | None]]]
    # A cumulative distribution, rather than readings over time.
    steps: bool = False
    points: int = MOST_POINTS
    inches: ClassVar[float] = 3.1

    def draw(self, axes: Axes) -> None:
        together = math.ceil(len(self.positions) / self.points)
        positions, levels = _thinned(np.array([self.positions], float), together)[0], []
        for index, (arm, seeds) in enumerate(self.curves.items()):
            if seeds:
                values, look = _thinned(np.array(seeds, float), together), _look(index, arm)
                mean, step = values.mean(axis=0), "post" if self.steps else None
                axes.plot(positions, mean, label=arm, lw=1.5, drawstyle="steps-post" if step else "default", **look)
                band: Any = {"color": look["color"], "alpha": 0.14, "lw": 0, "step": step}
                axes.fill_between(positions, values.min(axis=0), values.max(axis=0), **band)
                levels.append(mean.compressed())
        every = np.concatenate(levels)
        usual = [abs(float(np.median(level))) for level in levels if len(level)]
        small = min((level for level in usual if level > 1e-9), default=math.inf)
        wide = not self.steps and len(every) and np.abs(every).max() > WIDE_RANGE * small
        if wide:
            axes.set_yscale("symlog", linthresh=10 ** math.floor(math.log10(small)), linscale=0.5)
        if self.steps or not every.any():
            axes.set_ylim(-0.05, 1.05)
        elif wide and every.min() >= 0:
            axes.set_ylim(bottom=-0.1 * 10 ** math.floor(math.log10(small)))
        axes.set(title=self.title + (", log scale" if wide else ""), xlabel=self.across_label)
        axes.xaxis.set(major_formatter=_TICKS, major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(_TICKS)
        axes.grid()


def _thinned(values: Any, together: int) -> Any:
    """Means of neighbouring readings. One that is missing, as the latency of no packets is, stays out."""
    padded = np.pad(values, ((0, 0), (0, -values.shape[1] % together)), constant_values=np.nan)
    return np.ma.masked_invalid(padded).reshape(len(values), -1, together).mean(axis=2)


@dataclass(frozen=True)
class Bars:
    title: str
    estimates: Mapping[str, Estimate]
    mark: float | None = None

    @property
    def inches(self) -> float:
        return 0.75 + 0.27 * len(self.estimates)

    def draw(self, axes: Axes) -> None:
        for index, (arm, (mean, margin)) in enumerate(self.estimates.items()):
            axes.barh(index, mean, 0.7, xerr=margin or None, color=_look(index, arm)["color"], ecolor="#8c959f")
            end = (mean + (margin or 0), index)
            axes.annotate(rounded(mean), end, (4, 0), textcoords="offset points", va="center", size=8.5)
        if self.mark is not None:
            axes.axvline(self.mark, color="#57606a", linestyle=":", lw=1.2)
        longest = max(mean + (margin or 0) for mean, margin in self.estimates.values())
        axes.set(title=self.title, xlim=(0, 1.3 * longest or 1), ylim=(len(self.estimates) - 0.4, -0.6))
        axes.xaxis.set_major_locator(MaxNLocator(3))
        usual = float(np.median([mean for mean, _ in self.estimates.values()]))
        if usual and longest > WIDE_RANGE**2 * usual:
            axes.set_xscale("log")
            axes.set(title=f"{self.title}, log scale", xlim=(usual / 10, longest * (longest / usual) ** 0.3))
            axes.xaxis.set_major_locator(LogLocator(numticks=3))
        first = (place := axes.get_subplotspec()) and place.is_first_col()
        axes.set_yticks(range(len(self.estimates)), list(self.estimates) if first else [""] * len(self.estimates))
        axes.xaxis.set_major_formatter(_TICKS)


def over_time(runs: Runs, title: str, *path: str) -> Lines:
    first = runs[RULE][0]
    # Milliseconds add up to seconds that people can picture. Long slots are better counted.
    unit, label = (first["slot_seconds"], "simulated seconds") if first["slot_seconds"] < 1 else (1, "slot")
    curves = {arm: [[pick(row, *path) for row in run["history"]] for run in each] for arm, each in runs.items()}
    points = min(max(first["slots"] // POINT_SLOTS, FEWEST_POINTS), MOST_POINTS)
    return Lines(title, label, [row["slot"] * unit for row in first["history"]], curves, points=points)


def bars(runs: Runs, title: str, *path: str, mark: float | None = None) -> Bars:
    return Bars(title, {arm: across(each, *path) for arm, each in runs.items()}, mark)


class Panel(Protocol):
    @property
    def inches(self) -> float: ...

    def draw(self, axes: Axes) -> None: ...


def picture(panels: Sequence[Panel], inches: float = WIDTH_INCHES, kind: str = "svg") -> bytes:
    columns = 3 if len(panels) % 3 == 0 or len(panels) > 6 else min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    with rc_context(STYLE), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(layout="constrained")
        legend: dict[str, Any] = {}
        for number, panel in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, number)
            panel.draw(axes)
            legend |= {label: line for line, label in zip(*axes.get_legend_handles_labels())}
        if legend:
            figure.legend([*legend.values()], [*legend], loc="outside upper left", ncols=3, frameon=False)
        figure.set_size_inches(inches, rows * panels[0].inches + 0.22 * math.ceil(len(legend) / 3))
        drawn = BytesIO()
        figure.savefig(drawn, format=kind, metadata={"Date": None})
    return drawn.getvalue()
