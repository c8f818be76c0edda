"""The rule of Kubernetes' Vertical Pod Autoscaler, with its defaults, for many series at once and in any unit.

It is the 90th percentile of past use, with a half-life of a day, plus 15%. For memory, only daily peaks count.
"""

import math

import numpy as np

from slotwise.controller.problems.edge.spec import DAY_SECONDS, Amounts

PERCENTILE = 0.9
MARGIN = 1.15
PEAK_DAYS = 8
# Each bucket is 5% wider than the last. The autoscaler answers with a bucket's upper end; the middle wastes less.
LOG_GROWTH = math.log(1.05)
BUCKETS = 480


class UseRecommender:
    """For CPU: a decaying histogram of every slot's use."""

    def __init__(self, smallest: Amounts, slot_seconds: float) -> None:
        """Use below a series' `smallest` counts as none. The last bucket is for 10¹⁰ times that, or more."""
        self.histograms = np.zeros((len(smallest), BUCKETS))
        self._smallest = smallest
        self._decay = 0.5 ** (slot_seconds / DAY_SECONDS)

    def bucket(self, use: Amounts) -> Amounts:
        """For `use` [..., series]."""
        return np.minimum(np.rint(np.log(np.maximum(use / self._smallest, 1)) / LOG_GROWTH), BUCKETS - 1)

    def add(self, use: Amounts) -> None:
        self.histograms *= self._decay
        self.histograms[np.arange(len(use)), self.bucket(use).astype(int)] += 1

    def recommend(self) -> Amounts:
        buckets = _percentile(self.histograms)
        return np.where(buckets > 0, MARGIN * self._smallest * np.exp(LOG_GROWTH * buckets), 0)


class PeakRecommender:
    """For memory: the peaks of today and of the seven days before."""

    def __init__(self, series: int, slot_seconds: float) -> None:
        # [series, day], today first. A day that was not seen has -1.
        self.peaks = np.full((series, PEAK_DAYS), -1.0)
        self.seconds_today = np.zeros(series)
        self._slot_seconds = slot_seconds

    def add(self, use: Amounts) -> None:
        if (over := self.seconds_today >= DAY_SECONDS).any():
            self.peaks[over, 1:] = self.peaks[over, :-1]
            self.peaks[over, 0] = 0
            self.seconds_today[over] -= DAY_SECONDS
        self.peaks[:, 0] = np.maximum(self.peaks[:, 0], use)
        self.seconds_today += self._slot_seconds

    def recommend(self) -> Amounts:
        days, series = self.peaks.argsort(axis=1), np.arange(len(self.peaks))
        ordered = self.peaks[series[:, None], days]
        chosen: Amounts = ordered[series, _percentile(0.5**days * (ordered >= 0))]
        return MARGIN * np.maximum(chosen, 0)


class Autoscaler:
    """For a node's services, in cores, bytes and bits a second. Bandwidth is treated as CPU is."""

    def __init__(self, services: int, slot_seconds: float) -> None:
        self.cpu = UseRecommender(np.full(services, 1e-5), slot_seconds)
        self.memory = PeakRecommender(services, slot_seconds)
        self.bandwidth = UseRecommender(np.full(services, 100.0), slot_seconds)

    def add(self, use: Amounts) -> Amounts:
        """Take in a slot's use [service, resource], and return the recommendation."""
        parts: list[UseRecommender | PeakRecommender] = [self.cpu, self.memory, self.bandwidth]
        for part, column in zip(parts, use.T):
            part.add(column)
        return np.column_stack([part.recommend() for part in parts])

    def arrays(self) -> dict[str, Amounts]:
        """The state itself, not a copy."""
        return {
            "vpa_cpu": self.cpu.histograms,
            "vpa_bandwidth": self.bandwidth.histograms,
            "vpa_peaks": self.memory.peaks,
            "vpa_seconds": self.memory.seconds_today,
        }


def _percentile(weights: Amounts) -> np.typing.NDArray[np.intp]:
    below = weights.cumsum(axis=1)
    places: np.typing.NDArray[np.intp] = (below >= PERCENTILE * below[:, -1:]).argmax(axis=1)
    return places
