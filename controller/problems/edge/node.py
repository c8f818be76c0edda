"""What fits in a node: its capacity, the floors, and the conversion between amounts and shares of the node."""

from collections.abc import Sequence
from typing import Any, Final, TypeAlias

import numpy as np

from slotwise.controller.core.lists import total
from slotwise.controller.core.messages import Floats
from slotwise.controller.problems.edge.outcome import COLUMNS, DEMAND, FLOOR, GRANTED, NODE_BPS, USUAL
from slotwise.controller.problems.edge.spec import Amounts, EdgeAllocation, EdgeSpec

# [service, resource], as shares of the node.
Shares: TypeAlias = Amounts

# A share that is as good as nothing. It keeps ratios and logarithms finite.
TINY: Final = 1e-9
# An allocation that had to shrink stays this far inside the node, so that no order of summing it comes out above.
ROUNDING: Final = 1e-12


class Node:
    def __init__(self, spec: EdgeSpec) -> None:
        self._blocks = spec.blocks
        self._capacity = [float(amount) for amount in spec.capacity]
        self.capacity = np.array(spec.capacity)
        # [resource][service]: the floors, and what meets both those and the limits.
        self._floors: list[list[float]] = np.array([part.floors for part in spec.services], float).T.tolist()
        self.least_amounts: list[list[float]] = np.array([part.least for part in spec.services], float).T.tolist()
        self.least = self.shares(*self.least_amounts)
        self.smallest_usual: Shares = np.maximum(self.least, 1000 * TINY)
        self.floor_blocks = self.blocks_for(total(self.least_amounts[2]))
        self.blank_outcomes = np.zeros((len(spec.services), len(COLUMNS)), np.float32)
        self.blank_outcomes[:, FLOOR] = self.least
        self.blank_outcomes[:, NODE_BPS:] = [
            (spec.bandwidth_bps, 8 * part.packet_bytes, part.min_rate_bps, part.max_latency_seconds or 0, cost)
            for part, cost in zip(spec.services, spec.shortfall_costs)
        ]

    def bps(self, blocks: int) -> float:
        return self._capacity[2] * (blocks / self._blocks)

    def blocks_for(self, bps: float) -> int:
        """The fewest blocks that hold `bps`; all of them if none do, or if it is NaN."""
        if not 0 <= bps < self._capacity[2]:
            return self._blocks
        blocks = int(bps / self._capacity[2] * self._blocks)
        while self.bps(blocks) < bps:
            blocks += 1
        return blocks

    def room(self, resource: int, blocks: int) -> float:
        """What the services may have of a resource, with `blocks` of the bandwidth."""
        return self.bps(blocks) if resource == 2 else self._capacity[resource]

    def shares(self, *columns: Sequence[float]) -> Shares:
        """From the three columns of a report or an allocation."""
        shares: Shares = np.array(columns, float).T / self.capacity
        return shares

    def outcomes(self, granted: Shares, demand: Shares, usual: Shares) -> Floats:
        """[..., service, outcome columns]"""
        rows = np.empty((*granted.shape[:-1], len(COLUMNS)), np.float32)
        rows[...] = self.blank_outcomes
        rows[..., GRANTED], rows[..., DEMAND], rows[..., USUAL] = granted, demand, usual
        return rows

    def divide(self, wanted: list[float], needed: list[float], blocks: int) -> EdgeAllocation:
        """`wanted`, raised to floors and limits. A full node meets `needed` first. Both list each service's three."""
        columns = [self.column(index, wanted[index::3], needed[index::3], blocks) for index in range(3)]
        return EdgeAllocation(columns[0], columns[1], columns[2])

    def column(self, resource: int, wanted: list[float], needed: list[float], blocks: int) -> list[float]:
        """`divide`, for one resource."""
        least, room = self.least_amounts[resource], self.room(resource, blocks)
        wanted = _between(least, wanted, room)
        if total(wanted) <= room:
            return wanted
        needed = [min(need, most) for need, most in zip(_between(least, needed, room), wanted)]
        return max_min_fair(least, needed, room) if total(needed) > room else max_min_fair(needed, wanted, room)

    def within(self, shares: Shares, blocks: int) -> EdgeAllocation:
        """As in the paper: `shares`, raised to the floors and scaled down to the node. This may break a limit."""
        columns: list[list[float]] = (shares * self.capacity).T.tolist()
        for index, floors in enumerate(self._floors):
            room = self.room(index, blocks)
            columns[index] = column = _between(floors, columns[index], room)
            if total(column) > room:
                scale = max(room * (1 - ROUNDING) - total(floors), 0.0) / (total(column) - total(floors) or 1.0)
                columns[index] = [floor + (amount - floor) * scale for amount, floor in zip(column, floors)]
        return EdgeAllocation(columns[0], columns[1], columns[2])

    def guard(self, allocation: EdgeAllocation, blocks: int) -> EdgeAllocation:
        """The same object if it keeps the floors and fits, with `blocks` of bandwidth; else a fair one that does."""
        # A plug-in may answer in any kind of sequence, and of number.
        given: Any = allocation
        columns = [given.cpu_cores, given.memory_bytes, given.bandwidth_bps]
        changed = False
        for index, floors in enumerate(self._floors):
            room, asked = self.room(index, blocks), [float(amount) for amount in columns[index]]
            if len(asked) != len(floors) or not total(asked) <= room or not covers(asked, floors):
                asked, changed = max_min_fair(floors, _between(floors, asked + floors[len(asked) :], room), room), True
            columns[index] = asked
        return EdgeAllocation(columns[0], columns[1], columns[2]) if changed else allocation


def covers(amounts: list[float], least: list[float]) -> bool:
    return all(amount >= floor for amount, floor in zip(amounts, least))


def _between(least: list[float], amounts: list[float], most: float) -> list[float]:
    """NaN fails the comparison, and so gets the least."""
    return [max(min(amount, most), floor) if amount > floor else floor for amount, floor in zip(amounts, least)]


def max_min_fair(least: list[float], most: list[float], room: float) -> list[float]:
    """Water-filling: one level rises for all, each within its own bounds, until there is no room left."""
    if total(most) <= room:
        return most
    free, level, rising = room * (1 - ROUNDING) - total(least), 0.0, 0
    if free <= 0.0:
        return list(least)
    for bound, change in sorted([(low, 1) for low in least] + [(high, -1) for high in most]):
        if rising * (bound - level) >= free:
            level += free / rising
            break
        free, level, rising = free - rising * (bound - level), bound, rising + change
    return [min(max(level, low), high) for low, high in zip(least, most)]
