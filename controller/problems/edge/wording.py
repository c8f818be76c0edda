"""The edge problem as a judge reads it. controller/problems/wording.py says what each member is for."""

import numpy as np

from slotwise.controller.core.messages import Floats
from slotwise.controller.problems.edge import outcome as columns
from slotwise.controller.problems.edge.outcome import DEMAND, FLOOR, GRANTED, USUAL
from slotwise.controller.problems.edge.spec import RESOURCES as RESOURCES
from slotwise.controller.problems.edge.spec import EdgeSpec

TASK = (
    "An edge node divides its CPU, memory and bandwidth among services. A service that gets less than it needs "
    "suffers, and whatever it gets beyond its need is kept from the others. Amounts are percentages of the node."
)
GOAL = "Meet the need for each resource, stay within the limits, and waste as little as possible."

# Keeps a ratio finite where nothing is needed, as a share of the service's usual demand.
SLIVER = 0.01
# The node's sizes, in these units, follow an outcome's columns.
UNITS = {"cores": 1, "GB": 1e9, "Mbit/s": 1e6}
SIZES = slice(len(columns.COLUMNS), len(columns.COLUMNS) + len(UNITS))


def sla(spec: EdgeSpec, index: int) -> str:
    service = spec.services[index]
    floors = zip(service.floors, UNITS.items())
    terms = [f"at least {floor / size:.3g} {unit}" for floor, (unit, size) in floors if floor]
    if service.min_rate_bps:
        terms.append(f"a data rate of {service.min_rate_bps / 1e6:.3g} Mbit/s")
    if service.max_latency_seconds:
        terms.append(f"latency within {service.max_latency_seconds:.3g} s")
    if service.latency_slo_seconds:
        terms.append(f"requests answered within {service.latency_slo_seconds:.3g} s")
    return ", ".join(terms)


def sizes(spec: EdgeSpec, index: int) -> list[float]:
    return [capacity / size for capacity, size in zip(spec.capacity, UNITS.values())]


def describe(outcome: Floats) -> str:
    lines = []
    shares = (100 * outcome[part] for part in (GRANTED, DEMAND, FLOOR))
    for name, unit, percent, granted, demand, floor in zip(RESOURCES, UNITS, outcome[SIZES] / 100, *shares):
        need = max(demand, floor)
        line = f"{name}: needed {need:.4g}, allocated {granted:.4g}"
        if need:
            # Models compare a ratio or a difference far more reliably than they work one out.
            line += f", which is {granted / need:.0%} of the need"
        if floor > demand:
            line += f" (the need is a guaranteed minimum; demand was {demand:.4g})"
        gap = f"{abs(granted - need) * percent:.3g} {unit} {'short' if granted < need else 'spare'}"
        lines.append(f"{line}; that is {granted * percent:.4g} {unit}, with {gap}")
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
    """A judge may think in multiples of the need, in what is left to spare, or in plain amounts."""
    least, node = SLIVER * outcomes[:, USUAL], outcomes[:, SIZES]
    granted, need = (np.maximum(amount, least) for amount in amounts(outcomes))
    return [
        *np.log(granted / need).T,
        *np.arcsinh(10 * node * (granted - need)).T,
        *np.log(node * granted).T,
        *np.log(need / np.maximum(outcomes[:, DEMAND], least)).T,
        np.log(columns.latency_seconds(outcomes)),
        columns.within_limits(outcomes).astype(np.float32),
        np.log(outcomes[:, columns.SHORTFALL_COST]),
    ]


def amounts(outcomes: Floats) -> tuple[Floats, Floats]:
    return outcomes[..., GRANTED], np.maximum(outcomes[..., DEMAND], outcomes[..., FLOOR])


def example(rng: np.random.Generator) -> list[float]:
    """A fifth of it is still within the limits, so that a judge must weigh the amounts."""
    demand = rng.uniform(0.04, 0.12, 3)
    return [*demand, *demand, 0, 0, 0, *demand, 136e6, 8e6, 1e6, 10, 1]


def serve(outcome: Floats, multiples: Floats) -> Floats:
    served = outcome.copy()
    served[GRANTED] = multiples * amounts(outcome)[1]
    return served
