"""What one SLA needs: a share from its slice's load and channel, and headroom over that by feedback.

The chance of missing a window is taken to fall as a power of the slice's quota, and is one half at the need.
"""

import math
from typing import Final

from slotwise.controller.problems.quota.sla import BYTES_PER_MBIT, LEFTOVER, Window
from slotwise.controller.problems.quota.spec import QuotaSpec, Sla
from slotwise.controller.problems.quota.traffic import Traffic, ewma_rate

# That power, for latency and loss, and for rates. A rate's rises from the first to the second figure as a window has
# more slots to correct it in.
QUEUE_STEEPNESS: Final = 6.0
RATE_STEEPNESS = (22.0, 36.0)
UE_RATE_STEEPNESS = (16.0, 20.0)
# The logarithm of the headroom moves by this over the steepness, times the error in the predicted chance of a miss.
FEEDBACK_GAIN: Final = 1.2
# It stays within this of 0. A rate's is never below 0: what a rate takes is known, not estimated.
MOST_LOG_HEADROOM: Final = 2.0
# Warnings from the backlog are not measurements, and raise it no further than this.
MOST_BLIND_LOG_HEADROOM: Final = 0.5
# An SLA that is given up yields no evidence, so its headroom fades with this time constant, until it is tried again.
RETRY_SECONDS: Final = 60.0
# Feedback goes by trials: windows that are cut to this length.
TRIAL_SECONDS: Final = 1.0
# Where latency is not measured, a backlog that would take this share of the bound to send counts as a miss.
WARNING_WAIT: Final = 0.8
# So many looks at the backlog, all fine, are as good as a window that was measured and kept.
CONVINCING_REPORTS: Final = 30.0
# Of the variance over the mean, the part that acts as the burst of an M/M/1 queue.
BURST_FACTOR: Final = 0.25
# Bursts alone raise a need to no more than this share of the slice's ceiling: only misses can raise it further.
MOST_FOR_BURSTS: Final = 0.6
# Where latency is not measured, an SLA is sure to need only this part of the room for its bursts, since most systems
# lend a slice what the others leave. The rest is no reason to give up another SLA.
SURE_OF_BURSTS: Final = 0.3
# The delay that a loss target is planned for where the queue's size is unknown.
QUEUE_SECONDS: Final = 0.05
# A slice that has fallen behind its rate or its load gets at most this much more, to catch up.
CATCH_UP: Final = 0.3
# What an idle slice's SLA counts for, as a share of its weight.
IDLE_WORTH: Final = 0.04
LEAST_SHARE: Final = 1e-6


def miss_chance(log_margin: float, steepness: float) -> float:
    """`log_margin` is the logarithm of the quota over the need."""
    return 1 / (1 + math.exp(min(steepness * log_margin, 50.0)))


class Trial:
    """A verdict, with the mean logarithm of the quota over the need under which it came about."""

    def __init__(self, missed: bool, log_margin: float, active: bool) -> None:
        self.missed, self.log_margin, self.active = missed, log_margin, active


