"""A model of a sliced link: bounded FIFO queues, with arrivals, then service, then expiry in each slot.

The simulator runs it on whole packets, and the safety monitor's twin on estimated traffic. Amounts are in packets of
`block_bytes` each.
"""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from typing import Final, SupportsInt

from slotwise.controller.problems.slicing.spec import SliceSpec, SlicingReport, SlicingSpec

# The controller tells this many ages apart in a queue, so that a long deadline costs no more than a short one.
EXACT_AGES: Final = 96


class Requirement:
    """A slice's description in plain numbers, for the slot path."""

    def __init__(self, spec: SliceSpec, block_bytes: float) -> None:
        self.limit: float = math.inf if spec.queue_limit_bytes is None else spec.queue_limit_bytes / block_bytes
        self.drops_oldest: bool = spec.drops_oldest
        self.grace: int | None = spec.grace_slots
        self.expiry: int | None = spec.expiry_slots
        self._deadline: float = math.inf if spec.deadline_slots is None else float(spec.deadline_slots)
        self._latencies = [float(point.latency_slots) for point in spec.qos_curve] or [0.0]
        self._levels = [float(point.qos) for point in spec.qos_curve] or [1.0]
        # Past this latency, QoS falls no further.
        self.horizon: int = int(self._latencies[-1]) if spec.deadline_slots is None else spec.deadline_slots + 1

    def qos(self, latency_slots: float) -> float:
        """f in eq. 4."""
        if latency_slots > self._deadline:
            return 0.0
        latencies, levels = self._latencies, self._levels
        if latency_slots <= latencies[0] or latency_slots >= latencies[-1]:
            return levels[0 if latency_slots <= latencies[0] else -1]
        after: int = bisect_right(latencies, latency_slots)
        part = (latency_slots - latencies[after - 1]) / (latencies[after] - latencies[after - 1])
        return levels[after - 1] + (levels[after] - levels[after - 1]) * part


class Cohort:
    """The packets that are left of one slot's arrivals."""

    def __init__(self, slot: float, packets: float) -> None:
        self.slot = slot
        self.packets = packets


class Queue:
    def __init__(self, terms: Requirement, exact: bool = True) -> None:
        """Unless it is `exact`, a queue that is very old merges neighbouring cohorts."""
        self._terms = terms
        self._limit = terms.limit
        self._expiry = math.inf if terms.expiry is None else float(terms.expiry)
        self._drops_oldest = terms.drops_oldest
        self._grace = math.inf if terms.grace is None else float(terms.grace)
        self._ages = math.inf if exact else float(EXACT_AGES)
        # Oldest first.
        self._cohorts: deque[Cohort] = deque()
        self._slot = 0.0
        self.backlog = self.offered = self.served = self.lost = self.qos_lost = 0.0

    def preload(self, packets_by_age: list[float], stride: int) -> None:
        """Start with these packets waiting: first those of the last slot, then `stride` slots before, and so on."""
        ages = enumerate(packets_by_age)
        self._cohorts.extendleft([Cohort(self._slot - age * stride, count) for age, count in ages if count > 0.0])
        self.backlog = sum(packets_by_age, 0.0)

    def step(self, arrivals: float, capacity: float) -> tuple[float, float, float, float, float]:
        """Run one slot. Returns packets served and lost, and the least, mean and greatest latency."""
        self._slot = slot = self._slot + 1.0
        cohorts, arrivals, capacity = self._cohorts, float(arrivals), float(capacity)
        self.offered += arrivals
        backlog = self.backlog + arrivals
        lost = 0.0
        if backlog > self._limit:
            lost = min(backlog - self._limit, arrivals)
            backlog -= lost
            if not self._drops_oldest:
                arrivals -= lost
        if len(cohorts) > self._ages / 2.0 and (slot - cohorts[-1].slot) * self._ages < slot - cohorts[0].slot:
            cohorts[-1].packets += arrivals
        elif arrivals:
            cohorts.append(Cohort(slot, arrivals))
        if lost and self._drops_oldest:
            self._discard(lost)

        served = waited = late = latency = longest = 0.0
        if capacity and cohorts:
            longest = slot - cohorts[0].slot
            while capacity and cohorts:
                head = cohorts[0]
                latency, packets = slot - head.slot, head.packets
                if packets > capacity:
                    head.packets = packets - capacity
                    packets = capacity
                else:
                    cohorts.popleft()
                capacity -= packets
                served += packets
                waited += packets * latency
                if latency > self._grace:
                    late += packets * (1.0 - self._terms.qos(latency))
        backlog -= served
        while cohorts and slot - cohorts[0].slot >= self._expiry:
            expired = cohorts.popleft().packets
            lost += expired
            backlog -= expired

        self.backlog = backlog if cohorts and backlog > 0.0 else 0.0
        self.served += served
        self.lost += lost
        self.qos_lost += lost + late
        return served, lost, latency, waited / served if served else 0.0, longest

    def falling_due(self, latency_slots: int) -> tuple[float, float]:
        """The packets that in the next slot will have waited this long or longer, and the oldest one's wait."""
        slot, cohorts, due = self._slot + 1, self._cohorts, 0.0
        for cohort in cohorts:
            if slot - cohort.slot < latency_slots:
                break
            due += cohort.packets
        return due, slot - cohorts[0].slot if cohorts else 0.0

    def _discard(self, packets: float) -> None:
        cohorts = self._cohorts
        while cohorts and cohorts[0].packets <= packets:
            packets -= cohorts.popleft().packets
        if cohorts:
            cohorts[0].packets -= packets


class Link:
    def __init__(self, spec: SlicingSpec, queues: list[Queue]) -> None:
        self._spec = spec
        self.queues = queues

    def step(
        self,
        slot: SupportsInt,
        arrivals: Sequence[float],
        applied_blocks: Sequence[int],
        capacities: Sequence[float],
        efficiencies: Sequence[float],
    ) -> SlicingReport:
        """Run one slot, and report as much of it as the cell says that it can."""
        spec = self._spec
        size = spec.block_bytes
        backlog, served, lost, least, mean, greatest = [], [], [], [], [], []
        for queue, packets, capacity in zip(self.queues, arrivals, capacities):
            out, gone, low, middle, high = queue.step(packets, capacity)
            backlog.append(queue.backlog * size)
            served.append(out * size)
            lost.append(gone * size)
            least.append(low)
            mean.append(middle)
            greatest.append(high)
        return SlicingReport(
            int(slot),
            applied_blocks,
            backlog,
            served,
            0,
            lost if spec.reports_loss else (),
            mean if spec.reports_latency else (),
            least if spec.reports_latency_range else (),
            greatest if spec.reports_latency_range else (),
            [efficiency * size for efficiency in efficiencies] if spec.reports_block_bytes else (),
        )
