"""The policy `dqn`: the rule, with a Q-network choosing each slice's headroom over what the rule finds urgent.

One small network serves every slice, so any number of slices and blocks fit it. It predicts what each level of
headroom will cost: the QoS that the slice would lose, plus a price for the blocks that it would leave idle.
With no weights yet, the policy is the rule. docs/slicing.md gives the reasons.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Final

from mypy_extensions import mypyc_attr

from slotwise.backends.algorithms.network import Network
from slotwise.controller.core.messages import Arrays, Proposal, Step
from slotwise.controller.core.plugins import Context, Trainer
from slotwise.controller.core.samples import Layout
from slotwise.controller.problems.slicing.observation import SliceState, SlicingObservation
from slotwise.controller.problems.slicing.outcome import COLUMNS, outcome
from slotwise.controller.problems.slicing.problem import Blocks, Slicing
from slotwise.controller.problems.slicing.rule import divide

Steps = Sequence[Step[SlicingObservation, Blocks]]

# Headroom, in strides. A stride is one block, or more for a slice whose traffic varies by many.
LEVELS: Sequence[int] = (-5, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 8, 11, 16)
MOST_HEADROOM: Final = float(LEVELS[-1])
STRIDE_DEVIATIONS: Final = 0.4
SIZES = (12, 32, 32, len(LEVELS))
# What the trainer needs to work out every level's outcome. All are in blocks.
HINDSIGHT = ("needed", "queued", "base", "stride")

# The price of an idle block, as a share of the slice's weight, stays within these bounds.
LEAST_PRICE: Final = 1e-3
GREATEST_PRICE: Final = 2.0
# How fast the price follows contention among urgent claims, per slot.
PRICE_PACE: Final = 0.01
# A backlog costs nothing while the link keeps clearing it, so its price falls with the share of busy slots.
BUSY_PACE: Final = 1 / 256
BUSY_POWER: Final = 6.0
# The network is not used until it has had this many updates.
FIRST_UPDATES: Final = 400


@mypyc_attr(allow_interpreted_subclasses=True)
class Dqn:
    layout: ClassVar[Layout] = Layout(
        observation=SIZES[0], action=0, units=1, outcome=len(COLUMNS), follow_up=len(HINDSIGHT)
    )

    def __init__(self, context: Context[Slicing]) -> None:
        spec = context.problem.spec
        self._seed = context.seed
        self._scheduler = context.problem.scheduler
        self._least_price = LEAST_PRICE * min(self._scheduler.weights)
        self._greatest_price = GREATEST_PRICE * max(self._scheduler.weights)
        self._contention_price = self._least_price
        # The share of recent slots with no block left over.
        self._busy = 1.0
        self._network: Network | None = None
        delay = spec.control_delay_slots
        # A decision answers for the slots until one that knows its result can apply.
        self.horizon_slots = min(delay + 1, 4)
        # For each slice: how short its deadline is, and how soon its packets fall due after the controller sees them.
        self._tightness = [
            (0.0, 0.0) if grace is None else (2 / (1 + grace), 1 / (1 + max(grace - delay, 0)))
            for grace in [part.grace_slots for part in spec.slices]
        ]

    @property
    def is_rule(self) -> bool:
        return self._network is None

    def act(self, observation: SlicingObservation, blocks: int, explore: bool) -> Proposal[Blocks]:
        slices, scheduler = observation.slices, self._scheduler
        claims, at_risk = scheduler.claims(observation), []
        for index, state in enumerate(slices):
            if _at_risk(state):
                at_risk.append(index)
        contention_price, busy = self._contention_price, self._busy
        if at_risk and self._network and not observation.stale:
            prices = self._prices(slices, contention_price, busy)
            costs = self._network([self.features(index, slices[index], prices[index]) for index in at_risk])
            claimed = 0
            for index, level in zip(at_risk, costs.argmin(1).tolist()):
                claim = round(slices[index].urgent) + round(LEVELS[level] * _stride(slices[index]))
                claims[index].need, claims[index].scale = float(claim), 0.0
                if claim > 0:
                    claimed += claim
            if claimed > blocks and contention_price < self._greatest_price:
                self._contention_price *= 1.0 + PRICE_PACE
            elif contention_price > self._least_price:
                self._contention_price *= 1.0 - PRICE_PACE
        needed = divide(claims, scheduler.least(observation, blocks), blocks, observation.slot)
        self._busy += ((sum(needed) == blocks) - self._busy) * BUSY_PACE
        allocation = scheduler.spread(observation, needed, blocks)
        return Proposal(allocation, None if observation.stale else (contention_price, busy), needed)

    def _prices(self, slices: list[SliceState], contention_price: float, busy: float) -> list[float]:
        """What a block is worth to each slice's neighbours, as a share of what it is worth to the slice."""
        weights = self._scheduler.weights
        first = second = contention_price
        neediest = None
        for weight, state in zip(weights, slices):
            worth = weight * state.efficiency * _need(state.pressure, busy) * 0.5
            if state.late:
                worth *= 4.0
            if worth > first:
                first, second, neediest = worth, first, state
            elif worth > second:
                second = worth
        return [
            min((second if state is neediest else first) / (weight * state.efficiency), GREATEST_PRICE)
            for weight, state in zip(weights, slices)
        ]

    def features(self, index: int, state: SliceState, price: float) -> list[float]:
        """Amounts are in deviations of the slice's arrivals, so that one network fits slices of any size."""
        per = 1.0 / (state.deviation + 0.5)
        mean, base, squash = state.mean, round(state.urgent), math.asinh
        shortness, closeness = self._tightness[index]
        return [
            squash((state.arrivals - mean) * per),
            squash((state.recent - mean) * per),
            squash(base * per),
            squash((state.forecast - base) * per),
            squash(state.waiting * per),
            squash(state.backlog * per),
            squash((state.newest - mean) * per),
            squash(mean * per),
            2.0 * per * _stride(state),
            shortness,
            closeness,
            price_feature(math.log(price + LEAST_PRICE)),
        ]

    def sample(self, steps: Steps) -> list[list[float]]:
        """A row for each slice that had a choice to make; in a quiet slot, one for the slice nearest to having one."""
        step, rows = steps[0], []
        slices = step.before.slices
        prices = self._prices(slices, step.memo[0], step.memo[1])
        at_risk = [index for index, state in enumerate(slices) if _at_risk(state)]
        for index in at_risk or [_most_pressed(slices)]:
            before, weight, price = slices[index], self._scheduler.weights[index], prices[index]
            needed, queued = hindsight([later.after.slices[index] for later in steps])
            result = outcome(step.after.slices[index], weight, loss_cost=weight, idle_cost=weight * price)
            rows.append(
                [*self.features(index, before, price), *result, needed, queued, round(before.urgent), _stride(before)]
            )
        return rows

    def load(self, weights: Arrays) -> None:
        network = Network(weights["q"], SIZES)
        self._network = network if weights["updates"][0] >= FIRST_UPDATES else None

    def trainer(self) -> Trainer:
        from slotwise.backends.policies.dqn_trainer import HeadroomTrainer

        return HeadroomTrainer(self._seed)


