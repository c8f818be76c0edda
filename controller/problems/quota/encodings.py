"""Features and actions of a quota cell: bids that correct the rule, or the minimums themselves."""

import math
from collections.abc import Sequence
from typing import Any, Final

from slotwise.controller.core.encoding import Space, Transition
from slotwise.controller.core.messages import Inputs, Proposal, Step
from slotwise.controller.problems.quota.need import LEAST_SHARE
from slotwise.controller.problems.quota.observation import QuotaObservation, SlaState
from slotwise.controller.problems.quota.problem import QuotaProblem
from slotwise.controller.problems.quota.rule import RISK
from slotwise.controller.problems.quota.spec import QuotaAllocation
from slotwise.controller.problems.quota.traffic import ewma_rate

FEATURES: Final = 14
# An action of 1 multiplies a slice's weights by e to this power.
REACH: Final = 3.0
LEVELS: Final[tuple[float, ...]] = (-1.0, -0.5, -0.2, 0.0, 0.2, 0.5, 1.0)
# A bid follows the actions with this time constant. Two SLAs that took turns at being given up would both be missed.
BID_SECONDS: Final = 5.0
# For counterfactual training: the logarithm of the quota over the need, as applied and at the rule's own bid.
HINDSIGHT: Sequence[str] = ("applied_log_margin", "rule_log_margin", "steepness")
# An SLA that misses under a lowered bid gets at least the rule's for this many trials, and twice as many next time.
FIRST_HOLD_TRIALS: Final = 8
LONGEST_HOLD_TRIALS: Final = 512
# Exploring needs every SLA to be this safe, and to have had no unforeseen miss of late.
ROOM_RISK: Final = 2 * RISK
ROOM_SURPRISE: Final = 0.02


def binding(observation: QuotaObservation) -> dict[int, int]:
    """For each slice that has SLAs, the place in the observation of the one that needs most."""
    places: dict[int, int] = {}
    for place, sla in enumerate(observation.slas):
        index = sla.claim.index
        if index not in places or sla.claim.need > observation.slas[places[index]].claim.need:
            places[index] = place
    return places


def row(observation: QuotaObservation, sla: SlaState) -> list[float]:
    claim, division = sla.claim, observation.division
    need, share = claim.need, division.shares[claim.index]
    return [
        math.log(min(need, 4.0) + 0.01) / 2 + 1,
        min(sla.load_share / need, 3.0),
        min(sla.used_share / need, 3.0),
        min(max(math.log(max(share, LEAST_SHARE) / need), -2.0), 2.0),
        float(claim in division.kept),
        float(claim.queues),
        float(sla.claim.idle),
        math.log(sla.weight) / 4,
        sla.log_headroom,
        float(sla.latest.missed),
        4 * sla.surprise,
        min(math.log1p(sla.waiting), 4.0),
        1 / (1 + sla.ues),
        max(division.log_price - math.log(sla.weight), -12.0) / 6,
    ]


def outcome(observation: QuotaObservation, sla: SlaState) -> list[float]:
    claim = sla.claim
    return [sla.weight, float(sla.latest.missed), observation.applied.min_share[claim.index], min(claim.need, 10.0)]


