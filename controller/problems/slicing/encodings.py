"""Features and actions for a slicing cell: the first paper's, and shares for any number of slices."""

import math
from collections.abc import Sequence
from typing import Any, Final

from slotwise.controller.core.encoding import Space, Transition
from slotwise.controller.core.messages import Inputs, Proposal, Step
from slotwise.controller.errors import InputError
from slotwise.controller.problems.slicing.observation import SlicingObservation
from slotwise.controller.problems.slicing.outcome import outcome
from slotwise.controller.problems.slicing.problem import Blocks, Slicing
from slotwise.controller.problems.slicing.rule import apportion

# Stands in for the queue limit or the deadline where a slice has none.
LONGEST: Final = 1500


class Move:
    """Section III-B of "The Cost of Learning": a block goes to the first of two slices (0), stays (1), or goes to
    the second (2). Each of the 13 features is from 0 to 1.
    """

    def __init__(self, problem: Slicing) -> None:
        spec = problem.spec
        if len(spec.slices) != 2:
            raise InputError(f"the paper's action works with two slices, and this cell has {len(spec.slices)}; use dqn")
        self.space = Space(13, 3, discrete=True, per_unit=False, low=0.0, high=1.0)
        self._blocks = float(spec.blocks)
        self._floors, self._weights = problem.scheduler.floors, problem.scheduler.weights
        self._scales = [
            (
                1 / math.log1p(part.queue_limit_bytes / spec.block_bytes if part.queue_limit_bytes else LONGEST),
                1 / (part.deadline_slots or LONGEST / 5),
            )
            for part in spec.slices
        ]
        # The first slice's blocks in the last slot that the policy decided.
        self._first = -1

    def features(self, observation: SlicingObservation, blocks: int) -> Inputs:
        if self._first < 0:
            self._first = observation.slices[0].applied
        return Inputs([self._state(observation, self._first, blocks)])

    def allocate(self, observation: SlicingObservation, inputs: Inputs, actions: Any, blocks: int) -> Proposal[Blocks]:
        """Eq. 11."""
        first, action = self._first, int(actions[0]) if actions else 1
        self._first = moved = min(max(first + 1 - action, self._floors[0]), blocks - self._floors[1])
        return Proposal([moved, blocks - moved], (inputs.rows[0], action, first, moved, blocks))

    def transitions(self, steps: Sequence[Step[SlicingObservation, Blocks]]) -> list[Transition]:
        step = steps[0]
        state, action, first, moved, blocks = step.memo
        applied = [part.applied for part in step.after.slices]
        # Blocks that the plane took out of the split are part of the world. Any other change is another action.
        if applied != step.decision.allocation or not step.followed:
            moved = applied[0]
            action = first + 1 - moved
            if action not in (0, 1, 2) or sum(applied) + step.decision.learning_blocks < blocks:
                return []
        least = min(self._weights)
        outcomes = [
            outcome(part, weight, loss_cost=0.0, idle_cost=least, use_value=weight - least)
            for part, weight in zip(step.after.slices, self._weights)
        ]
        return [Transition(None, state, [float(action)], outcomes, self._state(step.after, moved, blocks))]

    def _state(self, observation: SlicingObservation, first: int, blocks: int) -> list[float]:
        """Queues are on a log scale, since a few packets matter most near empty."""
        state: list[float] = []
        for index, part in enumerate(observation.slices):
            per_queue, per_slot = self._scales[index]
            state += [
                min(math.log1p(part.backlog) * per_queue, 1.0),
                min(part.least_latency_slots * per_slot, 1.0),
                min(part.greatest_latency_slots * per_slot, 1.0),
                min(part.latency_slots * per_slot, 1.0),
                min(part.lost / self._blocks, 1.0),
                (blocks - first if index else first) / self._blocks,
            ]
        state.append(min(max(observation.slices[1].urgent, 0.0) / self._blocks, 1.0))
        return state


class Shares:
    """Each slice has seven features, and a claim from -1 to 1. Blocks beyond the floors go in proportion."""

    def __init__(self, problem: Slicing) -> None:
        self.space = Space(7, 1)
        self._problem = problem

    def features(self, observation: SlicingObservation, blocks: int) -> Inputs:
        whole = self._problem.blocks
        amounts = [
            [part.backlog, part.arrivals, part.mean, part.lost, float(part.newest), part.urgent, part.pressure * whole]
            for part in observation.slices
        ]
        return Inputs([[math.asinh(amount / whole) for amount in row] for row in amounts])

    def allocate(self, observation: SlicingObservation, inputs: Inputs, actions: Any, blocks: int) -> Proposal[Blocks]:
        if actions is None:
            return self._problem.rule(observation, blocks)
        floors = self._problem.scheduler.floors
        extra = apportion(blocks - sum(floors), [float(claim) + 1 + 1e-6 for (claim,) in actions])
        return Proposal([floor + more for floor, more in zip(floors, extra)], (inputs.rows, actions))

    def transitions(self, steps: Sequence[Step[SlicingObservation, Blocks]]) -> list[Transition]:
        step, weights = steps[0], self._problem.scheduler.weights
        (rows, actions), after = step.memo, self.features(step.after, 0).rows
        return [
            Transition(unit, rows[unit], actions[unit], [outcome(part, weight, weight, min(weights))], after[unit])
            for unit, (part, weight) in enumerate(zip(step.after.slices, weights))
            if step.followed
        ]
