"""The rule: the minimums that keep the greatest weight of SLAs, going by each one's chance of a miss."""

import math
from typing import Final

from slotwise.controller.core.lists import total
from slotwise.controller.problems.quota.limits import fit
from slotwise.controller.problems.quota.need import LEAST_SHARE, Need, miss_chance

# An SLA is safe at this chance of a miss. A slice that is owed a rate gets no more, since best effort pays for it.
RISK: Final = 0.005
# An SLA that is being kept counts for this much more, so that two do not take turns at being given up.
LOYALTY: Final = 1.2
# The logarithm of the price of quota, in weight for the whole cell, is one of so many steps up from the least.
LEAST_LOG_PRICE: Final = -200.0
PRICE_STEPS: Final = 262_144
PRICE_STEP: Final = 400 / 262_144
# How many more SLAs are tried for giving up, beyond those whose needs do not fit.
TRIES: Final = 2
# An SLA that is given up comes before what the kept ones have beyond this chance of a miss.
SPARING_RISK: Final = 0.02
# A slice whose load is over this share of the cell would use whatever it was given.
HEAVY: Final = 0.5


class Claim:
    """One SLA's claim on its slice's min_share. A policy's `log_bid` scales what a miss is taken to cost."""

    def __init__(self, index: int, need: float, steepness: float, worth: float, queues: bool) -> None:
        self.index, self.need, self.steepness, self.worth = index, need, steepness, worth
        self.queues = queues
        self.heavy = self.idle = False
        # It is given up rather than given less than this.
        self.least = need
        self.safe = need * math.pow(RISK, -1 / steepness)
        self.rank = worth
        self._log_gain = math.log(worth * steepness / need)

    def bidding(self, log_bid: float) -> "Claim":
        bid = math.exp(log_bid)
        claim = Claim(self.index, self.need, self.steepness, self.worth * bid, self.queues)
        claim.heavy, claim.idle, claim.least = self.heavy, self.idle, self.least
        claim.safe *= math.exp(log_bid / (self.steepness + 1))
        claim.rank = self.rank * bid
        return claim

    def share_at(self, log_price: float) -> float:
        """Where one more unit of quota lowers the weighted chance of a miss by just the price."""
        share = max(self.need * math.exp((self._log_gain - log_price) / (self.steepness + 1)), self.least)
        return share if self.queues else min(share, self.safe)

    def miss_chance(self, share: float) -> float:
        return miss_chance(math.log(max(share, LEAST_SHARE) / self.least), self.steepness)


def claim_of(need: Need, kept: bool) -> Claim:
    claim = Claim(need.index, need.share, need.steepness, need.worth, need.queues)
    claim.heavy, claim.idle = need.traffic.load > HEAVY * need.traffic.capacity, need.worth < need.window.weight
    claim.least = need.least
    claim.rank *= LOYALTY if kept else 1.0
    return claim


class Division:
    """Minimums by slice, the claims that they are meant to keep, and what quota is worth at the margin."""

    def __init__(self, shares: list[float], kept: set[Claim], log_price: float) -> None:
        self.shares, self.kept, self.log_price = shares, kept, log_price
        # The weight that is expected to be missed, and the part of it that is of kept SLAs.
        self.loss = self.at_risk = 0.0


class SliceClaims:
    """A slice asks for the most that any of its kept SLAs does."""

    def __init__(self, floor: float, ceiling: float) -> None:
        self._floor, self._ceiling = floor, ceiling
        self.kept: list[Claim] = []
        # At the latest price: what it asks for, and how fast that falls with the logarithm of the price.
        self.share = self.slope = 0.0

    def ask(self, log_price: float) -> None:
        self.share, self.slope = self._floor, 0.0
        for claim in self.kept:
            share = min(claim.share_at(log_price), self._ceiling)
            if share > self.share:
                is_free = claim.least < share < self._ceiling and share != claim.safe
                self.share, self.slope = share, share / (claim.steepness + 1) if is_free else 0.0