class Need:
    def __init__(self, spec: QuotaSpec, index: int, sla: Sla, traffic: Traffic) -> None:
        self.index, self.traffic = index, traffic
        self.window = Window(sla, spec.slot_seconds)
        self._trial = Window(sla, spec.slot_seconds, TRIAL_SECONDS)
        self.trial_slots = self._trial.slots
        self._slot: float = spec.slot_seconds
        self._rate: float = (sla.rate_mbps or 0.0) * BYTES_PER_MBIT
        self._ue_rate: float = (sla.ue_rate_mbps or 0.0) * BYTES_PER_MBIT
        self.bound: float = (sla.latency_ms or 0.0) / 1000
        self._late_tail: float = -math.log(max(1 - sla.latency_percent / 100, 1e-6))
        self._loss_tail: float = 0.0 if sla.loss_ratio is None else -math.log(max(sla.loss_ratio, 1e-6))
        self._limit: float = spec.slices[index].queue_limit_bytes or 0.0
        self._ceiling: float = spec.slices[index].ceiling_share
        measures = {f"{sla.prefix}late_ratio", f"{sla.prefix}mean_latency_ms"}
        self._blind: bool = sla.latency_ms is not None and measures.isdisjoint(spec.reports)
        self._debt_rate = ewma_rate(self._slot, self.trial_slots * self._slot)
        # Quota that a queue does not use costs the others nothing. A slice that is owed a rate takes all it is given.
        self.queues: bool = sla.latency_ms is not None or sla.loss_ratio is not None
        least, most = UE_RATE_STEEPNESS if self._ue_rate else RATE_STEEPNESS
        self.steepness = QUEUE_STEEPNESS if self.queues else min(least * math.pow(float(self.trial_slots), 0.4), most)
        self.log_headroom = 0.0
        self.adapts = True
        # With headroom. 0 before the first report.
        self.share = 0.0
        # The part of that without which it is given up.
        self.least = 0.0
        # Its weight, less while the slice is idle.
        self.worth: float = sla.weight
        # Whether the slice asks for all the rate that it is owed.
        self.saturated = False
        self.latest = Trial(False, 0.0, False)
        # The share of recent trials that were missed although they had their need.
        self.surprise = 0.0
        self._debt = self._log_margins = 0.0
        self._active = self._warned = False

    def update(self, min_share: float) -> Trial | None:
        """Take in a slot, after its traffic has. Returns the trial that it ends, if any."""
        traffic, delivery = self.traffic, self.traffic.delivery
        self.window.add(delivery)
        if not self.share:
            self._plan()
        self._log_margins += math.log(max(min_share, LEAST_SHARE) / self.share)
        self._active = self._active or delivery.served + delivery.backlog > 0.0
        self._warned = self._warned or (self._blind and traffic.wait > WARNING_WAIT * self.bound)
        trial = None
        if self._trial.add(delivery):
            missed = self._warned or not self._trial.met
            self.latest = trial = Trial(missed, self._log_margins / self.trial_slots, self._active)
            self._log_margins, self._active, self._warned = 0.0, False, False
            if trial.active and self.adapts:
                self._adapt(trial)
        self._debt += self._rate * self._slot - delivery.served - self._debt * self._debt_rate
        if not delivery.busy:
            self._debt = 0.0
        self._plan()
        return trial

    def _adapt(self, trial: Trial) -> None:
        """A gradient step on the verdict's likelihood. A miss that was foreseen, for want of quota, moves nothing."""
        error = float(trial.missed) - miss_chance(trial.log_margin, self.steepness)
        self.surprise += (max(error, 0.0) - self.surprise) * 0.1
        if self._blind and not trial.missed:
            error *= min(self.trial_slots / CONVINCING_REPORTS, 1.0)
        moved = self.log_headroom + FEEDBACK_GAIN / self.steepness * error
        if moved > 0.0 and trial.log_margin < 0.0:
            moved *= 1.0 - ewma_rate(self.trial_slots * self._slot, RETRY_SECONDS)
        most = MOST_BLIND_LOG_HEADROOM if self._blind else MOST_LOG_HEADROOM
        self.log_headroom = min(max(moved, -MOST_LOG_HEADROOM if self.queues else 0.0), most)

    def _plan(self) -> None:
        traffic = self.traffic
        backlog = traffic.delivery.backlog
        idle = not traffic.ues or traffic.load * TRIAL_SECONDS + backlog < 1.0
        owed = max(self._rate, self._ue_rate * max(traffic.ues, 1.0))
        behind = min(max(self._debt, 0.0) / TRIAL_SECONDS, CATCH_UP * owed) if self.trial_slots > 1 else 0.0
        owed += behind
        wanted = traffic.load + (backlog + traffic.burst) / (LEFTOVER * TRIAL_SECONDS)
        self.saturated = not idle and (traffic.standing or wanted >= owed)
        rate = owed if idle or self.saturated else wanted
        headroom = math.exp(self.log_headroom)
        sure = min(rate, owed - behind) * headroom
        if self.queues:
            flowing = traffic.load + min(backlog / max(TRIAL_SECONDS, self._slot), CATCH_UP * traffic.load)
            bursts = min(self._burst_rate(), max(MOST_FOR_BURSTS * self._ceiling * traffic.capacity - flowing, 0.0))
            sure = max(
                sure, flowing + SURE_OF_BURSTS * bursts * headroom if self._blind else (flowing + bursts) * headroom
            )
            rate = max(rate, flowing + bursts)
        self.share = max(rate * headroom / traffic.capacity, LEAST_SHARE)
        self.least = max(min(sure / traffic.capacity, self.share), LEAST_SHARE)
        self.worth = self.window.weight * (IDLE_WORTH if idle else 1.0)

    def _burst_rate(self) -> float:
        """In an M/M/1 queue, a delay over D has the chance exp(-(rate - load) D / burst)."""
        traffic = self.traffic
        tail = self._late_tail / self.bound if self.bound else 0.0
        if self._loss_tail:
            tail = max(tail, self._loss_tail * (traffic.load / self._limit if self._limit else 1 / QUEUE_SECONDS))
        return BURST_FACTOR * traffic.burst * tail
