"""What the reports show of one slice in one direction: its load, its bursts, its channel, and what was late."""

import math
from typing import Final

from slotwise.controller.core.lists import as_list
from slotwise.controller.problems.quota.cqi import efficiency
from slotwise.controller.problems.quota.sla import BYTES_PER_MBIT, LEFTOVER, Delivery
from slotwise.controller.problems.quota.spec import QuotaReport, QuotaSlice, QuotaSpec

# Time constants, in seconds.
LOAD_SECONDS: Final = 0.6
CHANNEL_SECONDS: Final = 0.5
CALIBRATION_SECONDS: Final = 2.0
BURST_SECONDS: Final = 20.0
PACKET_BYTES: Final = 1500.0
# A change in arrivals counts for at most this many variances: a larger one is a new load, not a burst.
OUTLIER_VARIANCES: Final = 4.0
# Without lost_bytes, a queue that is this full is losing packets.
FULL: Final = 0.9
# A backlog stands if this many reports in a row have one. It is deep if its quota takes this long to send it.
STANDING_REPORTS: Final = 4
DEEP_SECONDS: Final = 0.05
# A slice that uses this much of its minimum is held back by it.
HELD: Final = 0.8
# Bounds on what a block really carries, against what the link's rate and the CQI say.
LEAST_CALIBRATION: Final = 0.02
GREATEST_CALIBRATION: Final = 4.0
# Where nothing measures it, the calibration returns to 1 this much more slowly than it follows a measurement.
RETURNING: Final = 0.1


def ewma_rate(slot_seconds: float, seconds: float) -> float:
    return -math.expm1(-slot_seconds / seconds)


class Direction:
    """One direction's columns of a report. Those that the cell does not report are empty."""

    def __init__(self, report: QuotaReport, uplink: bool) -> None:
        self.backlog: list[float] = as_list(report.uplink_backlog_bytes if uplink else report.backlog_bytes)
        self.served: list[float] = as_list(report.uplink_served_bytes if uplink else report.served_bytes)
        self.used: list[float] = as_list(report.uplink_used_blocks if uplink else report.used_blocks)
        self.lost: list[float] = as_list(report.uplink_lost_bytes if uplink else report.lost_bytes)
        self.late: list[float] = as_list(report.uplink_late_ratio if uplink else report.late_ratio)
        self.latency: list[float] = as_list(report.uplink_mean_latency_ms if uplink else report.mean_latency_ms)
        self.slowest: list[float] = as_list(report.uplink_slowest_ue_mbps if uplink else report.slowest_ue_mbps)
        self.cqi: list[float] = as_list(report.cqi)
        self.ues: list[float] = as_list(report.ues)
        self.least: list[float] = as_list(report.applied_min_share)
        self.most: list[float] = as_list(report.applied_max_share)


