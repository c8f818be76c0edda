"""A model of a sliced link: bounded FIFO queues, with arrivals, then service, then expiry in each slot.

The simulator runs it on whole packets, and the guard's twin on estimated traffic. Amounts are in packets of
`block_bytes` each.
"""

import math
from collections import deque
from collections.abc import Sequence
from itertools import takewhile

from slotwise.controller.problems.slicing.spec import SliceSpec, SlicingReport, SlicingSpec


class Queue:
    __slots__ = (
        "_cohorts", "_drops_oldest", "_expiry", "_grace", "_limit", "_qos", "_slot",
        "backlog", "lost", "offered", "qos_lost", "served",
    )  # fmt: skip

    def __init__(self, spec: SliceSpec, block_bytes: float) -> None:
        self._limit = math.inf if spec.queue_limit_bytes is None else spec.queue_limit_bytes / block_bytes
        self._expiry = math.inf if spec.expiry_slots is None else float(spec.expiry_slots)
        self._drops_oldest = spec.drops_oldest
        self._qos = spec.qos_table()
        self._grace = math.inf if spec.grace_slots is None else float(spec.grace_slots)
        # [arrival slot, packets], oldest first.
        self._cohorts: deque[list[float]] = deque()
        self._slot = 0.0
        self.backlog = self.offered = self.served = self.lost = self.qos_lost = 0.0

    def preload(self, packets_by_age: Sequence[float]) -> None:
        """Start with these packets waiting: first those of the last slot, then the slot before, and so on."""
        self._cohorts.extendleft([self._slot - age, packets] for age, packets in enumerate(packets_by_age) if packets)
        self.backlog = sum(packets_by_age)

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
        if arrivals:
            cohorts.append([slot, arrivals])
        if lost and self._drops_oldest:
            self._discard(lost)

        served = waited = late = latency = longest = 0.0
        if capacity and cohorts:
            longest = slot - cohorts[0][0]
            while capacity and cohorts:
                head = cohorts[0]
                latency, packets = slot - head[0], head[1]
                if packets > capacity:
                    head[1] = packets - capacity
                    packets = capacity
                else:
                    cohorts.popleft()
                capacity -= packets
                served += packets
                waited += packets * latency
                if latency > self._grace:
                    late += packets * (1.0 - self._qos[min(int(latency), len(self._qos) - 1)])
        backlog -= served
        while cohorts and slot - cohorts[0][0] >= self._expiry:
            expired = cohorts.popleft()[1]
            lost += expired
            backlog -= expired

        self.backlog = backlog if cohorts and backlog > 0.0 else 0.0
        self.served += served
        self.lost += lost
        self.qos_lost += lost + late
        return served, lost, latency, waited / served if served else 0.0, longest

    def falling_due(self, latency_slots: int) -> tuple[float, float]:
        """The packets that in the next slot will have waited this long or longer, and the oldest one's wait."""
        slot, cohorts = self._slot + 1, self._cohorts
        due = takewhile(lambda cohort: slot - cohort[0] >= latency_slots, cohorts)
        return sum(packets for _, packets in due), slot - cohorts[0][0] if cohorts else 0

    def _discard(self, packets: float) -> None:
        cohorts = self._cohorts
        while cohorts and cohorts[0][1] <= packets:
            packets -= cohorts.popleft()[1]
        if cohorts:
            cohorts[0][1] -= packets


class Link:
    def __init__(self, spec: SlicingSpec) -> None:
        self._spec = spec
        self.queues = [Queue(part, spec.block_bytes) for part in spec.slices]

    def step(
        self,
        slot: int,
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
            slot,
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