class Bids:
    """A slice's action, from -1 to 1, scales its SLAs' weights, and the rule divides the cell. 0 is the rule's own."""

    def __init__(self, problem: QuotaProblem, discrete: bool = False) -> None:
        horizon = max([need.trial_slots for need in problem.needs], default=1) - 1
        actions = len(LEVELS) if discrete else 1
        self.space = Space(FEATURES, actions, discrete, horizon_slots=horizon, hindsight=len(HINDSIGHT))
        self._problem = problem
        count = len(problem.spec.slices)
        self._log_bids, self._bid_rate = [0.0] * count, ewma_rate(problem.spec.slot_seconds, BID_SECONDS)
        # By slice: whether its bid was lowered in this trial, the trials that it is still held for, and the next hold.
        self._lowered = [False] * count
        self._held = [0] * count
        self._hold = [FIRST_HOLD_TRIALS] * count
        self._seen: QuotaObservation | None = None

    def features(self, observation: QuotaObservation, blocks: int) -> Inputs:
        places, shares = binding(observation), observation.division.shares
        room = all(
            sla.claim.idle
            or (sla.claim.miss_chance(shares[sla.claim.index]) < ROOM_RISK and sla.surprise < ROOM_SURPRISE)
            for sla in observation.slas
        )
        rows = [row(observation, observation.slas[place]) for place in places.values()]
        return Inputs(rows, list(places), [room] * len(rows))

    def allocate(
        self, observation: QuotaObservation, inputs: Inputs, actions: Any, blocks: int
    ) -> Proposal[QuotaAllocation]:
        self._watch(observation)
        log_bids = self._log_bids = self._log_bids[:]
        for index, action in zip(inputs.units or [], actions or []):
            bid = LEVELS[action] if self.space.discrete else float(action[0])
            moved = log_bids[index] + (REACH * bid - log_bids[index]) * self._bid_rate
            log_bids[index] = 0.0 if (self._held[index] and moved < 0.0) or (not bid and abs(moved) < 0.01) else moved
            self._lowered[index] = self._lowered[index] or log_bids[index] < 0.0
        allocation, division = self._problem.allocate(observation, log_bids, blocks)
        return Proposal(allocation, (inputs.rows, log_bids, division.log_price))

    def transitions(self, steps: Sequence[Step[QuotaObservation, QuotaAllocation]]) -> list[Transition]:
        """A row for each trial that began with the first step. Any quota that was applied is evidence."""
        first, transitions = steps[0], []
        rows, log_bids, log_price = first.memo
        for features, (index, place) in zip(rows, binding(first.before).items()):
            sla = first.before.slas[place]
            after = steps[sla.trial_slots - 1].after
            ended, claim = after.slas[place].ended, sla.claim
            if ended is not None and ended.active:
                bid = log_bids[index] / REACH
                action = float(_nearest_level(bid)) if self.space.discrete else bid
                # Whether an SLA that the rule gives up is admitted turns on its bid at its very need.
                kept = claim in first.before.division.kept
                share = max(min(claim.share_at(log_price), 1.0) * kept, claim.need)
                hindsight = [ended.log_margin, math.log(share / claim.need), claim.steepness]
                result, following = outcome(after, after.slas[place]), row(after, after.slas[place])
                transitions.append(Transition(index, features, [action], [result], following, hindsight))
        return transitions

    def _watch(self, observation: QuotaObservation) -> None:
        """The safety monitor of each slice, which goes by its SLAs as measured."""
        if observation is self._seen:
            return
        self._seen = observation
        ended: dict[int, bool] = {}
        for sla in observation.slas:
            if sla.ended is not None:
                ended[sla.claim.index] = ended.get(sla.claim.index, False) or sla.ended.missed
        for index, missed in ended.items():
            if missed and self._lowered[index]:
                self._held[index] = self._hold[index]
                self._hold[index] = min(2 * self._hold[index], LONGEST_HOLD_TRIALS)
            elif self._held[index]:
                self._held[index] -= 1
            elif self._lowered[index]:
                self._hold[index] = max(self._hold[index] - 1, FIRST_HOLD_TRIALS)
            self._lowered[index] = False


class Levels(Bids):
    """A slice's action is the place of its bid in LEVELS."""

    def __init__(self, problem: QuotaProblem) -> None:
        super().__init__(problem, True)


class Shares:
    """A slice's action, from -1 to 1, asks for none to all of the cell as its minimum. Too much is scaled down."""

    def __init__(self, problem: QuotaProblem) -> None:
        self.space = Space(FEATURES, 1)
        self._problem = problem

    def features(self, observation: QuotaObservation, blocks: int) -> Inputs:
        places = binding(observation)
        return Inputs([row(observation, observation.slas[place]) for place in places.values()], list(places))

    def allocate(
        self, observation: QuotaObservation, inputs: Inputs, actions: Any, blocks: int
    ) -> Proposal[QuotaAllocation]:
        if actions is None:
            return self._problem.rule(observation, blocks)
        limits = self._problem.limits
        least = limits.floors[:]
        for index, action in zip(inputs.units or [], actions):
            least[index] = (float(action[0]) + 1) / 2
        asked = QuotaAllocation(least, limits.ceilings[:], limits.dedicated[:])
        return Proposal(limits.guard(asked, blocks / self._problem.capacity.blocks), (inputs.rows, actions))

    def transitions(self, steps: Sequence[Step[QuotaObservation, QuotaAllocation]]) -> list[Transition]:
        step = steps[0]
        (rows, actions), after = step.memo, step.after
        return [
            Transition(index, features, action, [outcome(after, after.slas[place])], row(after, after.slas[place]))
            for features, action, (index, place) in zip(rows, actions, binding(step.before).items())
            if step.followed
        ]


def _nearest_level(bid: float) -> int:
    distances = [abs(level - bid) for level in LEVELS]
    return distances.index(min(distances))
