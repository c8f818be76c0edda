"""The features and actions of `sac`: an action scales what the rule wants of one resource, so 0 is the rule."""

import math
from collections.abc import Sequence
from typing import Any, Final

from slotwise.controller.core.encoding import Space, Transition
from slotwise.controller.core.lists import total
from slotwise.controller.core.messages import Inputs, Proposal, Step
from slotwise.controller.problems.edge.forecast import Estimate
from slotwise.controller.problems.edge.node import TINY
from slotwise.controller.problems.edge.problem import Edge, EdgeObservation
from slotwise.controller.problems.edge.spec import MEMORY, RESOURCES

# A resource's features: which of the three it is, the cost of shortfall, and the expected demand. Where that is a
# forecast, its signs come before it; and after it, how it compares with the usual, the rule's headroom, the last
# latency, and whether there is an SLO.
KNOWN_FEATURES: Final = 5
FORECAST_FEATURES: Final = 17
HAS_SLO: Final = 16
# An action of 1 multiplies the rule's amount by e to this power.
KNOWN_RANGE: Final = 1.5
FORECAST_RANGE: Final = 3.0
# The most that the logarithm of an SLO's margin may differ from the rule's, whose feedback thus has the last word.
SLO_RANGE: Final = 0.5


class Headroom:
    """A transition's hindsight is what the rule wanted, in shares, and the SLO's penalty, or -1 with no reading."""

    def __init__(self, problem: Edge) -> None:
        spec = problem.spec
        self._problem = problem
        self.known = known = spec.reports_next_demand
        self.space = Space(3 * (KNOWN_FEATURES if known else FORECAST_FEATURES), 3, parts=3, hindsight=4)
        self.log_range = KNOWN_RANGE if known else FORECAST_RANGE
        # By resource: a known demand is always met, and so are the peaks of memory.
        self.least_logs = [0.0 if known or resource == MEMORY else -self.log_range for resource in range(3)]
        # The formula knows nothing of what a shortfall of memory does, so under it forecast memory is the rule's.
        self.resources = [resource for resource in range(3) if known or resource != MEMORY or not problem.by_formula]
        self._managed = [resource for resource in self.resources if RESOURCES[resource] not in spec.unmanaged]
        self._capacity = [float(amount) for amount in spec.capacity]
        self._costs = [math.log(cost) / 2 - 1 for cost in spec.shortfall_costs]
        # The formula scores any allocation, so nothing need be tried for it. Latency has to be.
        self._may_explore = [bool(part.latency_slo_seconds) or not problem.by_formula for part in spec.services]

    def features(self, observation: EdgeObservation, blocks: int) -> Inputs:
        return Inputs(self._rows(observation), None, self._may_explore)

    def allocate(self, observation: EdgeObservation, inputs: Inputs, actions: Any, blocks: int) -> Proposal[Any]:
        wanted = [part.wanted for part in observation.estimates]
        chosen = [0.0] * len(wanted)
        if actions is not None:
            for service, row in enumerate(actions):
                for resource in self._managed:
                    index = 3 * service + resource
                    chosen[index] = action = float(row[resource])
                    log = max(self.log_range * action, self.least_logs[resource])
                    part = observation.estimates[index]
                    if part.has_slo:
                        log = 0.0 if self.known else min(max(log, -SLO_RANGE), SLO_RANGE)
                    wanted[index] = _unscaled(part) + (part.wanted - _unscaled(part)) * math.exp(log)
        return Proposal(self._problem.divide(observation, wanted, blocks), (chosen, wanted))

    def transitions(self, steps: Sequence[Step[Any, Any]]) -> list[Transition]:
        before: EdgeObservation = steps[0].before
        after: EdgeObservation = steps[0].after
        chosen: list[float] = steps[0].memo[0]
        wanted: list[float] = steps[0].memo[1]
        outcomes, rows, next_rows = (self._problem.outcomes(after), self._rows(before), self._rows(after))
        transitions = []
        for service, outcome in enumerate(outcomes):
            actions, hindsight = [], []
            for resource in range(3):
                index, tiny = 3 * service + resource, TINY * self._capacity[resource]
                rule, applied = before.estimates[index].wanted, after.applied[index]
                meant = max(wanted[index], self._problem.node.least_amounts[resource][service])
                # Where something else was applied, the action is the one that would have led to it.
                kept = _unscaled(before.estimates[index])
                other = math.log((max(applied - kept, 0.0) + tiny) / (rule - kept + tiny)) / self.log_range
                actions.append(chosen[index] if abs(applied - meant) <= 1e-6 * applied else min(max(other, -1.0), 1.0))
                hindsight.append(min(rule / self._capacity[resource], 1.0))
            hindsight.append(after.estimates[3 * service].penalty)
            transitions.append(Transition(service, rows[service], actions, [outcome], next_rows[service], hindsight))
        return transitions

    def _rows(self, observation: EdgeObservation) -> list[list[float]]:
        if not observation.rows:
            estimates = observation.estimates
            observation.rows = [self._row(estimates[3 * at : 3 * at + 3], cost) for at, cost in enumerate(self._costs)]
        return observation.rows

    def _row(self, estimates: list[Estimate], cost: float) -> list[float]:
        row: list[float] = []
        # One resource's surprise often foretells another's.
        surprise = 0.0 if self.known else total([_squash(part.signs[0]) for part in estimates]) / 3
        for resource, part in enumerate(estimates):
            row += [1.0 if resource == 0 else 0.0, 1.0 if resource == 1 else 0.0, 1.0 if resource == 2 else 0.0, cost]
            size = math.log(part.level / self._capacity[resource] + 1e-4) / 4 + 1
            if self.known:
                row.append(size)
                continue
            for sign in part.signs:
                row.append(_squash(sign))
            load, headroom = math.log(part.level / part.usual), math.log(part.wanted / part.level + 1e-3)
            latency = math.sqrt(max(part.penalty, 0.0))
            row += [surprise, size, _squash(load) / 2, _squash(headroom) / 2, latency, 1.0 if part.has_slo else 0.0]
        return row


def _unscaled(part: Estimate) -> float:
    """Under an SLO an action scales the margin alone, which may be a small part of the whole."""
    return part.level if part.has_slo else 0.0


def _squash(log_ratio: float) -> float:
    """asinh of four times it: math.asinh itself is not compiled."""
    size = 4.0 * abs(log_ratio)
    return math.copysign(math.log(size + math.sqrt(size * size + 1.0)), log_ratio)
