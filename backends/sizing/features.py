"""What the model sees of a service, and answers: logarithms of ratios, so that services of any size look alike."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d
from scipy.signal import lfilter

from slotwise.backends.sizing.batch import Batch
from slotwise.controller.problems.edge.spec import Amounts

# This share of the usual use is added before the logarithm, so that an idle step is not infinitely far below.
OFFSET = 0.02
WEEK_DAYS = 7
# A model has an output for each of these multiples of a resource's cost, and the one for 1 is recommended.
COST_FACTORS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
DEFAULT_OUTPUT = COST_FACTORS.index(1)


@dataclass(frozen=True)
class Features:
    # [service, step, feature]
    values: NDArray[np.float32]
    # How many of the features, from the first, are past levels of the use over the reference.
    levels: int
    # [service, step]. The model's answer is the logarithm of (size + OFFSET * usual) / reference.
    reference: Amounts
    usual: Amounts

    def encoded(self, use: Amounts) -> Amounts:
        return np.log((use + OFFSET * self.usual) / self.reference)

    def decoded(self, answers: Amounts) -> Amounts:
        return np.asarray(np.maximum(np.exp(answers) * self.reference - OFFSET * self.usual, 0))


def features(batch: Batch, resource: str, steps: NDArray[np.int64]) -> Features:
    """For sizing each of `steps`, from those before it."""
    day, hour = batch.day_steps, max(batch.day_steps // 24, 1)
    ago = partial(_ago, steps)
    log, usual = _logarithm(batch, resource)
    other, _ = _logarithm(batch, "memory" if resource == "cpu" else "cpu")
    trend, daily_peak = _mean(log, 16), _peak(log, day)
    reference = ago(_mean(log, 4) if resource == "cpu" else _peak(log, WEEK_DAYS * day))

    def earlier(series: Amounts, period: int, times: int, later: int = 0) -> Amounts:
        """At the same time in each of the last periods, or so many steps later."""
        return np.array([ago(series, period * back - later) for back in range(1, times + 1)])

    # Around this time on each day of the week before: the step itself, then the peaks of 25 minutes and of two hours.
    exact, near, wide = (earlier(_peak(log, 2 * half + 1), day, WEEK_DAYS, half) for half in (0, 2, hour))
    peaks = np.sort(earlier(daily_peak, day, WEEK_DAYS, day - 1), axis=0)
    levels = [ago(log, back) for back in (1, 2, 3, 4, hour, 2 * hour)]
    levels += [ago(series) for series in (trend, np.log(usual), daily_peak, -_peak(-log, hour))]
    levels += [ago(_mean(log, span)) for span in (4, 64, day)]
    levels += [ago(_peak(log, span)) for span in (6, hour, 4 * hour, 3 * day, WEEK_DAYS * day)]
    levels += [exact[0], exact[-1], near[0], near[-1], wide[0], near.max(axis=0), wide.max(axis=0), peaks[3]]
    levels += [np.sort(days, axis=0)[3] for days in (exact, near, wide)]
    if resource == "memory":
        # Power means show how heavy the tail is.
        tails = {power: np.exp(power * (log - log[:, :1])) for power in (2, 4)}
        levels += [peaks[1], peaks[4], peaks[5]]
        for span in (4 * hour, day, WEEK_DAYS * day):
            levels += [np.log(ago(_mean(tail, span))) / power + log[:, :1] for power, tail in tails.items()]

    surprise = log - _ago(np.arange(log.shape[1]), trend)
    swing = abs(np.diff(log, prepend=log[:, :1]))
    daily, hourly = earlier(surprise, day, WEEK_DAYS), earlier(surprise, hour, 12)
    changes = [ago(_mean(swing, span)) for span in (6, 48, 2 * day)]
    changes += [daily[0], daily.mean(axis=0), hourly.mean(axis=0), hourly.max(axis=0), np.sort(hourly, axis=0)[6]]
    cycles = ((4 * hour, 6, 0), (3, 8, 0), (2, 8, 0), (hour, 12, -1), (day, WEEK_DAYS, -1))
    changes += [earlier(surprise, *cycle).mean(axis=0) for cycle in cycles]
    changes += [ago(other) - each for each in (ago(other, 2), ago(_mean(other, 16)), ago(_peak(other, day)))]
    values = np.array([*(level - reference for level in levels), *changes], np.float32).clip(-6, 6)
    return Features(np.moveaxis(values, 0, -1), len(levels), np.exp(reference), ago(usual))


def _ago(steps: NDArray[np.int64], series: Amounts, back: int = 1) -> Amounts:
    return series.take(steps - max(back, 1), axis=1, mode="clip")


def _logarithm(batch: Batch, resource: str) -> tuple[Amounts, Amounts]:
    usual = _mean(batch.filled[resource], 2 * batch.day_steps) + batch.smallest[resource][:, None]
    return np.log(batch.filled[resource] + OFFSET * usual), usual


def _mean(series: Amounts, span: int) -> Amounts:
    """Exponentially weighted, up to and including each step."""
    weights = 1 - (1 - 1 / span) ** np.arange(1, series.shape[1] + 1)
    return np.asarray(lfilter([1 / span], [1, 1 / span - 1], series, axis=1) / weights)


def _peak(series: Amounts, span: int) -> Amounts:
    """Of the `span` steps up to and including each."""
    return np.asarray(maximum_filter1d(series, span, axis=1, origin=(span - 1) // 2, mode="nearest"))
