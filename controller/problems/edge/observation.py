"""What a policy is told of an edge node."""

from typing import Any, Final, NamedTuple

import numpy as np
from mypy_extensions import mypyc_attr

from slotwise.controller.problems.edge.forecast import Estimate
from slotwise.controller.problems.edge.node import Shares
from slotwise.controller.problems.edge.spec import Amounts

# Amounts beyond this many nodes are counted as this many, so that samples stay well within float32.
MOST_NODES: Final = 100.0


class Outlook(NamedTuple):
    """The fields of `Estimate` with these names."""

    level: Shares
    spread: Amounts
    usual: Shares


@mypyc_attr(serializable=True)
class EdgeObservation:
    """The lists have each service's CPU, memory and bandwidth in turn. The arrays are the same, in shares."""

    def __init__(self, applied: list[float], estimates: list[Estimate], capacity: Amounts) -> None:
        self.applied = applied
        self.estimates = estimates
        self._capacity = capacity
        # Where an encoding keeps its features, which a decision and two transitions need.
        self.rows: list[list[float]] = []
        self.features: dict[str, Any] = {}
        # In services: one that got nothing has lost 1.
        self.qos_lost = 0.0
        self.qos_offered = len(estimates) / 3

    @property
    def granted(self) -> Shares:
        return self.shares(self.applied)

    @property
    def demand(self) -> Shares:
        return self.shares([part.demand for part in self.estimates])

    @property
    def outlook(self) -> Outlook:
        level, usual = [part.level for part in self.estimates], [part.usual for part in self.estimates]
        spread = np.array([part.spread for part in self.estimates]).reshape(-1, 3)
        return Outlook(self.shares(level), spread, self.shares(usual))

    def shares(self, amounts: Any) -> Shares:
        shares: Shares = np.minimum(np.array(amounts).reshape(-1, 3) / self._capacity, MOST_NODES)
        return shares
