"""The cost of shortfall, for a node that forecasts its demand and whose operator has named none.

No one cost suits all demand: a steady service is cheap to cover almost fully, and a bursty one is not. So the default
is a budget. Headroom may waste a fixed part of what the usual percentile rule would waste on the same demand, and
the cost is whatever spends that budget.
"""

import math
from typing import ClassVar

import numpy as np

from slotwise.controller.problems.edge.node import TINY, Shares
from slotwise.controller.problems.edge.percentile import PercentileRecommender

DEFAULT_COST = 5.0
LEAST_COST = 1.0
GREATEST_COST = 200.0
WASTE_BUDGET = 0.58
# Wasting nothing for this many slots raises the cost by a factor of e. A young cell responds sooner.
RESPONSE_SLOTS = 100
FIRST_RESPONSE_SLOTS = 10
# Overspending at the least cost is made up for later, up to this in the logarithm of the cost.
DEBT = 2.0
MEMORY_SLOTS = 256


class CostTuner:
    KEPT: ClassVar[tuple[str, ...]] = ("_log_cost", "_budget", "_recent", "_slots")

    def __init__(self, services: int, slot_seconds: float) -> None:
        self.recommender = PercentileRecommender(services, slot_seconds)
        self._recommended: Shares | None = None
        self._log_cost = math.log(DEFAULT_COST)
        self._budget, self._recent = np.zeros((2, 3))
        self._slots = 0

    def update(self, granted: Shares, demand: Shares, least: Shares, usual: Shares) -> float:
        """Take in one slot, and return the cost for the next."""
        if self._recommended is not None:
            beyond = np.maximum(np.array([granted, self._recommended]) - np.maximum(demand, least), 0)
            self._slots += 1
            pace = 1 / min(self._slots, MEMORY_SLOTS)
            self._recent += (np.maximum(demand, least).sum(axis=0) - self._recent) * pace
            # Each resource's waste counts against its demand: the recent one, if that has fallen.
            weights = 1 / (np.minimum(self._recent, usual.sum(axis=0)) + TINY)
            wasted, yardstick = beyond.sum(axis=1)
            budget = WASTE_BUDGET * yardstick
            self._budget += (budget - self._budget) * pace
            unspent = float((budget - wasted) @ weights) / (float(self._budget @ weights) + 1e-3)
            step = unspent / min(FIRST_RESPONSE_SLOTS + self._slots / 8, RESPONSE_SLOTS)
            self._log_cost = min(max(self._log_cost + step, math.log(LEAST_COST) - DEBT), math.log(GREATEST_COST))
        self._recommended = self.recommender.add(demand)
        return max(math.exp(self._log_cost), LEAST_COST)
