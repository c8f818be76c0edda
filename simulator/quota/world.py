"""A simulated quota cell: it applies quotas, reports as a gNB would, and judges the SLAs by what really happened."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from slotwise.controller.errors import InputError
from slotwise.controller.problems.quota.cqi import EFFICIENCIES
from slotwise.controller.problems.quota.observation import QuotaObservation
from slotwise.controller.problems.quota.sla import BYTES_PER_MBIT, Delivery, Window
from slotwise.controller.problems.quota.spec import OptionalColumn, QuotaAllocation, QuotaReport
from slotwise.simulator.quota.description import QuotaDescription
from slotwise.simulator.quota.scheduler import STEP_TICKS, TICK_SECONDS, Lane, Scheduler, Ue
from slotwise.simulator.quota.ues import CHUNK_TICKS, Population, chunks
from slotwise.simulator.world import Counts

# From a scheduling request to the grant's use.
UPLINK_ACCESS_TICKS = 4
NO_BOUND_TICKS = 2**40
AMOUNTS = ("served", "lost", "late")


class Direction:
    """The downlink or the uplink."""

    def __init__(self, scenario: QuotaDescription, uplink: bool, populations: list[list[Population]]) -> None:
        self.prefix = "uplink_" if uplink else ""
        self._link_mbps = ((scenario.uplink_bps or 0) if uplink else scenario.link_bps) / 1e6
        ues, own = [], []
        self.lanes = []
        for part, groups in zip(scenario.slices, populations):
            bounds = [sla.latency_ms for sla in part.slas if sla.latency_ms and sla.uplink == uplink]
            self.lanes.append(lane := Lane(int(bounds[0]) if bounds else NO_BOUND_TICKS))
            for group, population in zip(part.ues, groups):
                if group.uplink == uplink:
                    own.append(population)
                    rtt_ticks = group.rtt_ms if group.traffic == "tcp" else 0.0
                    step_bytes = (group.mbps or math.inf) * BYTES_PER_MBIT * STEP_TICKS * TICK_SECONDS
                    ues += [Ue(lane, group.queue_bytes, rtt_ticks, step_bytes) for _ in range(group.count)]
        best = self._link_mbps * BYTES_PER_MBIT * TICK_SECONDS / scenario.blocks
        block_bytes = [best * efficiency for efficiency in EFFICIENCIES]
        access_ticks = UPLINK_ACCESS_TICKS if uplink else 0
        self._scheduler = Scheduler(self.lanes, ues, block_bytes, access_ticks, scenario.sharing == "turns")
        self._chunks = chunks(own) if own else None
        self._fed_ticks = 0

    def run(self, ticks: int, blocks: float, report: QuotaReport) -> list[Delivery]:
        """Fills in all this direction's columns of the report."""
        left = ticks
        while left and self._chunks:
            if not self._fed_ticks:
                self._scheduler.feed(next(self._chunks))
                self._fed_ticks = CHUNK_TICKS
            now = min(left, self._fed_ticks)
            self._scheduler.run(now, blocks)
            left, self._fed_ticks = left - now, self._fed_ticks - now
        lanes = self.lanes
        columns = {
            "used_blocks": [lane.used_blocks / ticks for lane in lanes],
            "late_ratio": [min(lane.sent_late / lane.served, 1.0) if lane.served else 0.0 for lane in lanes],
            "mean_latency_ms": [lane.byte_ticks / lane.served if lane.served else 0.0 for lane in lanes],
            "slowest_ue_mbps": [min(lane.slowest_ue_mbps, self._link_mbps) for lane in lanes],
            "served_bytes": [lane.served for lane in lanes],
            "lost_bytes": [lane.lost for lane in lanes],
        }
        deliveries = self._scheduler.drain(ticks)
        columns["backlog_bytes"] = [delivery.backlog for delivery in deliveries]
        for name, values in columns.items():
            setattr(report, self.prefix + name, values)
        return deliveries


