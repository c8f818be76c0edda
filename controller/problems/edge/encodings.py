"""Features and actions for an edge node. A service's action is three numbers: for CPU, memory and bandwidth."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from slotwise.controller.core.encoding import Space, Transition
from slotwise.controller.core.messages import Inputs, Proposal, Step
from slotwise.controller.problems.edge.node import Shares
from slotwise.controller.problems.edge.problem import Edge, EdgeObservation
from slotwise.controller.problems.edge.spec import EdgeAllocation

# A relative action of 1 gives a service e to this power times its expected demand, and -1 that much less.
LOG_RANGE = 1.5
# In the paper's state, the latency at this share of the bandwidth, or less, is 1.
SLOWEST_SHARE = 0.01


class Absolute:
    """-1 is none of a resource, and 1 the whole node's. That is then raised to the floors, and cut to the node."""

    space = Space(15, 3, parts=3)

    def __init__(self, problem: Edge) -> None:
        self._problem = problem

    def features(self, observation: EdgeObservation, blocks: int) -> Inputs:
        """By resource: what was granted, demanded and is expected, against the usual; the spread; and that usual."""
        outlook = observation.outlook
        ratios = np.arcsinh(np.array([observation.granted, observation.demand, outlook.level]) / outlook.usual)
        return Inputs(np.stack([*ratios, outlook.spread, np.log(outlook.usual) / math.e], axis=-1).reshape(-1, 15))

    def allocate(self, observation: EdgeObservation, inputs: Inputs, actions: Any, blocks: int) -> Proposal[Any]:
        if actions is None:
            return Proposal(self._problem.rule(observation, blocks).allocation, inputs.rows)
        return Proposal(self._problem.node.within(self._shares(observation, np.array(actions)), blocks), inputs.rows)

    def transitions(self, steps: Sequence[Step[EdgeObservation, EdgeAllocation]]) -> list[Transition]:
        step = steps[0]
        actions = self._actions(step.before, step.after.granted).clip(-1, 1)
        outcomes = np.array(self._problem.outcomes(step.after))[:, None]
        columns = [part.tolist() for part in (step.memo, actions, outcomes, self.features(step.after, 0).rows)]
        return [Transition(unit, *row) for unit, row in enumerate(zip(*columns))]

    def _shares(self, observation: EdgeObservation, actions: Shares) -> Shares:
        return (actions + 1) / 2

    def _actions(self, observation: EdgeObservation, shares: Shares) -> Shares:
        return 2 * shares - 1


class Relative(Absolute):
    """0 is the expected demand."""

    def _shares(self, observation: EdgeObservation, actions: Shares) -> Shares:
        return observation.outlook.level * np.exp(LOG_RANGE * actions)

    def _actions(self, observation: EdgeObservation, shares: Shares) -> Shares:
        return np.log((shares + 1e-9) / (observation.outlook.level + 1e-9)) / LOG_RANGE


class Paper(Absolute):
    """Section IV-B of the second paper."""

    space = Space(8, 3)

    def features(self, observation: EdgeObservation, blocks: int) -> Inputs:
        """The last allocation and the coming demand of each resource, then the latency and the data rate."""
        granted = observation.granted
        state = np.empty((len(granted), 8), np.float32)
        state[:, 0:6:2], state[:, 1:6:2] = granted, observation.outlook.level
        state[:, 6], state[:, 7] = SLOWEST_SHARE / np.maximum(granted[:, 2], SLOWEST_SHARE), granted[:, 2]
        return Inputs(state)
