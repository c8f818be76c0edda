"""What an allocation cost the services: totals for the metrics, and the QoS lost that the safety monitor compares."""

from typing import Final

from slotwise.controller.problems.edge.forecast import Estimate
from slotwise.controller.problems.edge.spec import MEMORY, EdgeSpec

# A miss of less than this share of demand is no loss. Where demand is known the rule is exact, and a policy that is
# a hair off would otherwise be dismissed for good.
TOLERANCE: Final = 0.03
# Under another reward than the formula, a service is starved if it lacks more than this share of a demand that had
# to be forecast, on average over about this many slots.
STARVED_SHARE: Final = 0.2
STARVED_SLOTS: Final = 32.0


class Losses:
    """Its lists have each service's three resources in turn."""

    def __init__(self, spec: EdgeSpec, by_formula: bool) -> None:
        self._spec, self._by_formula, self._known = spec, by_formula, spec.reports_next_demand
        self._least = [float(amount) for part in spec.services for amount in part.least]
        self._costs = spec.shortfall_costs
        self._expected: list[Estimate] = []
        self._lacking = [0.0] * len(self._least)
        # Summed over slots.
        self.demand, self.shortfall, self.waste = self._lacking[:], self._lacking[:], self._lacking[:]

    def copy(self) -> "Losses":
        other = Losses(self._spec, self._by_formula)
        other._expected, other._lacking = self._expected, self._lacking[:]
        return other

    def add(self, applied: list[float], estimates: list[Estimate]) -> float:
        """Take in a slot, and return the QoS lost in it."""
        lost, before = 0.0, self._expected or estimates
        for index, part in enumerate(estimates):
            shortfall = max(part.demand - applied[index], 0.0)
            waste = max(applied[index] - max(part.demand, self._least[index]), 0.0)
            self.demand[index] += part.demand
            self.shortfall[index] += shortfall
            self.waste[index] += waste
            if applied[index] < part.missed_below:
                lost += 1.0
            elif self._by_formula:
                expected = before[index]
                if index % 3 == MEMORY and not self._known:
                    # Room for the peaks of memory is no waste.
                    waste = min(waste, applied[index] - expected.wanted)
                # Against what was expected, not what came, or covering a burst would count for next to nothing.
                scale = max(expected.level, part.usual)
                lost += max(shortfall / scale - TOLERANCE, 0.0)
                lost += max(waste / scale - TOLERANCE, 0.0) / self._costs[index // 3]
            else:
                # An operator's intent may be lavish or frugal, so neither waste nor a passing shortfall is a loss.
                lacking = shortfall / part.demand if shortfall else 0.0
                self._lacking[index] += (lacking - self._lacking[index]) / STARVED_SLOTS
                lost += max(self._lacking[index] - (TOLERANCE if self._known else STARVED_SHARE), 0.0)
        self._expected = estimates
        return lost / 3.0
