"""What the controller expects of one resource of one service in the slot being decided, from its past demand."""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np
from mypy_extensions import mypyc_attr

HOUR_SECONDS: Final = 3600.0
# Cycles up to this long are found: a day of five-minute slots, and a little more.
LONGEST_CYCLE_SLOTS: Final = 300
# Shorter lags are left out, since the level follows those.
SHORTEST_LAG: Final = 3
LEAST_CORRELATION: Final = np.array(1e-4, np.float32)
# The scale of a logistic distribution whose mean absolute deviation is 1.
LOGISTIC_SCALE: Final = 1 / math.log(4)


@dataclass(frozen=True)
class ForecastSettings:
    # The time constants of the running means.
    usual_slots: float = 512.0
    level_slots: float = 2.0
    trend_slots: float = 16.0
    error_slots: float = 32.0
    burst_slots: float = 6.0
    record_slots: float = 64.0
    # Of the autocorrelation. 0 finds no cycles.
    cycle_slots: float = 1024.0
    # An idle slot counts as this part of the recent mean, so that a service with gaps in its demand is not forgotten.
    idle_share: float = 0.3
    # In logarithms: the most that one slot's error counts for in the headroom, and elsewhere.
    largest_miss: float = 1.0
    largest_swing: float = 3.0
    # In logarithms: how far headroom may go beyond the highest demand of late.
    beyond_highest: float = 0.1
    # Memory is this multiple of the greater of the recent peak and the median daily peak, which is the
    # lowest once the quiet days, such as a long weekend's, are left out.
    memory_margin: float = 1.1
    recent_peak_hours: int = 8
    peak_days: int = 7
    quiet_days: int = 3


@mypyc_attr(serializable=True)
class Estimate:
    """One resource of one service, in the resource's own unit."""

    def __init__(self, demand: float, usual: float, level: float) -> None:
        # In the reported slot, and in the long run; the latter is above 0.
        self.demand = demand
        self.usual = usual
        # The expected demand, and the scale of the error in its logarithm: 0 where the demand is known.
        self.level = level
        self.spread = 0.0
        # What the rule asks for, and the part of that which a full node meets first.
        self.wanted = level
        self.needed = level
        # Logarithms of ratios that hint at where demand is going: SIGNS of them, or none where it is known.
        self.signs: list[float] = []
        # For CPU under a latency SLO: the reported slot's penalty, or -1 with no reading; and less than how much CPU
        # counts as having missed the SLO in it.
        self.has_slo = False
        self.penalty = -1.0
        self.missed_below = 0.0


SIGNS: Final = 7


class Forecaster:
    """Blends four predictors of the logarithm of demand, in which one burst does not swamp the slots that follow."""

    def __init__(self, smallest: float, delay_slots: int, settings: ForecastSettings) -> None:
        self._smallest, self._delay_slots, self._settings = smallest, delay_slots, settings
        # The predictions for the slots that are not reported yet: the blend, then its four parts.
        self._pending: list[tuple[float, float, float, float, float]] = []
        self._reports = self._forecasts = self._usual = self._recent = self._error = self._bursts = 0.0
        self._level = self._trend = self._peak = self._highest = self._last = self._before = 0.0
        # Each predictor's mean error.
        self._records = (0.0, 0.0, 0.0, 0.0)

    def state(self) -> list[float]:
        means = [self._reports, self._forecasts, self._usual, self._recent, self._error, self._bursts]
        return [*means, self._level, self._trend, self._peak, self._highest, self._last, *self._records]

    def restore(self, state: list[float]) -> None:
        self._reports, self._forecasts, self._usual, self._recent, self._error, self._bursts = state[:6]
        self._level, self._trend, self._peak, self._highest, self._last = state[6:11]
        self._records = (state[11], state[12], state[13], state[14])

    def usual(self, demand: float) -> float:
        """Take in a slot's demand, and return the long-run mean."""
        self._reports += 1.0
        self._usual += (demand - self._usual) / min(self._reports, self._settings.usual_slots)
        return max(self._usual, self._smallest)

    def add(self, demand: float) -> float:
        """Take in a slot's demand. Returns how far that lies above the trend, in which to look for cycles."""
        settings, usual = self._settings, self.usual(demand)
        self._forecasts = slots = self._forecasts + 1.0
        self._recent += (demand - self._recent) / min(slots, settings.record_slots)
        idle = settings.idle_share * min(self._recent, usual) + usual / 1000.0
        now = math.log(max(demand, idle))
        if slots == 1.0:
            self._level = self._trend = self._peak = self._highest = self._last = now
        elif self._pending:
            self._score(now, slots - 1.0)
        self._before, self._last = self._last, now
        # A service that has woken, and so has asked for much twice in a row, must not be held down by its sleep.
        least = max(math.log(idle), min(now, self._before) - settings.largest_miss)
        level, trend = max(self._level, least), max(self._trend, least)
        self._level = level + (now - level) / settings.level_slots
        self._trend = trend + (now - trend) / min(slots, settings.trend_slots)
        self._peak = max(now, self._peak + (self._trend - self._peak) / settings.trend_slots)
        self._highest = max(now, self._highest + (self._trend - self._highest) / settings.usual_slots)
        return min(max(now - trend, -settings.largest_swing), settings.largest_swing)

    def forecast(self, demand: float, cycle: float, log_cost: float) -> Estimate:
        """After `add`. At a cost of c the cheapest allocation is the quantile c / (1 + c), here of a log-logistic."""
        now, level, trend, records = self._last, self._level, self._trend, self._records
        a, b, c, d = _weight(records[0]), _weight(records[1]), _weight(records[2]), _weight(records[3])
        blend = (a * now + b * level + c * trend + d * (trend + cycle)) / (a + b + c + d)
        self._pending.append((blend, now, level, trend, trend + cycle))
        if len(self._pending) > self._delay_slots + 1:
            self._pending.pop(0)

        estimate = Estimate(demand, max(self._usual, self._smallest), math.exp(blend))
        estimate.spread = self._error * LOGISTIC_SCALE
        covered = min(blend + estimate.spread * log_cost, self._highest + self._settings.beyond_highest)
        # A demand that has lasted for two slots is as likely as not to go on.
        estimate.wanted = math.exp(max(covered, min(now, self._before)) if log_cost > 0.0 else covered)
        estimate.needed = max(estimate.level, demand)
        ratios = [now - blend, self._before - blend, trend - blend, self._peak - blend]
        estimate.signs = [*ratios, cycle, self._error, self._bursts]
        return estimate

    def _score(self, now: float, slots: float) -> None:
        settings, (blend, last, level, trend, seasonal), records = self._settings, self._pending[0], self._records
        rate, most = 1.0 / min(slots, settings.record_slots), settings.largest_swing
        self._records = (
            records[0] + (min(abs(now - last), most) - records[0]) * rate,
            records[1] + (min(abs(now - level), most) - records[1]) * rate,
            records[2] + (min(abs(now - trend), most) - records[2]) * rate,
            records[3] + (min(abs(now - seasonal), most) - records[3]) * rate,
        )
        miss = min(abs(now - blend), settings.largest_miss)
        self._error += (miss - self._error) / min(slots, settings.error_slots)
        self._bursts += (miss - self._bursts) / settings.burst_slots