class Traffic:
    """Amounts are bytes, and rates bytes a second."""

    def __init__(self, spec: QuotaSpec, part: QuotaSlice, uplink: bool) -> None:
        self._slot: float = spec.slot_seconds
        self._blocks = float(spec.blocks)
        self._link: float = ((spec.uplink_bps or 1.0) if uplink else spec.link_bps) / 8
        self._limit: float = part.queue_limit_bytes or math.inf
        bounds = [sla.latency_ms / 1000 for sla in part.slas if sla.latency_ms and sla.uplink == uplink]
        self._bound: float = min(bounds, default=math.inf)
        self._load_rate = ewma_rate(self._slot, LOAD_SECONDS)
        self._channel_rate = ewma_rate(self._slot, CHANNEL_SECONDS)
        self._calibration_rate = ewma_rate(self._slot, CALIBRATION_SECONDS)
        self._burst_rate = ewma_rate(self._slot, BURST_SECONDS)
        # Each average starts as the plain mean of its first readings.
        self._slots = self._cqi_readings = self._calibrations = self.burst_readings = 0.0
        self._arrivals = 0.0
        self._efficiency = 1.0
        self._waiting_reports = 0
        self.delivery = Delivery()
        self.load = 0.0
        # The variance of the arrivals over their mean, which for random bursts is about a burst's size.
        self.burst = PACKET_BYTES
        self.calibration = 1.0
        # What the slice would be sent if it had the whole cell.
        self.capacity = self._link
        self.ues = 1.0
        # How long the backlog will take to send, in seconds.
        self.wait = 0.0
        self.standing = False
        # The share of the cell that it used.
        self.used = 0.0
        self.served_total = 0.0

    def update(self, columns: Direction, index: int, follows: bool) -> None:
        now, least = Delivery(), float(columns.least[index])
        now.served, now.backlog = float(columns.served[index]), float(columns.backlog[index])
        earlier = self.delivery.backlog if follows else now.backlog
        now.lost = float(columns.lost[index]) if columns.lost else 0.0
        self._follow_load(max(now.served + now.lost + now.backlog - earlier, 0.0), columns, index)
        if not columns.lost and now.backlog >= FULL * self._limit:
            now.lost = now.backlog
        self.served_total += now.served
        self._waiting_reports = min(self._waiting_reports + 1, STANDING_REPORTS) if now.backlog > 0.0 else 0
        self.standing = self._waiting_reports == STANDING_REPORTS
        deep = self.standing and min(earlier, now.backlog) > DEEP_SECONDS * least * self.capacity
        self._follow_channel(columns, index, now.served, deep)

        self.wait = now.backlog / max(now.served / self._slot, least * self.capacity, 1.0)
        now.late = self._late(columns, index, now, earlier)
        # The backlog is known only at the slot's ends.
        now.busy = 1.0 if earlier > 0.0 and now.backlog > 0.0 else 0.0
        now.held = self.standing and self.used >= HELD * least
        if columns.slowest:
            now.slowest_ue_mbps = float(columns.slowest[index])
        elif now.busy and self.ues and (now.held or now.backlog > LEFTOVER * self.load):
            now.slowest_ue_mbps = max(self.load, now.served / self._slot) / self.ues / BYTES_PER_MBIT
        self.delivery = now

    def _follow_load(self, arrivals: float, columns: Direction, index: int) -> None:
        ues, mean = float(columns.ues[index]) if columns.ues else 1.0, (arrivals + self._arrivals) / 2
        if mean > 0.0 and ues == self.ues and self._slots:
            self.burst_readings += 1.0
            variance = (arrivals - self._arrivals) * (arrivals - self._arrivals) / 2
            rate = min(max(self._burst_rate, 2 / self.burst_readings), 0.25)
            self.burst += (min(variance / mean, OUTLIER_VARIANCES * self.burst) - self.burst) * rate
            self.burst = max(self.burst, PACKET_BYTES)
        if ues > self.ues >= 1.0:
            self.load *= ues / self.ues
        self._slots += 1.0
        self.load += (arrivals / self._slot - self.load) * max(self._load_rate, 1 / self._slots)
        self._arrivals, self.ues = arrivals, ues

    def _follow_channel(self, columns: Direction, index: int, served: float, deep: bool) -> None:
        if columns.cqi and columns.cqi[index]:
            self._cqi_readings += 1.0
            rate = max(self._channel_rate, 1 / self._cqi_readings)
            self._efficiency += (efficiency(float(columns.cqi[index])) - self._efficiency) * rate
        nominal = self._link * self._efficiency
        # The share of the cell that it would have used, were the link's rate and the CQI right.
        apparent, measured, rate = served / (self._slot * nominal), self.calibration, self._calibration_rate
        if not columns.used:
            # It used at most its maximum, and with a deep backlog at least its minimum.
            measured += (1.0 - measured) * RETURNING
            if deep and columns.least[index]:
                measured = min(measured, apparent / float(columns.least[index]))
            measured = max(measured, apparent / max(float(columns.most[index]), 1 / self._blocks))
        elif columns.used[index] and served:
            self._calibrations += 1.0
            measured, rate = apparent * self._blocks / float(columns.used[index]), max(rate, 1 / self._calibrations)
        self.calibration += (min(max(measured, LEAST_CALIBRATION), GREATEST_CALIBRATION) - self.calibration) * rate
        self.capacity = nominal * self.calibration
        self.used = min(float(columns.used[index]) / self._blocks if columns.used else apparent / self.calibration, 1.0)

    def _late(self, columns: Direction, index: int, now: Delivery, earlier: float) -> float:
        if self._bound == math.inf:
            return 0.0
        if not now.served:
            # Nothing was sent, so nothing was measured.
            return min(earlier, now.backlog) if max(self._slot, self.wait) >= self._bound else 0.0
        if columns.late:
            return float(columns.late[index]) * now.served
        if columns.latency:
            # The tail of an Erlang-2 distribution with that mean.
            x = 2000 * self._bound / max(float(columns.latency[index]), 1e-6)
            return (1 + x) * math.exp(-x) * now.served
        return max(1 - self._bound / max(self.wait, 1e-9), 0.0) * max(now.served, now.backlog)
