"""For `slotwise check`: amounts in an edge node's reports that can't be right."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from slotwise.controller.check.amounts import OFTEN, Amounts, Table, running_counter
from slotwise.controller.check.finding import Finding
from slotwise.controller.problems.edge.spec import QUANTITIES, EdgeSpec

UNITS = {"cpu_cores": "cores, not millicores or percent", "memory_bytes": "bytes", "bandwidth_bps": "bits a second"}


def diagnose(spec: EdgeSpec, table: Table) -> Iterator[Finding]:
    for quantity, capacity in zip(QUANTITIES, spec.capacity):
        applied, demand = table.columns[f"applied_{quantity}"], table.columns[f"demand_{quantity}"]
        total, remedy = np.median(demand.sum(axis=1)), f"Send {UNITS[quantity]}, as in the node's description."
        if counters := list(running_counter(table, f"demand_{quantity}", capacity)):
            yield from counters
        elif total > 10 * capacity or 0 < total < capacity / 100_000:
            yield Finding("units", f"demand_{quantity} comes to {total:.3g}, and the node has {capacity:.3g}.", remedy)
        elif (capped := _only_use(applied, demand)).any() and not spec.reports_next_demand:
            seen = f"demand_{quantity} of {table.named(capped)} often reaches what was applied, and never exceeds it."
            yield Finding("units", seen, "Demand is use plus what was denied. From use alone no shortfall is seen.")
        if (total := np.median(applied.sum(axis=1))) > 1.01 * capacity:
            yield Finding("units", f"applied_{quantity} comes to {total:.3g}, and the node has {capacity:.3g}.", remedy)


def _only_use(applied: Amounts, demand: Amounts) -> NDArray[np.bool_]:
    reaches = np.isclose(demand, applied, 1e-3, 0) & (demand > 0)
    # A demand that never moves, such as an idle service's memory, is rightly met exactly.
    moves = np.ptp(demand, axis=0) > 1e-3 * demand.max(axis=0)
    return np.asarray(moves & (reaches.mean(axis=0) > OFTEN / 2) & (demand <= applied * 1.001).all(axis=0))