def _weight(error: float) -> float:
    """A predictor with half the error of another counts 64 times as much."""
    square = (error + 1e-3) * (error + 1e-3)
    return 1.0 / (square * square * square)


class Cycles:
    """Expects what happened at the lags where a series' autocorrelation is highest, such as an hourly job's."""

    def __init__(self, series: int, delay_slots: int, settings: ForecastSettings) -> None:
        self._ahead = delay_slots + 1
        self._length = LONGEST_CYCLE_SLOTS + self._ahead + SHORTEST_LAG
        self._decay = np.array(1 - 1 / max(settings.cycle_slots, 1.0), np.float32)
        self._found = bool(settings.cycle_slots)
        # A ring that is written twice, so that the past is one slice of it, newest first.
        self._ring = np.zeros((series, 2 * self._length), np.float32)
        self._newest = 0
        self.correlation = np.zeros((series, LONGEST_CYCLE_SLOTS), np.float32)

    def past(self) -> np.typing.NDArray[np.float32]:
        """[series, lag]"""
        return self._ring[:, self._newest : self._newest + self._length]

    def restore(self, rows: list[int], past: np.typing.NDArray[np.float32]) -> None:
        self._ring[rows] = np.tile(np.roll(past, self._newest, axis=1), 2)

    def add(self, residuals: list[float]) -> list[float]:
        if not self._found:
            return [0.0] * len(residuals)
        self._newest = newest = (self._newest - 1) % self._length
        now = np.array(residuals, np.float32)[:, None]
        self._ring[:, newest :: self._length] = now
        past = self._ring[:, newest + SHORTEST_LAG : newest + self._length]
        self.correlation *= self._decay
        self.correlation += past[:, self._ahead :] * now
        weights = np.maximum(self.correlation, LEAST_CORRELATION)
        weights *= weights
        weights *= weights
        expected: list[float] = (np.vecdot(weights, past[:, : -self._ahead]) / np.add.reduce(weights, 1)).tolist()
        return expected


class Peaks:
    """Sizes memory, which can't be taken back without harm. The daily peaks carry a service over a quiet weekend."""

    def __init__(self, slot_seconds: float, settings: ForecastSettings) -> None:
        self._slot_seconds, self._settings = slot_seconds, settings
        self._hours = max(24 * settings.peak_days, settings.recent_peak_hours)
        # Of each hour that is over, newest first.
        self._peaks: list[float] = []
        self._seconds = self._peak = self._held = 0.0

    def state(self) -> list[float]:
        """Hours that were not seen have -1."""
        return [self._seconds, self._peak, *self._peaks, *[-1.0] * (self._hours - len(self._peaks))]

    def restore(self, state: list[float]) -> None:
        self._seconds, self._peak = state[:2]
        self._keep([peak for peak in state[2:] if peak >= 0])

    def add(self, use: float) -> float:
        """Take in a slot's use, and return the size for the next."""
        self._peak = peak = max(self._peak, use)
        self._seconds += self._slot_seconds
        if self._seconds >= HOUR_SECONDS:
            self._keep([peak] * int(self._seconds / HOUR_SECONDS) + self._peaks)
            self._seconds, self._peak = self._seconds % HOUR_SECONDS, 0.0
        return self._settings.memory_margin * max(peak, self._held)

    def _keep(self, peaks: list[float]) -> None:
        self._peaks = peaks = peaks[: self._hours]
        days = sorted([max(peaks[start : start + 24]) for start in range(0, len(peaks), 24)])
        # A peak that was reached on one day only, as at start-up, does not count.
        daily = days[min(self._settings.quiet_days, len(days) - 2)] if len(days) > 1 else 0.0
        self._held = max([daily, *peaks[: self._settings.recent_peak_hours]])
