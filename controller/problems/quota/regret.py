"""What the safety monitor goes by: the SLA windows that were missed and that the rule would have kept.

There is no twin, but more quota never hurts its slice. A window that was missed with at least the rule's quota would
have been missed under the rule too; for the others, the rule's curve gives the chance of that.
"""

import math
from typing import Final

from slotwise.controller.problems.quota.need import LEAST_SHARE, miss_chance
from slotwise.controller.problems.quota.observation import SlaState

# Chance explains this many windows of every SLA, and beyond them this share of the rule's misses and of all windows.
ALLOWED_WINDOWS: Final = 2.0
ALLOWED_OF_MISSES: Final = 0.1
ALLOWED_OF_WINDOWS: Final = 0.002
# A quota that is this close to the rule's, as a share of the cell, is the rule's after rounding.
SAME_SHARE: Final = 0.02


class Regret:
    """A one-sided CUSUM test."""

    def __init__(self, weights: list[float], step_share: float) -> None:
        self._weights, self._step = weights, step_share
        self._allowed = ALLOWED_WINDOWS * sum(weights, 0.0)
        self._excess = 0.0
        # By SLA: the sum over this trial of the logarithm of the rule's quota over the applied one.
        self._log_ratios = [0.0] * len(weights)
        # By slice: the rule's minimum for the coming slot, had it been in charge all along.
        self._ruled: list[float] = []

    def update(self, slas: list[SlaState], applied: list[float], ruled: list[float]) -> tuple[float, float]:
        """Returns the weight that was lost beyond the allowance in this slot, and that of the trials that ended."""
        before, offered = self._ruled or applied, 0.0
        for place, sla in enumerate(slas):
            share, rule_share = applied[sla.claim.index], before[sla.claim.index]
            if abs(share - rule_share) > SAME_SHARE:
                self._log_ratios[place] += math.log(max(rule_share, LEAST_SHARE) / max(share, LEAST_SHARE))
            if (trial := sla.ended) is not None:
                seen = miss_chance(trial.log_margin, sla.claim.steepness)
                other = miss_chance(trial.log_margin + self._log_ratios[place] / sla.trial_slots, sla.claim.steepness)
                by_rule = min(other / seen, 1.0) if trial.missed else max(other - seen, 0.0) / max(1 - seen, 1e-9)
                excess = trial.missed - (1 + ALLOWED_OF_MISSES) * by_rule * trial.active - ALLOWED_OF_WINDOWS
                self._excess += self._weights[place] * excess
                self._log_ratios[place] = 0.0
                offered += self._weights[place]
        self._ruled = [min(max(goal, old - self._step), old + self._step) for old, goal in zip(before, ruled)]
        lost = max(self._excess - self._allowed, 0.0)
        self._excess = max(self._excess - lost, 0.0)
        return lost, offered