class QuotaWorld:
    def __init__(self, scenario: QuotaDescription, seed: int, traces: Sequence[Path]) -> None:
        self.spec = spec = scenario.cell_spec()
        self.natural_slots = max(round(scenario.seconds / spec.slot_seconds), 1)
        populations = _populations(scenario, seed, traces)
        self.notes = [
            f"{part.name}: {note}"
            for part, groups in zip(spec.slices, populations)
            for population in groups
            for note in population.notes
        ]
        self.notes.append("What no file gives is synthetic: UEs, traffic and channels as the scenario describes them.")
        self._directions = [Direction(scenario, False, populations)]
        if spec.uplink_bps:
            self._directions.append(Direction(scenario, True, populations))
        self._ticks = round(spec.slot_seconds / TICK_SECONDS)
        self._windows = [[Window(sla, spec.slot_seconds) for sla in part.slas] for part in spec.slices]
        self._amounts = [[0.0, 0.0, 0.0] for _ in spec.slices]
        self._shares = [0.0] * len(spec.slices)
        self._unreported = [name for name in get_args(OptionalColumn) if name not in spec.reports]

    def fallback(self) -> QuotaAllocation:
        """No control: only the operator's bounds."""
        slices = self.spec.slices
        dedicated = [part.dedicated_share for part in slices]
        least = [max(part.floor_share or 0.0, part.dedicated_share) for part in slices]
        return QuotaAllocation(least, [part.ceiling_share for part in slices], dedicated)

    def step(self, slot: int, allocation: QuotaAllocation, learning_blocks: int) -> QuotaReport:
        blocks = self.spec.blocks
        least, dedicated = _whole(allocation.min_share, blocks), _whole(allocation.dedicated_share, blocks)
        most = [max(float(round(share * blocks)), low) for share, low in zip(allocation.max_share, least)]
        dedicated = list(map(min, dedicated, least))
        applied = [[count / blocks for count in column] for column in (least, most, dedicated)]
        report = QuotaReport(slot, applied[0], applied[1], applied[2], (), (), learning_blocks)
        deliveries = []
        for direction in self._directions:
            for lane, quota in zip(direction.lanes, zip(least, most, dedicated)):
                lane.min_blocks, lane.max_blocks, lane.dedicated_blocks = quota
            deliveries.append(direction.run(self._ticks, float(blocks - learning_blocks), report))
        ues, cqis = [], []
        for index, windows in enumerate(self._windows):
            for window in windows:
                window.add(deliveries[window.uplink][index])
            amounts, count, cqi_sum, readings = self._amounts[index], 0.0, 0.0, 0.0
            for direction, delivered in zip(self._directions, deliveries):
                delivery, lane = delivered[index], direction.lanes[index]
                amounts[0] += delivery.served
                amounts[1] += delivery.lost
                amounts[2] += delivery.late
                count, cqi_sum, readings = count + lane.ues, cqi_sum + lane.cqi_sum, readings + lane.cqi_readings
                lane.cqi_sum = lane.cqi_readings = 0.0
            self._shares[index] += applied[0][index]
            ues.append(count)
            cqis.append(cqi_sum / readings if readings else 0.0)
        report.ues, report.cqi = ues, cqis
        for name in self._unreported:
            setattr(report, name, ())
        return report

    def reward(self, problem: object, before: object, after: QuotaObservation) -> float:
        """For Gymnasium: minus the weighted share of the SLAs that the controller last saw missed."""
        return -sum(sla.weight * sla.latest.missed for sla in after.slas) / (sum(sla.weight for sla in after.slas) or 1)

    def counts(self) -> Counts:
        counts: dict[str, float] = {}
        for index, windows in enumerate(self._windows):
            counts |= {f"{name}:{index}": amount for name, amount in zip(AMOUNTS, self._amounts[index])}
            counts[f"share:{index}"] = self._shares[index]
            for place, window in enumerate(windows):
                counts[f"windows:{index}:{place}"] = window.windows
                counts[f"missed:{index}:{place}"] = window.missed
        return counts

    def figures(self, start: Counts, end: Counts, slots: int) -> dict[str, Any]:
        change = {name: end[name] - start[name] for name in end}
        mbit_seconds = slots * self.spec.slot_seconds * BYTES_PER_MBIT
        slices: dict[str, dict[str, Any]] = {}
        missed = weight = best_effort = 0.0
        for index, part in enumerate(self.spec.slices):
            served, lost, late = (change[f"{name}:{index}"] for name in AMOUNTS)
            windows = [change[f"windows:{index}:{place}"] for place in range(len(part.slas))]
            shares = [change[f"missed:{index}:{place}"] / max(count, 1) for place, count in enumerate(windows)]
            own_missed = sum(sla.weight * share for sla, share in zip(part.slas, shares))
            own_weight = sum(sla.weight for sla, count in zip(part.slas, windows) if count)
            slices[part.name] = {
                "sla_violations": own_missed / (own_weight or 1),
                "served_mbps": served / mbit_seconds,
                "late_ratio": late / max(served + lost, late, 1),
                "loss_ratio": lost / max(served + lost, 1),
                "min_share": change[f"share:{index}"] / slots,
            }
            missed, weight = missed + own_missed, weight + own_weight
            best_effort += 0 if part.slas else served / mbit_seconds
        return {
            "sla_violations": missed / (weight or 1),
            "served_mbps": sum(row["served_mbps"] for row in slices.values()),
            "best_effort_mbps": best_effort,
            "slices": slices,
        }


def _populations(scenario: QuotaDescription, seed: int, traces: Sequence[Path]) -> list[list[Population]]:
    replayed = [part.name for part in scenario.slices if any(group.traffic != "tcp" for group in part.ues)]
    if traces and len(traces) != len(replayed):
        names = ", ".join(replayed) or "there is none"
        raise InputError(
            f"give one --trace for each slice that has traffic other than TCP ({names}); got {len(traces)}"
        )
    files, rng = dict(zip(replayed, traces)), np.random.default_rng(seed)
    return [
        [Population(group, scenario.cycle_seconds, files.get(part.name), rng.spawn(1)[0]) for group in part.ues]
        for part in scenario.slices
    ]


def _whole(shares: Sequence[float], blocks: int) -> list[float]:
    """The nearest whole blocks. Where those would not fit, the ones that were rounded up most give one back."""
    counts = [float(int(share * blocks + 0.5)) for share in shares]
    while sum(counts) > blocks:
        counts[
            max(range(len(counts)), key=lambda index: (counts[index] > 0, counts[index] - shares[index] * blocks))
        ] -= 1
    return counts
