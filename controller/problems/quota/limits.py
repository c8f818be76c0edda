"""What every decision obeys, whoever made it: the cell's size, the operator's bounds, and smoothness."""

import math
from typing import Any

from slotwise.controller.core.lists import as_list, total
from slotwise.controller.problems.quota.spec import ROUNDING, QuotaAllocation, QuotaSpec


class Limits:
    def __init__(self, spec: QuotaSpec) -> None:
        self.floors: list[float] = [float(floor) for floor in spec.floors]
        self.ceilings: list[float] = [float(part.ceiling_share) for part in spec.slices]
        self.dedicated: list[float] = [float(part.dedicated_share) for part in spec.slices]
        self._step: float = spec.max_step_share

    def guard(self, allocation: QuotaAllocation, room: float) -> QuotaAllocation:
        """The same object if it is feasible, else the nearest that is. `room` is what the minimums may add up to."""
        # A plug-in may answer in other sequences than lists.
        given: Any = allocation
        columns = as_list(given.min_share), as_list(given.max_share), as_list(given.dedicated_share)
        least = fit(_within(columns[0], self.floors, self.ceilings), self.floors, room)
        most = _within(columns[1], least, self.ceilings)
        dedicated = _within(columns[2], self.dedicated, least)
        same = least is columns[0] and most is columns[1] and dedicated is columns[2]
        return allocation if same else QuotaAllocation(least, most, dedicated)

    def step(self, before: QuotaAllocation, wanted: QuotaAllocation, room: float) -> QuotaAllocation:
        """As far from one feasible allocation to another as a decision may go. A slice grows into what others left."""
        moved = self._towards(before.min_share, wanted.min_share)
        least = fit(moved, [min(old, new) for old, new in zip(before.min_share, moved)], room)
        most = _within(self._towards(before.max_share, wanted.max_share), least, self.ceilings)
        dedicated = _within(self._towards(before.dedicated_share, wanted.dedicated_share), self.dedicated, least)
        return QuotaAllocation(least, most, dedicated)

    def _towards(self, before: list[float], wanted: list[float]) -> list[float]:
        return [min(max(goal, old - self._step), old + self._step) for old, goal in zip(before, wanted)]


def fit(shares: list[float], floors: list[float], room: float) -> list[float]:
    """Shrinks what is above the floors, in proportion, until the shares add up to at most `room` or are the floors."""
    asked, fixed = total(shares), total(floors)
    if asked <= room + ROUNDING or asked <= fixed:
        return shares
    kept = max(room - fixed, 0.0) / (asked - fixed)
    return [floor + (share - floor) * kept for share, floor in zip(shares, floors)]


def _within(values: list[Any], lows: list[float], highs: list[float]) -> list[float]:
    """The same list if nothing has to change."""
    if len(values) != len(lows):
        raise ValueError(f"an allocation needs {len(lows)} values in each column; got {len(values)}")
    shares = values
    for index, value in enumerate(values):
        share = float(value)
        if not lows[index] <= share <= highs[index]:
            if math.isnan(share):
                raise ValueError("an allocation has a share that is not a number")
            shares = values[:] if shares is values else shares
            shares[index] = min(max(share, lows[index]), highs[index])
    return shares