class Divider:
    def __init__(self, floors: list[float], ceilings: list[float]) -> None:
        self._floors, self._ceilings = floors, ceilings
        self._slices = [SliceClaims(floor, ceiling) for floor, ceiling in zip(floors, ceilings)]
        self._step = PRICE_STEPS // 2

    def divide(self, claims: list[Claim], room: float) -> Division:
        """Whole SLAs are admitted by weight for each block, or by weight alone, whichever keeps more."""
        admitted = self._admit(claims, room)
        if len(admitted) < len(claims):
            admitted = self._admit(sorted(claims, key=_cost), room)
        best = self._fill(claims, admitted, room)
        if len(admitted) < len(claims):
            heaviest = self._admit(sorted(claims, key=_lightness), room)
            if set(heaviest) != best.kept and (other := self._fill(claims, heaviest, room)).loss < best.loss:
                best = other
        for _ in range(TRIES):
            # Giving up an SLA can save at most what the others are expected to lose.
            cheap = [claim for claim in claims if claim in best.kept and claim.rank < best.at_risk]
            if not cheap:
                break
            dearest = max(cheap, key=_cost)
            other = self._fill(claims, [claim for claim in claims if claim in best.kept and claim is not dearest], room)
            if other.loss >= best.loss:
                break
            best = other
        if len(best.kept) < len(claims):
            self._give_rest(best, claims, room)
        return best

    def _admit(self, claims: list[Claim], room: float) -> list[Claim]:
        shares, admitted = self._floors[:], []
        room -= total(shares)
        for claim in claims:
            more = max(claim.least - shares[claim.index], 0.0)
            if claim.least <= self._ceilings[claim.index] and (more <= room or not more):
                shares[claim.index] += more
                room -= more
                admitted.append(claim)
        return admitted

    def _fill(self, claims: list[Claim], kept: list[Claim], room: float) -> Division:
        """The lowest price at which what the kept SLAs ask for fits."""
        slices = self._slices
        for each in slices:
            each.kept.clear()
        for claim in kept:
            slices[claim.index].kept.append(claim)
        log_price = LEAST_LOG_PRICE + self._lowest_step(room) * PRICE_STEP
        for each in slices:
            each.ask(log_price)
        division = Division([each.share for each in slices], set(kept), log_price)
        for claim in claims:
            loss = claim.rank * claim.miss_chance(division.shares[claim.index])
            division.loss += loss
            division.at_risk += loss if claim in division.kept else 0.0
        return division

    def _lowest_step(self, room: float) -> int:
        """Newton's method from the last answer, and bisection where that would leave the bracket."""
        low, high, step = 0, PRICE_STEPS, min(self._step, PRICE_STEPS - 1)
        while high - low > 1:
            asked = slope = 0.0
            for each in self._slices:
                each.ask(LEAST_LOG_PRICE + step * PRICE_STEP)
                asked += each.share
                slope += each.slope
            low, high = (step, high) if asked > room else (low, step)
            guess = step + (asked - room) / (slope * PRICE_STEP) if slope else -1.0
            step = min(max(int(guess), low + 1), high - 1) if low <= guess <= high else (low + high) // 2
        self._step = high
        return high

    def _give_rest(self, division: Division, claims: list[Claim], room: float) -> None:
        """What the kept SLAs can spare still shortens the queues of those given up. A heavy one gets half of it."""
        shares, firm = division.shares, self._floors[:]
        for claim in claims:
            if claim in division.kept and not claim.idle:
                enough = claim.least * math.pow(SPARING_RISK, -1 / claim.steepness) if claim.queues else 1.0
                firm[claim.index] = max(firm[claim.index], min(shares[claim.index], enough))
        rest = max(room - total(firm), 0.0)
        waiting = [claim for claim in claims if claim.queues and claim not in division.kept and not claim.idle]
        for claim in sorted(waiting, key=_lightness):
            index = claim.index
            more = min(rest * (HEAVY if claim.heavy else 1.0), self._ceilings[index] - firm[index])
            firm[index] += more
            shares[index] = max(shares[index], firm[index])
            rest = 0.0 if claim.heavy else rest - more
        division.shares = fit(shares, firm, room)


def _cost(claim: Claim) -> float:
    return claim.least / claim.rank


def _lightness(claim: Claim) -> float:
    return -claim.rank
