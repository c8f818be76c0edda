"""The table of reports in which each problem looks for amounts that can't be right."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slotwise.controller.check.finding import Finding

Amounts = NDArray[np.float64]
# A sign counts if it shows in this share of the slots in which it could.
OFTEN = 0.25


@dataclass(frozen=True)
class Table:
    # By field: [report, slice or service].
    columns: Mapping[str, Amounts]
    # For each report but the first, whether it is of the slot after the one before.
    follows: NDArray[np.bool_]
    units: Sequence[str]

    def named(self, chosen: NDArray[np.bool_] | np.bool_) -> str:
        return ", ".join(repr(unit) for unit, picked in zip(self.units, np.ravel(chosen)) if picked)


def running_counter(table: Table, name: str, most: float) -> Iterator[Finding]:
    """A column that never falls, and has risen past what one slot can hold."""
    column = table.columns[name]
    if column.size:
        steps = np.diff(column, axis=0)
        rising = (steps >= 0).all(axis=0) & ((steps > 0).sum(axis=0) >= 5) & (column[-1] > most)
        if rising.any():
            seen = f"{name} of {table.named(rising)} only ever rises."
            yield Finding("units", seen, "Send this slot's amount, not a running counter.")
