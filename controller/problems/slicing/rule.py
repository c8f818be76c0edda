"""The plain rule: a work-conserving scheduler that gives each block to the slice that it is worth most to.

Each slice makes a claim, and one price for a block is found at which the claims fit. A slice whose need is uncertain
takes blocks while its chance of a loss, times its worth, is above the price: so headroom shrinks as load rises.
"""

import math
from typing import Any, Final

from slotwise.controller.core.lists import count, total
from slotwise.controller.problems.slicing.link import Requirement
from slotwise.controller.problems.slicing.observation import SliceState, SlicingObservation
from slotwise.controller.problems.slicing.settings import SlicingSettings
from slotwise.controller.problems.slicing.spec import SlicingSpec

# Headroom stops at a chance of loss of one in this many. What is left beyond it may pay for learning.
GREATEST_ODDS: Final = 2000.0
# The price is found to within a percent, in this many halvings of this range below the greatest worth.
HALVINGS: Final = 11
PRICE_RANGE: Final = 1e-9
# A queue that holds this many slots of the whole link is never near a loss, so it is scheduled by fairness instead,
# once it has waited about this long.
ROOMY_SLOTS: Final = 256.0
FAIR_WAIT_SLOTS: Final = 32.0
# Multiples of the golden ratio, modulo 1, are spread evenly: so slices take turns at rounding up.
GOLDEN: Final = 0.6180339887


class Claim:
    """What a slice asks for: its need, which is uncertain by `scale`, and at a lower worth what is waiting."""

    def __init__(self, need: float, scale: float, worth: float, waiting: float, waiting_worth: float) -> None:
        self.need = need
        self.scale = scale
        self.worth = worth
        self.waiting = waiting
        self.waiting_worth = waiting_worth
        self.floor = 0.0

    def blocks_at(self, price: float) -> int:
        blocks = self.floor
        if price < self.worth:
            need = self.need
            if self.scale:
                need += self.scale * math.log(self.worth / max(price, self.worth / GREATEST_ODDS) - 1.0 + 1e-12)
            blocks = max(blocks, need - 0.05)
        if price < self.waiting_worth:
            blocks = max(blocks, self.waiting - 1e-6)
        return math.ceil(min(blocks, 1e9))


class Scheduler:
    def __init__(self, spec: SlicingSpec, terms: list[Requirement], settings: SlicingSettings) -> None:
        self.floors: list[int] = [part.min_blocks for part in spec.slices]
        self.weights: list[float] = [float(part.weight) for part in spec.slices]
        self._least_weight = min(self.weights)
        self._blocks_per_weight: float = spec.blocks / sum(self.weights, 0.0)
        self._roomy = [part.grace is None and part.limit >= ROOMY_SLOTS * spec.blocks for part in terms]
        self._timed = [part.grace is not None for part in terms]
        self._pressure_power: float = settings.pressure_power
        self._late_worth: float = settings.late_worth
        delay = spec.control_delay_slots
        # Leftover blocks are a hedge against surprise, which is worth most where there is least time to react.
        self._hedges = [
            math.sqrt(weight) * (1e-4 if part.grace is None else math.pow(1 + max(part.grace - delay, 0), -2))
            for weight, part in zip(self.weights, terms)
        ]

    def claims(self, observation: SlicingObservation) -> list[Claim]:
        slices, weights = observation.slices, self.weights
        fair = 0.0
        for index, state in enumerate(slices):
            if self._roomy[index]:
                fair = max(fair, self._fair_worth(state, weights[index]))
        claims = []
        for index, state in enumerate(slices):
            worth = weights[index] * state.efficiency
            waiting_worth = 0.999 * worth * math.pow(state.pressure, self._pressure_power) + 1e-300
            if self._roomy[index]:
                waiting_worth = max(waiting_worth, self._fair_worth(state, weights[index]))
            elif self._timed[index]:
                # Packets with a deadline go before those that lose nothing by waiting.
                waiting_worth += 1.1 * fair
            if state.late:
                worth *= self._late_worth
            claims.append(Claim(state.need, state.need_scale, worth, state.waiting, waiting_worth))
        return claims

    def _fair_worth(self, state: SliceState, weight: float) -> float:
        """Highest for the slice that has had least of its weight's share, and below any slice's loss."""
        wait = state.waiting * weight / (self._least_weight * FAIR_WAIT_SLOTS * (state.usage + 1e-3))
        had = state.usage / (weight * self._blocks_per_weight)
        return 0.5 * self._least_weight * math.pow(min(wait, 1.0), self._pressure_power) / (1.0 + had)

    def least(self, observation: SlicingObservation, blocks: int) -> list[int]:
        """Each slice's floor, raised to what it is owed for as long as the blocks last."""
        least = self.floors
        for index, state in enumerate(observation.slices):
            if state.owed > least[index]:
                if least is self.floors:
                    least, blocks = least[:], blocks - count(least)
                more = min(state.owed - least[index], blocks)
                least[index] += more
                blocks -= more
        return least

    def spread(self, observation: SlicingObservation, needed: list[int], blocks: int) -> list[int]:
        """Hand out what is left: mostly as a hedge for tight deadlines, otherwise where arrivals are expected."""
        left = blocks - count(needed)
        if not left:
            return needed
        shares = [
            1e-30 if state.outage else hedge * ((state.deviation + state.forecast) * state.efficiency + 1e-3)
            for hedge, state in zip(self._hedges, observation.slices)
        ]
        return [need + more for need, more in zip(needed, apportion(left, shares, _turn(observation.slot)))]


def divide(claims: list[Claim], floors: list[int], blocks: int, slot: int) -> list[int]:
    """What the claims get at the lowest price at which they fit."""
    high, asked = 0.0, 0
    for claim, floor in zip(claims, floors):
        claim.floor = float(floor)
        high = max(high, max(claim.worth, claim.waiting_worth))
        asked += claim.blocks_at(0.0)
    if asked <= blocks:
        return [claim.blocks_at(0.0) for claim in claims]
    low, lowest = 0.0, high * PRICE_RANGE
    for _ in range(HALVINGS):
        price, asked = math.sqrt(high * max(low, lowest)), 0
        for claim in claims:
            asked += claim.blocks_at(price)
        if asked == blocks:
            return [claim.blocks_at(price) for claim in claims]
        low, high = (price, high) if asked > blocks else (low, price)
    # The claims between the two prices are tied.
    sure = [claim.blocks_at(high) for claim in claims]
    tied = [float(claim.blocks_at(low) - given) for claim, given in zip(claims, sure)]
    return [given + more for given, more in zip(sure, apportion(blocks - count(sure), tied, _turn(slot)))]


def _turn(slot: int) -> float:
    return 0.001 + 0.998 * ((slot & 0xFFFF) * GOLDEN % 1.0)


def apportion(blocks: int, shares: list[Any], rounding: float = 0.5) -> list[int]:
    """Divide whole blocks in proportion to shares, of which at least one is above 0."""
    amounts: list[float] = shares
    scale = blocks / total(amounts)
    parts: list[int] = []
    given, running = 0, 0.0
    for share in amounts:
        running += share
        upto = int(running * scale + rounding)
        parts.append(upto - given)
        given = upto
    return parts
