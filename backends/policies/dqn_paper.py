"""The policy `dqn-paper`: section III-B of "The Cost of Learning". It moves at most one block a slot (eq. 11)."""

import math
import random
from collections.abc import Sequence

from slotwise.backends.policies.network import Network
from slotwise.controller.core.messages import Arrays, Proposal, Source, Step
from slotwise.controller.core.plugins import Context, Trainer
from slotwise.controller.core.samples import Layout
from slotwise.controller.errors import InputError
from slotwise.controller.problems.slicing.observation import SlicingObservation
from slotwise.controller.problems.slicing.outcome import COLUMNS, outcome
from slotwise.controller.problems.slicing.problem import Blocks, Slicing

# Table II.
SIZES = (13, 64, 32, 3)
# Stands in for the queue limit or the deadline where a slice has none.
LONGEST = 1500


class PaperDqn:
    layout = Layout(observation=SIZES[0], action=1, units=2, outcome=len(COLUMNS), follow_up=SIZES[0])
    horizon_slots = 0
    guarded = False

    def __init__(self, context: Context[Slicing]) -> None:
        spec = context.problem.spec
        if len(spec.slices) != 2:
            raise InputError(f"policy dqn-paper works with two slices, and this cell has {len(spec.slices)}; use dqn")
        self._seed = context.seed
        self._random = random.Random(context.seed)
        self._blocks = spec.blocks
        self._floors = context.problem.scheduler.floors
        self._weights = context.problem.scheduler.weights
        self._scales = [
            (
                1 / math.log1p(part.queue_limit_bytes / spec.block_bytes if part.queue_limit_bytes else LONGEST),
                1 / (part.deadline_slots or LONGEST / 5),
            )
            for part in spec.slices
        ]
        self._network: Network | None = None
        self._epsilon = 1.0
        # The first slice's blocks at the last slot that the policy decided.
        self._first = spec.blocks // 2

    def act(self, observation: SlicingObservation, blocks: int, explore: bool) -> Proposal[Blocks]:
        first = self._first
        state = self.features(observation, first, blocks)
        if explore and self._random.random() < self._epsilon:
            action = self._random.randrange(3)
        else:
            action = 1 if self._network is None else int(self._network([state]).argmax())
        self._first = moved = min(max(first + 1 - action, self._floors[0]), blocks - self._floors[1])
        return Proposal([moved, blocks - moved], (state, action, first, moved, blocks))

    def features(self, observation: SlicingObservation, first: int, blocks: int) -> list[float]:
        """The 13 inputs, each from 0 to 1. Queues are on a log scale, since a few packets matter most near empty."""
        report = observation.report
        state: list[float] = []
        for index, share in enumerate((first, blocks - first)):
            part = observation.slices[index]
            per_queue, per_slot = self._scales[index]
            mean = part.latency_slots
            least = report.min_latency_slots[index] if report.min_latency_slots else mean
            greatest = report.max_latency_slots[index] if report.max_latency_slots else mean
            state += (
                math.log1p(part.backlog) * per_queue,
                least * per_slot,
                greatest * per_slot,
                mean * per_slot,
                part.lost / self._blocks,
                share / self._blocks,
            )
        state.append(max(observation.slices[1].urgent, 0) / self._blocks)
        return [value if value < 1 else 1.0 for value in state]

    def usefulness(self, steps: Sequence[Step[SlicingObservation, Blocks]]) -> float:
        return 1.0

    def sample(self, steps: Sequence[Step[SlicingObservation, Blocks]]) -> list[list[float]]:
        step = steps[0]
        state, action, first, moved, blocks = step.memo
        applied = [part.applied for part in step.after.slices]
        # Blocks that the plane took out of the split are part of the world. Any other change is another action.
        if applied != step.decision.allocation or step.decision.source != Source.POLICY:
            moved = applied[0]
            action = first + 1 - moved
            if action not in (0, 1, 2) or sum(applied) + step.decision.learning_blocks < blocks:
                return []
        row = [*state, action]
        least = min(self._weights)
        for part, weight in zip(step.after.slices, self._weights):
            row += outcome(part, weight, loss_cost=0.0, idle_cost=least, use_value=weight - least)
        return [row + self.features(step.after, moved, blocks)]

    def load(self, weights: Arrays) -> None:
        self._network, self._epsilon = Network(weights["q"], SIZES), float(weights["epsilon"][0])

    def trainer(self) -> Trainer:
        from slotwise.backends.policies.dqn_paper_trainer import DoubleDqn

        return DoubleDqn(SIZES, self._seed)
