"""The least CPU that holds a service's latency SLO, found by feedback from the latency that is measured."""

import math
from dataclasses import dataclass
from typing import Final

from slotwise.controller.problems.edge.forecast import Estimate

# A latency counts for no more than this many times what the SLO allows.
LARGEST_EXCESS: Final = 1.5
# What other CPU would have done to the latency can't be known. The safety monitor takes it that an allocation within
# this factor of the real one would have fared the same.
SAME_FATE: Final = 1.4
HOPELESS_SLOTS: Final = 10


@dataclass(frozen=True)
class SloSettings:
    # Misses are too rare to steer by. So each slot has a penalty, which is 0 at the service's lowest latency and 1 at
    # the SLO, and the margin is set to hold its mean here. That also bounds the share of slots that miss.
    mean_penalty: float = 0.01
    penalty_power: float = 6.0
    first_margin: float = 1.5
    least_margin: float = 0.05
    greatest_margin: float = 10.0
    # In logarithms: how far the margin falls in a slot with no penalty, at first and in the end, and rises at most.
    # The step shrinks with the number of rises, not of slots (Kesten's rule), so a lavish start is soon over.
    first_step: float = 0.02
    last_step: float = 0.0005
    settling_rises: float = 5.0
    # Each run of this many slots with little penalty adds as much again to the step.
    calm_slots: float = 300.0
    largest_rise: float = 0.25
    # The time constant with which the lowest latency is forgotten.
    lowest_slots: float = 2000.0


class SloFeedback:
    """The expected use, plus a margin that grows with its cube root: few requests are the burstier for being few."""

    def __init__(self, slo_seconds: float, settings: SloSettings) -> None:
        self._slo_seconds, self._settings = slo_seconds, settings
        self.margin = settings.first_margin
        self._rises = self._calm_slots = self._lowest_seconds = self._asked_cores = 0.0
        # Slots in a row that have missed at the greatest margin.
        self.hopeless_slots = 0

    def state(self) -> list[float]:
        return [self._slo_seconds, self._rises, self.margin, self._lowest_seconds]

    def restore(self, state: list[float]) -> None:
        """Under another SLO, the margin is only a start."""
        slo_seconds, rises, margin, lowest_seconds = state
        if slo_seconds:
            self.margin, self._lowest_seconds = margin, lowest_seconds
            self._rises = rises if slo_seconds == self._slo_seconds else 0.0

    def add(self, cpu: Estimate, applied_cores: float, latency_seconds: float) -> None:
        """Take in a slot, and put what the SLO needs in the place of the forecast's headroom."""
        # A starved service finishes no request, and so has no reading.
        missed = latency_seconds > self._slo_seconds if latency_seconds else cpu.demand > applied_cores > 0.0
        if latency_seconds or missed:
            excess = self._excess(latency_seconds) if latency_seconds else 1.0
            cpu.penalty = math.pow(excess, self._settings.penalty_power)
            # A miss on less than was asked for, as on a full node, says nothing of the margin.
            if not missed or applied_cores * SAME_FATE >= self._asked_cores:
                self._follow(cpu.penalty, missed)
            cpu.missed_below = applied_cores * SAME_FATE + 1e-9 if missed else applied_cores / SAME_FATE
        use = max(cpu.level, cpu.demand) if missed else cpu.level
        cpu.wanted = cpu.needed = self._asked_cores = use + self.margin * cpu.usual * math.pow(use / cpu.usual, 1 / 3)
        cpu.has_slo = True

    def _excess(self, latency_seconds: float) -> float:
        lowest = self._lowest_seconds or latency_seconds
        lowest = min(latency_seconds, lowest + (latency_seconds - lowest) / self._settings.lowest_slots)
        self._lowest_seconds = lowest
        lowest = min(lowest, 0.999 * self._slo_seconds)
        return min((latency_seconds - lowest) / (self._slo_seconds - lowest), LARGEST_EXCESS)

    def _follow(self, penalty: float, missed: bool) -> None:
        settings = self._settings
        self._rises += 1.0 if penalty > settings.mean_penalty else 0.0
        youth = settings.settling_rises / (settings.settling_rises + self._rises)
        self._calm_slots = self._calm_slots + 1.0 if penalty < settings.mean_penalty else 0.0
        rate = settings.last_step * (1.0 + self._calm_slots / settings.calm_slots) + settings.first_step * youth * youth
        step = rate * (penalty / settings.mean_penalty - 1.0)
        margin = self.margin * math.exp(min(step, settings.largest_rise))
        self.margin = min(max(margin, settings.least_margin), settings.greatest_margin)
        self.hopeless_slots = self.hopeless_slots + 1 if missed and margin > settings.greatest_margin else 0
