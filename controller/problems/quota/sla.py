"""Whether a window kept its SLA. The controller judges what it estimates, and the simulator what really happened."""

import math
from typing import Final

from slotwise.controller.problems.quota.spec import Sla

BYTES_PER_MBIT: Final = 125_000.0
# A slice was served what it offered if it lost, or still had waiting, at most this share of what it sent.
LEFTOVER: Final = 0.05


class Delivery:
    """What became of one slice's traffic in one direction and one slot. Amounts are bytes."""

    def __init__(self) -> None:
        self.served = 0.0
        self.lost = 0.0
        # What passed the latency bound in this slot, whether or not it has been sent since.
        self.late = 0.0
        self.backlog = 0.0
        # The share of the slot in which data was left waiting.
        self.busy = 0.0
        # Whether its backlog, however small, shows a sender that is held back, as TCP on the same host is.
        self.held = False
        self.slowest_ue_mbps = math.inf


class Window:
    """One SLA's present window, and its count of past ones."""

    def __init__(self, sla: Sla, slot_seconds: float, longest_seconds: float = math.inf) -> None:
        self.weight: float = sla.weight
        self.uplink: bool = sla.uplink
        self.slots: int = max(round(min(sla.window_seconds, longest_seconds) / slot_seconds), 1)
        self.windows = 0
        self.missed = 0
        self.met = True
        self._slot_bytes: float = (sla.rate_mbps or 0.0) * BYTES_PER_MBIT * slot_seconds
        self._ue_mbps: float = sla.ue_rate_mbps or 0.0
        self._most_late: float = 1.0 if sla.latency_ms is None else 1.0 - sla.latency_percent / 100
        self._most_lost: float = 1.0 if sla.loss_ratio is None else sla.loss_ratio
        # A UE's rate is over the last second, so one reading a second covers the window.
        self._reading_slots: int = max(round(1 / slot_seconds), 1)
        self._seen = 0
        self._served = self._lost = self._late = self._busy_slots = self._ue_margin = 0.0

    def add(self, delivery: Delivery) -> bool:
        """True if this slot ends a window; `met` then has the verdict."""
        self._seen += 1
        self._served += delivery.served
        self._lost += delivery.lost
        self._late += delivery.late
        self._busy_slots += delivery.busy
        ends = self._seen == self.slots
        if self._ue_mbps and (ends or self._seen % self._reading_slots == 0):
            self._ue_margin += min(delivery.slowest_ue_mbps - self._ue_mbps, self._ue_mbps)
        if ends:
            self.met = self._meets(delivery)
            self.windows += 1
            self.missed += not self.met
            self._seen = 0
            self._served = self._lost = self._late = self._busy_slots = self._ue_margin = 0.0
        return ends

    def _meets(self, last: Delivery) -> bool:
        offered = max(self._served + self._lost, self._late + self._lost)
        content = not last.held and last.backlog + self._lost <= LEFTOVER * self._served
        # The rate is owed for the time in which the slice had data waiting, as in TS 28.552's throughput.
        rate = content or self._served >= self._slot_bytes * self._busy_slots
        timely = self._late + self._lost <= self._most_late * offered
        return rate and timely and self._lost <= self._most_lost * offered and self._ue_margin >= 0.0