def price_feature(log_price: Any) -> Any:
    return log_price * 0.5 + 1.5


def hindsight(states: Sequence[SliceState]) -> tuple[float, float]:
    """For the first of these consecutive slots: the fewest blocks that lose nothing, and the most that carry anything.

    Arrivals don't depend on the allocation, so both follow from what was applied and what came of it. Each block
    fewer would have left one more packet waiting, which later idle blocks absorb; each block more would have
    saved one packet that was lost before the queue next ran empty.
    """
    first = states[0]
    queued = first.served + first.backlog + first.lost
    idle, slack, missed = 0.0, math.inf, 0.0
    for state in states:
        idle += max(state.applied - state.served, 0.0)
        if idle < 0.5:
            # A queue that has fallen behind stays late long after these slots, so its overdue packets count in full.
            missed += state.lost + max(state.late, -state.margin)
        slack = min(slack, idle + max(state.margin, 0.0))
    needed = first.applied + missed if missed else first.applied - slack
    return min(max(needed, 0.0), queued), queued


def _need(pressure: float, busy: float) -> float:
    """How much a queue needs a block, from 0 to 2."""
    return pressure * math.pow(busy, BUSY_POWER) + math.pow(pressure, 8.0)


def _most_pressed(slices: list[SliceState]) -> int:
    pressures = [state.pressure for state in slices]
    return pressures.index(max(pressures))


def _at_risk(state: SliceState) -> bool:
    """False where even the most headroom would ask for nothing, so that there is nothing to choose."""
    if state.outage:
        return False
    return state.urgent > -MOST_HEADROOM or state.urgent > -MOST_HEADROOM * STRIDE_DEVIATIONS * state.deviation


def _stride(state: SliceState) -> float:
    stride = state.deviation * STRIDE_DEVIATIONS
    return stride if stride > 1.0 else 1.0
