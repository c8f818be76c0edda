"""The slicing problem, as the core and the planes see it."""

import copy
import math
from collections.abc import Mapping, Sequence
from operator import sub
from typing import ClassVar

import numpy as np

from slotwise.controller.core.messages import Arrays, Columns, Floats, Proposal
from slotwise.controller.errors import ReportError
from slotwise.controller.problems.slicing import outcome
from slotwise.controller.problems.slicing.link import Link
from slotwise.controller.problems.slicing.observation import SliceObserver, SliceState, SlicingObservation
from slotwise.controller.problems.slicing.rule import Scheduler, apportion
from slotwise.controller.problems.slicing.spec import SlicingReport, SlicingSpec

Blocks = list[int]

# Table I: a queue of 1,500 is under pressure above 1,400.
PRESSED_FILL = 1400 / 1500


class Slicing:
    outcome_columns: ClassVar[tuple[str, ...]] = outcome.COLUMNS

    def __init__(self, spec: SlicingSpec) -> None:
        self.spec = spec
        self.units = [part.name for part in spec.slices]
        self.blocks = spec.blocks
        self.block_bytes = spec.block_bytes
        self.scheduler = Scheduler(spec)
        self.floor_blocks = sum(self.scheduler.floors)
        self._observers = [SliceObserver(part, spec) for part in spec.slices]
        count = len(spec.slices)
        lengths = {
            "applied_blocks": count,
            "backlog_bytes": count,
            "served_bytes": count,
            "lost_bytes": count * spec.reports_loss,
            "mean_latency_slots": count * spec.reports_latency,
            "min_latency_slots": count * spec.reports_latency_range,
            "max_latency_slots": count * spec.reports_latency_range,
            "block_bytes": count * spec.reports_block_bytes,
        }
        self._columns = Columns(lengths)
        self._optional = spec.reports_loss, spec.reports_latency, spec.reports_block_bytes
        self._delay = spec.control_delay_slots
        self._nothing_promised = [()] * count
        self._latest: list[SliceState] = []
        self._asked = [0] * count
        # By slice: blocks applied, then packets served and lost, then weighted QoS lost.
        self._totals = [[0.0] * 4 for _ in spec.slices]

    def check(self, report: SlicingReport) -> None:
        if not isinstance(report, SlicingReport):
            raise ReportError("slicing", "this is a slicing cell, so it needs a slicing report")
        self._columns.check(report)
        if not 0 <= report.learning_blocks <= self.blocks:
            raise ReportError("learning_blocks", f"must be from 0 to {self.blocks}; got {report.learning_blocks}")
        if (used := sum(report.applied_blocks) + report.learning_blocks) > self.blocks:
            raise ReportError("applied_blocks", f"with learning_blocks they come to {used}; the cell has {self.blocks}")

    def observe(self, report: SlicingReport, in_flight: Sequence[Blocks], follows: bool) -> SlicingObservation:
        size, delay, weights = self.block_bytes, self._delay, self.scheduler.weights
        promised: Sequence[Sequence[int]] = self._nothing_promised
        if delay:
            if len(in_flight) < delay:
                in_flight = [self.applied(report)] * (delay - len(in_flight)) + list(in_flight)
            promised = list(zip(*in_flight))
        lost, latency, carried = report.lost_bytes, report.mean_latency_slots, report.block_bytes
        has_lost, has_latency, has_carried = self._optional
        slices = []
        qos_lost = qos_offered = 0.0
        for index, observer in enumerate(self._observers):
            served = report.served_bytes[index] / size
            state = observer.update(
                report.applied_blocks[index],
                report.backlog_bytes[index] / size,
                served,
                lost[index] / size if has_lost else None,
                latency[index] if has_latency else None,
                carried[index] / size if has_carried else None,
                promised[index],
                follows,
            )
            slices.append(state)
            worth = weights[index] * state.efficiency
            qos_offered += worth * state.mean
            totals = self._totals[index]
            totals[0] += state.applied
            totals[1] += served
            if state.lost or state.late:
                cost = worth * (state.lost + state.late)
                qos_lost += cost
                totals[2] += state.lost * state.efficiency
                totals[3] += cost
        self._latest = slices
        return SlicingObservation(report, slices, qos_lost, qos_offered)

    def applied(self, report: SlicingReport) -> Blocks:
        return list(report.applied_blocks)

    def rule(self, observation: SlicingObservation, blocks: int) -> Proposal[Blocks]:
        return Proposal(self.complete(observation, self.scheduler.floors, blocks))

    def complete(self, observation: SlicingObservation, claimed: Blocks, blocks: int) -> Blocks:
        slices = observation.slices
        needed = self.scheduler.serve(slices, [state.urgent for state in slices], claimed, blocks)
        return self.scheduler.spread(slices, needed, blocks)

    def guard(self, allocation: Blocks, learning_blocks: int) -> Blocks:
        floors, room = self.scheduler.floors, self.blocks - learning_blocks
        feasible = len(allocation) == len(floors) and sum(allocation) <= room
        for blocks, floor in zip(allocation, floors):
            if type(blocks) is not int or blocks < floor:
                feasible = False
        if not feasible:
            asked = [*allocation, *floors[len(allocation) :]]
            extra = [int(min(blocks, room)) - floor if blocks > floor else 0 for blocks, floor in zip(asked, floors)]
            if sum(extra) > room - self.floor_blocks:
                extra = apportion(room - self.floor_blocks, extra)
            allocation = [floor + more for floor, more in zip(floors, extra)]
        return allocation

    def count(self, allocation: Blocks) -> None:
        asked = self._asked
        for index, blocks in enumerate(allocation):
            asked[index] += blocks

    def claims(self, observation: SlicingObservation) -> tuple[Blocks, Blocks, Blocks]:
        expiring, pressed = [], []
        for part, state in zip(self.spec.slices, observation.slices):
            room = math.inf if part.queue_limit_bytes is None else part.queue_limit_bytes / self.block_bytes
            over = state.waiting - PRESSED_FILL * room / state.efficiency
            due = state.urgent if part.grace_slots is not None else 0
            expiring.append(math.ceil(max(due, 0) - 1e-6))
            pressed.append(math.ceil(max(over, 0) - 1e-6))
        return self.scheduler.floors, expiring, pressed

    def cede(
        self, observation: SlicingObservation, proposal: Proposal[Blocks], wanted: int, forced: int
    ) -> tuple[Blocks, int]:
        slices, floors = observation.slices, self.scheduler.floors
        needed = proposal.needed or [
            max(math.ceil(max(state.waiting, state.urgent)), floor) for state, floor in zip(slices, floors)
        ]
        allocation = proposal.allocation
        spare = [blocks - need if blocks > need else 0 for blocks, need in zip(allocation, needed)]
        taken = sum(spare)
        if taken > wanted:
            spare, taken = apportion(wanted, spare), wanted
        if taken:
            allocation = [*map(sub, allocation, spare)]
        while taken < forced and (givers := [i for i, floor in enumerate(floors) if allocation[i] > floor]):
            allocation = list(allocation)
            allocation[min(givers, key=lambda i: (slices[i].urgent >= allocation[i] - 1, self._worth(i, slices)))] -= 1
            taken += 1
        return allocation, taken

    def twin(self, observation: SlicingObservation, with_backlog: bool) -> tuple["SlicingTwin", "Slicing"]:
        twin = SlicingTwin(self.spec)
        for queue, observer in zip(twin.link.queues, self._observers):
            queue.preload(observer.packets_by_age() if with_backlog else [])
        follower = copy.copy(self)
        follower._observers = [observer.clone() for observer in self._observers]
        follower._totals = [[0.0] * 4 for _ in self.units]
        return twin, follower

    def formula(self, outcomes: Floats) -> Floats:
        return outcome.formula(outcomes)

    def figures(self) -> Mapping[str, Sequence[float]]:
        size, latest = self.block_bytes, self._latest
        applied, served, lost, qos_lost = zip(*self._totals)
        nothing = [0.0] * len(self.units)
        return {
            "asked_blocks_total": list(self._asked),
            "applied_blocks_total": applied,
            "served_bytes_total": [packets * size for packets in served],
            "lost_bytes_total": [packets * size for packets in lost],
            "qos_lost_total": qos_lost,
            "backlog_bytes": [state.backlog * state.efficiency * size for state in latest] or nothing,
            "latency_seconds": [state.latency_slots * self.spec.slot_seconds for state in latest] or nothing,
        }

    def memory(self) -> Arrays:
        """The traffic averages that scale the policy's inputs, for a checkpoint."""
        return {"averages": np.array([observer.averages() for observer in self._observers])}

    def recall(self, memory: Arrays) -> None:
        for observer, averages in zip(self._observers, memory["averages"].tolist(), strict=True):
            observer.recall(averages)

    def _worth(self, index: int, slices: Sequence[SliceState]) -> float:
        return self.scheduler.weights[index] * (1 if self.scheduler.blind[index] else slices[index].pressure)


class SlicingTwin:
    def __init__(self, spec: SlicingSpec) -> None:
        self.link = Link(spec)

    def step(self, slot: int, real: SlicingObservation, allocation: Blocks) -> SlicingReport:
        efficiencies = [state.efficiency for state in real.slices]
        arrivals = [state.arrivals * state.efficiency for state in real.slices]
        capacities = [blocks * efficiency for blocks, efficiency in zip(allocation, efficiencies)]
        return self.link.step(slot, arrivals, allocation, capacities, efficiencies)
