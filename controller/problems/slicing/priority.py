"""The features and actions of the policy `dqn`: the rule decides each slot, and an action sets a slice's priority.

A priority multiplies what the slice's packets are worth to the rule, so it moves both its headroom and its place in
an overload. What a priority does to the other slices shows only later, in their queues: so the reward is the whole
cell's, and the TD target carries it back.
"""

import math
from typing import Any, Final

from slotwise.controller.core.encoding import Space, Transition
from slotwise.controller.core.messages import Inputs, Proposal, Source, Step
from slotwise.controller.problems.slicing.observation import SlicingObservation
from slotwise.controller.problems.slicing.problem import Blocks, Slicing
from slotwise.controller.problems.slicing.rule import divide

Steps = list[Step[SlicingObservation, Blocks]]

# The actions are: lower, leave as the rule has it, raise.
RULE_ACTION: Final = 1
# A cell that loses less than this share of its traffic has nothing to gain by exploring.
NEGLIGIBLE_LOSS: Final = 1e-5
# A step costs 1 when it loses the usual, and less than this even when it is the first to lose anything.
GREATEST_COST: Final = 32.0


class Priority:
    def __init__(self, problem: Slicing) -> None:
        settings = problem.settings
        self.space = Space(10, 3, discrete=True, horizon_slots=settings.step_slots, outcomes=2)
        self._scheduler = problem.scheduler
        self._blocks = float(problem.blocks)
        self._factors: list[float] = [1 / settings.priority_factor, 1.0, settings.priority_factor]
        self._hold_slots: int = settings.hold_slots
        self._sample_every: int = settings.steady_sample_every
        self._as_rule = self._actions = self._earlier = [RULE_ACTION] * len(problem.units)
        self._slots_left = self._turn = 0

    def features(self, observation: SlicingObservation, blocks: int) -> Inputs:
        """A row for each slice when its priority is due to be chosen, and otherwise none."""
        if self._slots_left:
            return Inputs([], [])
        cell, count = Summary(observation, self._scheduler.weights), len(self._actions)
        return Inputs([self._row(observation, cell, index) for index in range(count)], None, [cell.losing] * count)

    def allocate(self, observation: SlicingObservation, inputs: Inputs, actions: Any, blocks: int) -> Proposal[Blocks]:
        if len(inputs.rows):
            self._earlier = self._actions
            self._actions = [int(action) for action in actions] if actions else self._as_rule
            self._slots_left = self._hold_slots
        self._slots_left -= 1
        scheduler = self._scheduler
        claims = scheduler.claims(observation)
        for claim, action in zip(claims, self._actions if observation.credible else self._as_rule):
            claim.worth *= self._factors[action]
            claim.waiting_worth *= self._factors[action]
        needed = divide(claims, scheduler.least(observation, blocks), blocks, observation.slot)
        return Proposal(scheduler.spread(observation, needed, blocks), (self._actions, self._earlier), needed)

    def transitions(self, steps: Steps) -> list[Transition]:
        """One row, for each slice in turn, if its priority held for the whole step."""
        self._turn += 1
        weights, before, after = self._scheduler.weights, steps[0].before, steps[-1].before
        unit, slots, cell = self._turn % len(weights), steps[:-1], Summary(before, weights)
        action = _action(steps[0], unit)
        steady = action == steps[0].memo[1][unit] or steps[0].source is not Source.POLICY
        thinned = steady and cell.losing and self._actions is not self._as_rule
        if thinned and self._turn // len(weights) % self._sample_every:
            return []
        if action < 0 or any(_action(step, unit) != action for step in slots):
            return []
        harms = [0.0] * len(weights)
        for step in slots:
            for index, state in enumerate(step.after.slices):
                if state.lost or state.late:
                    harms[index] += weights[index] * (state.lost + state.late) * state.efficiency / len(slots)
        own, harms[unit] = harms[unit], 0.0
        # The other slices are summed up as the one that lost most, so that a row's size does not depend on them.
        other = harms.index(max(harms)) if any(harms) else (unit + 1) % len(weights)
        others = sum(harms, 0.0)
        usual = cell.usual_loss + (own + others) / GREATEST_COST
        outcomes = [self._outcome(slots, unit, own, usual), self._outcome(slots, other, others, usual)]
        features, next_features = self._row(before, cell, unit), self._row(after, Summary(after, weights), unit)
        return [Transition(unit, features, [float(action)], outcomes, next_features, (), (unit, other))]

    def _row(self, observation: SlicingObservation, cell: "Summary", index: int) -> list[float]:
        state, weight = observation.slices[index], self._scheduler.weights[index]
        return [
            state.pressure,
            cell.second_pressure if index == cell.most_pressed else cell.pressure,
            math.asinh(state.backlog / (state.mean + 1.0)) / 4.0,
            1.0 if state.need_scale else 0.0,
            math.log(weight * state.efficiency * len(observation.slices) / cell.worth) / 2.0,
            min(state.mean / self._blocks, 2.0),
            math.asinh((state.recent - state.mean) / (state.deviation + 0.5)),
            math.asinh(5.0 * (cell.recent_blocks / self._blocks - 1.0)),
            weight * state.usual_loss / cell.usual_loss,
            math.log(cell.usual_loss / (observation.qos_offered + 1e-3)) / 4.0 + 1.5,
        ]

    def _outcome(self, slots: Steps, index: int, harm: float, usual: float) -> list[float]:
        """Means a slot. A loss costs its share of the cell's usual one, so that rewards are near -1 in any cell."""
        granted = used = 0.0
        count = float(len(slots))
        for step in slots:
            state = step.after.slices[index]
            granted += float(state.applied) / count
            used += min(state.served, float(state.applied)) / count
        weight = self._scheduler.weights[index]
        worth = weight * state.efficiency
        return [
            weight,
            granted,
            used,
            0.0,
            harm / worth,
            state.backlog,
            state.pressure,
            worth / usual,
            0.0,
            0.0,
        ]


class Summary:
    """What each slice's row says of the whole cell."""

    def __init__(self, observation: SlicingObservation, weights: list[float]) -> None:
        self.usual_loss = NEGLIGIBLE_LOSS * (observation.qos_offered + 1e-3)
        self.worth = self.recent_blocks = self.pressure = self.second_pressure = 0.0
        self.most_pressed = 0
        for index, state in enumerate(observation.slices):
            self.usual_loss += weights[index] * state.usual_loss
            self.worth += weights[index] * state.efficiency
            self.recent_blocks += 0.0 if state.outage else state.recent
            self.second_pressure = max(self.second_pressure, min(state.pressure, self.pressure))
            if state.pressure > self.pressure:
                self.pressure, self.most_pressed = state.pressure, index
        self.losing = self.usual_loss > 2.0 * NEGLIGIBLE_LOSS * (observation.qos_offered + 1e-3)


def _action(step: Step[SlicingObservation, Blocks], unit: int) -> int:
    """The priority in force, or -1 for none. In shadow, or after a fallback, it is the rule's.

    A scheduler that lends idle blocks applies other numbers than were decided. That is part of the world.
    """
    if step.source is Source.POLICY:
        return int(step.memo[0][unit]) if step.memo else -1
    return -1 if step.source is Source.LEARNING_SLOT else RULE_ACTION
