"""What the controller expects of each service in the slot being decided, from its past demand."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from slotwise.controller.core.messages import Floats
from slotwise.controller.problems.edge.node import Shares

# How many slots each running mean remembers.
USUAL_SLOTS = 512
LEVEL_SLOTS = 2
ERROR_SLOTS = 32
TREND_SLOTS = 16
PEAK_SLOTS = 16
BURST_SLOTS = 6
RECENT_SLOTS = 64
RECORD_SLOTS = 64
CYCLE_MEMORY_SLOTS = 1024
# Cycles up to this long are found: a day of five-minute slots, and a little more.
LONGEST_CYCLE_SLOTS = 300
# The scale of a logistic distribution whose mean absolute deviation is 1.
LOGISTIC_SCALE = 1 / math.log(4)
SIGNS = 7
# A guess with half the error of another counts 2 to this power times as much.
TRUST_POWER = 6
# An idle slot counts as this part of the recent mean, so that a service with gaps in its demand is not forgotten.
IDLE = 0.3
# In logarithms: the most that one slot counts for in choosing a guess, and in the headroom.
WIDEST_SWING = 3.0
LARGEST_MISS = 1.0


@dataclass(slots=True)
class Outlook:
    # The expected demand, and the scale of the error in its logarithm: 0 where the demand is known.
    level: Shares
    spread: Shares
    # The long-run demand, above 0.
    usual: Shares
    # [service, resource, sign]: logarithms of ratios that hint at where demand is going. None where it is known.
    signs: Floats | None


def cover(level: NDArray[Any], spread: NDArray[Any], log_cost: NDArray[Any] | float) -> NDArray[Any]:
    """The cheapest allocation if the logarithm of demand is logistic: the quantile c / (1 + c), at a cost of c."""
    covered: NDArray[Any] = level * np.exp(spread * log_cost)
    return covered


class Forecaster:
    """Works on logarithms of demand, in which one burst does not swamp the slots that follow it."""

    KEPT: ClassVar[tuple[str, ...]] = (
        *("_slots", "_usual", "_recent", "_error", "_bursts"),
        *("_level", "_trend", "_peak", "_last", "_records"),
    )

    def __init__(self, smallest: Shares, delay_slots: int) -> None:
        self._smallest = smallest
        self._slots = 0
        self._usual, self._error, self._bursts, self._recent, self._none = np.zeros((5, *smallest.shape))
        self._level = self._trend = self._peak = self._last = self._none
        self._records = np.zeros((4, *smallest.shape))
        self._guesses: deque[Shares] = deque(maxlen=delay_slots + 1)
        self.cycles = Cycles(smallest.size, delay_slots)

    def known(self, demand: Shares, coming: Shares) -> Outlook:
        return Outlook(coming, self._none, self._follow_usual(demand), None)

    def forecast(self, demand: Shares) -> Outlook:
        usual, slots = self._follow_usual(demand), self._slots
        self._recent += (demand - self._recent) / min(slots, RECENT_SLOTS)
        idle = IDLE * np.minimum(self._recent, usual) + usual / 1000
        now, idle = np.log([np.maximum(demand, idle), idle])
        if slots == 1:
            self._level = self._trend = self._peak = self._last = now
        elif self._guesses:
            misses = np.minimum(abs(now - self._guesses[0]), WIDEST_SWING)
            self._records += (misses[1:] - self._records) / min(slots - 1, RECORD_SLOTS)
            miss = np.minimum(misses[0], LARGEST_MISS)
            self._error += (miss - self._error) / min(slots - 1, ERROR_SLOTS)
            self._bursts += (miss - self._bursts) / BURST_SLOTS
        # A service that wakes from a long sleep must not be held down by it.
        level, trend = np.maximum([self._level, self._trend], idle)
        self._level = level = level + (now - level) / LEVEL_SLOTS
        surprise = now - trend
        self._trend = trend = trend + surprise / min(slots, TREND_SLOTS)
        self._peak = np.maximum(now, self._peak + (trend - self._peak) / PEAK_SLOTS)
        cycle = self.cycles.add(surprise.ravel()).reshape(-1, 3)

        # Four guesses, each trusted by its record. Their blend comes first.
        guesses = np.array([now, now, level, trend, trend + cycle])
        trust = (self._records + 1e-3) ** -TRUST_POWER
        guesses[0] = blend = (trust * guesses[1:]).sum(axis=0) / trust.sum(axis=0)
        self._guesses.append(guesses)

        signs = np.array([now, self._last, trend, self._peak, cycle, self._error, self._bursts], np.float32)
        signs[:4] -= blend
        self._last = now
        return Outlook(np.exp(blend), self._error * LOGISTIC_SCALE, usual, signs.transpose(1, 2, 0))

    def _follow_usual(self, demand: Shares) -> Shares:
        self._slots += 1
        self._usual += (demand - self._usual) / min(self._slots, USUAL_SLOTS)
        usual: Shares = np.maximum(self._usual, self._smallest)
        return usual


class Cycles:
    """Expects what happened at the lags with which a series has been most alike, such as an hourly job's."""

    KEPT: ClassVar[tuple[str, ...]] = ("_ring", "_newest", "_likeness")

    def __init__(self, series: int, delay_slots: int) -> None:
        self._ahead = delay_slots + 1
        self._length = LONGEST_CYCLE_SLOTS + self._ahead + 3
        # A ring that is written twice, so that the past is one slice of it, newest first.
        self._ring = np.zeros((series, 2 * self._length), np.float32)
        self._newest = 0
        self._likeness = np.zeros((series, LONGEST_CYCLE_SLOTS), np.float32)

    def add(self, surprise: Shares) -> Floats:
        self._newest = newest = (self._newest - 1) % self._length
        ring, likeness = self._ring, self._likeness
        ring[:, newest :: self._length] = np.minimum(np.maximum(surprise, -WIDEST_SWING), WIDEST_SWING)[:, None]
        # The shortest lags are left out: the level follows those.
        past = ring[:, newest + 3 : newest + self._length]
        likeness *= 1 - 1 / CYCLE_MEMORY_SLOTS
        likeness += past[:, self._ahead :] * ring[:, newest, None]
        weights = np.maximum(likeness, 1e-4)
        weights *= weights
        weights *= weights
        expected: Floats = np.vecdot(weights, past[:, : -self._ahead]) / weights.sum(axis=1)
        return expected
