"""The edge problem as a judge reads it. controller/problems/wording.py says what each member is for."""

import numpy as np

from slotwise.controller.core.messages import Floats
from slotwise.controller.problems.edge import outcome as columns
from slotwise.controller.problems.edge.outcome import DEMAND, FLOOR, GRANTED, USUAL
from slotwise.controller.problems.edge.spec import RESOURCES

TASK = (
    "An edge node divides its CPU, memory and bandwidth among services. A service that gets less than it needs "
    "suffers, and whatever it gets beyond its need is kept from the others. Amounts are percentages of the node."
)
GOAL = "Meet the need for each resource, stay within the limits, and waste as little as possible."

# Keeps a ratio finite where nothing is needed, as a share of the service's usual demand.
SLIVER = 0.01


def describe(outcome: Floats) -> str:
    lines = []
    for name, granted, demand, floor in zip(RESOURCES, *(100 * outcome[part] for part in (GRANTED, DEMAND, FLOOR))):
        need = max(demand, floor)
        line = f"{name}: needed {need:.4g}, allocated {granted:.4g}"
        if need:
            # Models compare a ratio far more reliably than they work one out.
            line += f", which is {granted / need:.0%} of the need"
        if floor > demand:
            line += f" (the need is a guaranteed minimum; demand was {demand:.4g})"
        lines.append(line)
    least_rate, longest = outcome[columns.MIN_RATE_BPS], outcome[columns.MAX_LATENCY_SECONDS]
    lines += (
        f"data rate: {columns.rate_bps(outcome) / 1e6:.3g} Mbit/s"
        + (f", must be at least {least_rate / 1e6:.3g}" if least_rate else ""),
        f"latency: {columns.latency_seconds(outcome):.3g} s" + (f", must be at most {longest:.3g}" if longest else ""),
        f"limits: {'met' if columns.within_limits(outcome) else 'broken'}",
        f"unless the goal differs, shortfall weighs {outcome[columns.SHORTFALL_COST]:.3g} times as much as waste",
    )
    return "\n".join(lines)


def features(outcomes: Floats) -> list[Floats]:
    """The logarithm of allocation over need comes first: it is what a judge cares about, at any size of demand."""
    usual = outcomes[:, USUAL]
    need = np.maximum(np.maximum(outcomes[:, DEMAND], outcomes[:, FLOOR]), SLIVER * usual)
    return [
        *np.log(np.maximum(outcomes[:, GRANTED], SLIVER * usual) / need).T,
        *np.log(need / np.maximum(outcomes[:, DEMAND], SLIVER * usual)).T,
        np.log(columns.latency_seconds(outcomes)),
        columns.within_limits(outcomes).astype(np.float32),
        np.log(outcomes[:, columns.SHORTFALL_COST]),
    ]


def probe(rng: np.random.Generator) -> list[Floats]:
    """All are within the limits, so that a judge must weigh the amounts."""
    demand = rng.uniform(0.04, 0.12, 3)
    return [
        np.array([*demand * rng.uniform(low, high, 3), *demand, 0, 0, 0, *demand, 136e6, 8e6, 1e6, 10, 1], np.float32)
        for low, high in ((1, 1), (0.2, 0.4), (5, 8), (1.5, 2))
    ]
