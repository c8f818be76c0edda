"""The policy `percentile`: the rule of Kubernetes' Vertical Pod Autoscaler, as a baseline."""

import numpy as np

from slotwise.controller.core.messages import Proposal
from slotwise.controller.core.plugins import Context
from slotwise.controller.problems.edge.problem import Edge, EdgeObservation
from slotwise.controller.problems.edge.spec import EdgeAllocation
from slotwise.controller.problems.edge.vpa import MARGIN, Autoscaler


class Percentile:
    baseline = True

    def __init__(self, context: Context[Edge]) -> None:
        problem = context.problem
        self._node = problem.node
        self._autoscaler = Autoscaler(len(problem.units), problem.spec.slot_seconds)
        # The cell's policy is built before its shadow, and its history is the one to save.
        problem.history.autoscaler = problem.history.autoscaler or self._autoscaler

    def act(self, observation: EdgeObservation, blocks: int, explore: bool) -> Proposal[EdgeAllocation]:
        wanted = self._autoscaler.add(np.reshape([part.demand for part in observation.estimates], (-1, 3))).ravel()
        return Proposal(self._node.divide(wanted.tolist(), (wanted / MARGIN).tolist(), blocks))
