"""The edge policy `random`: every way to divide each resource, leaving some free, is equally likely."""

import numpy as np

from slotwise.controller.core.messages import Proposal
from slotwise.controller.core.plugins import Context
from slotwise.controller.problems.edge.problem import Edge, EdgeObservation
from slotwise.controller.problems.edge.spec import EdgeAllocation


class RandomShares:
    baseline = True

    def __init__(self, context: Context[Edge]) -> None:
        self._node = context.problem.node
        self._parts = np.ones(len(context.problem.units) + 1)
        self._rng = np.random.default_rng(context.seed)

    def act(self, observation: EdgeObservation, blocks: int, explore: bool) -> Proposal[EdgeAllocation]:
        return Proposal(self._node.within(self._rng.dirichlet(self._parts, 3).T[:-1], blocks))
