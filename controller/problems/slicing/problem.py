"""The slicing problem, as the core and the planes see it."""

import copy
import json
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Final

import numpy as np
from mypy_extensions import mypyc_attr

from slotwise.controller.core.columns import Columns
from slotwise.controller.core.lists import as_list, count, total
from slotwise.controller.core.messages import Arrays, Budget, Floats, Proposal
from slotwise.controller.core.problem import Capacity
from slotwise.controller.errors import ReportError
from slotwise.controller.problems.slicing import outcome
from slotwise.controller.problems.slicing.link import Link, Queue, Requirement
from slotwise.controller.problems.slicing.observation import SliceObserver, SliceState, SlicingObservation
from slotwise.controller.problems.slicing.response import Response
from slotwise.controller.problems.slicing.rule import Scheduler, apportion, divide
from slotwise.controller.problems.slicing.settings import SlicingSettings
from slotwise.controller.problems.slicing.spec import SlicingReport, SlicingSpec

Blocks = list[int]

# Table I: a queue of 1,500 is under pressure above 1,400.
PRESSED_FILL: Final = 1400 / 1500
# After a longer gap between reports, the queues are taken as they are found.
LONGEST_GAP_SLOTS: Final = 64
# Where another reward says what is good, only long-run losses beyond this share of the packets count as QoS lost.
TRADABLE_LOSS: Final = 0.1
# Saved averages with a lower channel estimate were made in an outage, and say nothing of the slice.
COLLAPSED_EFFICIENCY: Final = 0.05


class Totals:
    """One slice's running totals."""

    def __init__(self) -> None:
        self.asked_blocks = self.applied_blocks = 0
        self.served_packets = self.lost_packets = self.qos_lost = 0.0


@mypyc_attr(serializable=True)
class Slicing:
    outcome_columns: ClassVar[tuple[str, ...]] = outcome.COLUMNS

    def __init__(self, spec: SlicingSpec, by_formula: bool = True, settings: SlicingSettings | None = None) -> None:
        self.spec = spec
        self.settings = settings = settings or SlicingSettings()
        self.units = [part.name for part in spec.slices]
        self.blocks: int = spec.blocks
        self.block_bytes: float = spec.block_bytes
        self._terms = [Requirement(part, spec.block_bytes) for part in spec.slices]
        self.scheduler = Scheduler(spec, self._terms, settings)
        self.floor_blocks = sum(self.scheduler.floors)
        self.capacity = Capacity(spec.blocks, self.floor_blocks, spec.block_bytes)
        weights = self.scheduler.weights
        self._observers = [
            SliceObserver(terms, spec, weight / total(weights), settings) for terms, weight in zip(self._terms, weights)
        ]
        self._optional: tuple[bool, bool, bool, bool] = (
            spec.reports_loss,
            spec.reports_latency,
            spec.reports_latency_range,
            spec.reports_block_bytes,
        )
        self._columns = _columns(len(spec.slices), *self._optional)
        self._delay: int = spec.control_delay_slots
        self._modulus: int = spec.slot_modulus or 2**64
        self._slot = -1
        # The distance between the last two reports.
        self._period = 1
        self._by_formula = by_formula
        self._response = Response(self.scheduler.floors)
        self._latest: list[SliceState] = []
        self._totals = [Totals() for _ in spec.slices]

    def check(self, given: Any) -> SlicingReport:
        if not isinstance(given, SlicingReport):
            raise ReportError("slicing", "this is a slicing cell, so it needs a slicing report")
        report: SlicingReport = self._columns.check(given)
        if not 0 <= report.learning_blocks <= self.blocks:
            raise ReportError("learning_blocks", f"must be from 0 to {self.blocks}; got {report.learning_blocks}")
        if (used := count(as_list(report.applied_blocks)) + report.learning_blocks) > self.blocks:
            raise ReportError("applied_blocks", f"with learning_blocks they come to {used}; the cell has {self.blocks}")
        return report

    def observe(self, report: SlicingReport, in_flight: list[Blocks], follows: bool) -> SlicingObservation:
        slots = 1 if follows else 0 if self._slot < 0 else (report.slot - self._slot) % self._modulus
        if slots > LONGEST_GAP_SLOTS:
            slots = 0
        # A caller that reports every few slots holds each decision for as many.
        held_slots = max(min(slots, self._period), 1)
        self._slot, self._period = report.slot, slots
        if len(in_flight) < self._delay:
            in_flight = [list(report.applied_blocks)] * (self._delay - len(in_flight)) + in_flight
        self._latest = slices = self._read(report, slots)
        stale = self._counters_are_stale(slices)
        qos_lost = qos_offered = 0.0
        for index, state in enumerate(slices):
            promised, newest = 0, state.applied
            for allocation in in_flight:
                newest = allocation[index]
                promised += newest
            self._observers[index].forecast(state, promised, newest, held_slots, stale)
            worth, totals = self.scheduler.weights[index] * state.efficiency, self._totals[index]
            qos_offered += worth * state.mean
            qos_lost += worth * (state.lost + state.late)
            totals.applied_blocks += state.applied
            totals.served_packets += state.served * state.efficiency
            totals.lost_packets += state.lost * state.efficiency
            totals.qos_lost += worth * (state.lost + state.late)
        if not self._by_formula:
            excess = [state.usual_loss - TRADABLE_LOSS * state.mean * state.efficiency for state in slices]
            qos_lost = max(sum(excess, 0.0), 0.0)
        return SlicingObservation(report.slot, slices, qos_lost, qos_offered, not (stale or self._response.mismatched))

    def _read(self, report: SlicingReport, slots: int) -> list[SliceState]:
        size, slices = self.block_bytes, []
        has_lost, has_latency, has_range, has_carried = self._optional
        applied: list[int] = as_list(report.applied_blocks)
        backlog: list[float] = as_list(report.backlog_bytes)
        served: list[float] = as_list(report.served_bytes)
        lost, latency, carried = report.lost_bytes, report.mean_latency_slots, report.block_bytes
        for index, observer in enumerate(self._observers):
            if slots > 1:
                observer.skip(slots - 1, applied[index])
            state = observer.update(
                applied[index],
                backlog[index] / size,
                served[index] / size,
                lost[index] / size if has_lost else -1.0,
                latency[index] if has_latency else -1.0,
                carried[index] / size if has_carried else -1.0,
                slots,
            )
            if has_range:
                state.least_latency_slots = report.min_latency_slots[index]
                state.greatest_latency_slots = report.max_latency_slots[index]
            slices.append(state)
        return slices

    def _counters_are_stale(self, slices: list[SliceState]) -> bool:
        was_stale = self._response.stale_reports > 0
        self._response.update(slices)
        stale = self._response.stale_reports > 0
        if stale != was_stale:
            # While bytes and blocks are of different slots, only their long-run means say what a block carries.
            for observer in self._observers:
                observer.channel.rate = self.settings.traffic_rate if stale else self.settings.channel_rate
                observer.channel.efficiency = 1.0
        return stale

    def notices(self) -> list[str]:
        if not (self._response.stale_reports or self._response.mismatched):
            return []
        fallback = ", and blocks follow each slice's mean rate" if self._response.stale_reports else ""
        return [
            "served_bytes do not follow applied_blocks, so the counters are stale or decisions are not applied; "
            f"nothing is being learned{fallback}"
        ]

    def rule(self, observation: SlicingObservation, blocks: int) -> Proposal[Blocks]:
        scheduler = self.scheduler
        needed = divide(scheduler.claims(observation), scheduler.least(observation, blocks), blocks, observation.slot)
        return Proposal(scheduler.spread(observation, needed, blocks), None, needed)

    def complete(self, observation: SlicingObservation, claimed: Blocks, blocks: int) -> Blocks:
        needed = divide(self.scheduler.claims(observation), claimed, blocks, observation.slot)
        return self.scheduler.spread(observation, needed, blocks)

    def protect(self, observation: SlicingObservation, allocation: Blocks, blocks: int) -> Blocks:
        """A feasible allocation, with every minimum share met, and no more than a probe for a slice in outage."""
        least, slices = self.scheduler.least(observation, blocks), observation.slices
        fine, working = True, False
        for index, state in enumerate(slices):
            working = working or not state.outage
            if allocation[index] < least[index] or (state.outage and allocation[index] > least[index]):
                fine = False
        if fine or not working:
            return allocation
        extra = [0 if state.outage else max(has - due, 0) for state, has, due in zip(slices, allocation, least)]
        if sum(extra) > blocks - sum(least):
            extra = apportion(blocks - sum(least), extra)
        kept = [due + more for due, more in zip(least, extra)]
        return self.complete(observation, kept, max(sum(kept), sum(allocation)))

    def guard(self, allocation: Any, learning_blocks: int) -> Blocks:
        floors, room = self.scheduler.floors, self.blocks - learning_blocks
        if isinstance(allocation, list) and _feasible(allocation, floors, room):
            return allocation
        asked: list[Any] = [*allocation, *floors[len(allocation) :]]
        extra = [int(min(blocks, room)) - floor if blocks > floor else 0 for blocks, floor in zip(asked, floors)]
        if sum(extra) > room - self.floor_blocks:
            extra = apportion(room - self.floor_blocks, extra)
        return [floor + more for floor, more in zip(floors, extra)]

    def commit(
        self, observation: SlicingObservation, proposal: Proposal[Blocks], budget: Budget, protect: bool
    ) -> tuple[Blocks, int]:
        allocation, taken = proposal.allocation, budget.reserved
        if budget.learning_slot:
            allocation, taken = self._learning_slot(observation, budget)
        if protect:
            allocation = self.protect(observation, allocation, self.blocks - taken)
        if budget.most and not budget.learning_slot:
            allocation, ceded = self._cede(observation, allocation, _needs(observation, proposal), budget)
            taken += ceded
        for totals, blocks in zip(self._totals, allocation):
            totals.asked_blocks += blocks
        return allocation, taken

    def _learning_slot(self, observation: SlicingObservation, budget: Budget) -> tuple[Blocks, int]:
        expiring, pressed = [], []
        for part, state in zip(self.spec.slices, observation.slices):
            room = math.inf if part.queue_limit_bytes is None else part.queue_limit_bytes / self.block_bytes
            over = state.waiting - PRESSED_FILL * room / state.efficiency
            due = state.urgent if part.grace_slots is not None else 0
            expiring.append(math.ceil(max(due, 0) - 1e-6))
            pressed.append(math.ceil(max(over, 0) - 1e-6))
        claimed, taken = greedy(self.blocks, self.scheduler.floors, expiring, pressed, budget.most, budget.least)
        return self.complete(observation, claimed, self.blocks - taken), taken

    def _cede(self, observation: SlicingObservation, given: Blocks, needed: Any, budget: Budget) -> tuple[Blocks, int]:
        """Take spare blocks in proportion to each slice's surplus, and any others from where they do least harm."""
        slices, floors = observation.slices, self.scheduler.least(observation, self.blocks)
        surplus = []
        for index, blocks in enumerate(given):
            need: float = needed[index]
            surplus.append(max(blocks - math.ceil(max(need, float(floors[index]))), 0) if need < blocks else 0)
        taken = count(surplus)
        wanted = budget.take(taken)
        if taken > wanted:
            surplus, taken = apportion(wanted, surplus), wanted
        allocation = [blocks - less for blocks, less in zip(given, surplus)]
        while taken < wanted and (givers := [i for i, floor in enumerate(floors) if allocation[i] > floor]):
            harms = [(slices[i].urgent >= allocation[i] - 1, self._worth(i, slices[i]), i) for i in givers]
            allocation[min(harms)[2]] -= 1
            taken += 1
        return allocation, taken

    def twin(self, observation: SlicingObservation, with_backlog: bool) -> tuple["SlicingTwin", "Slicing"]:
        twin = SlicingTwin(self.spec, self._terms)
        for queue, observer in zip(twin.link.queues, self._observers):
            queue.preload(observer.ages.by_age(observer.backlog) if with_backlog else [], observer.ages.stride)
        follower = copy.copy(self)
        follower._observers = [observer.copy() for observer in self._observers]
        follower._response = Response(self.scheduler.floors)
        follower._totals = [Totals() for _ in self.units]
        return twin, follower

    def formula(self, outcomes: Floats) -> Floats:
        return outcome.formula(outcomes)

    def figures(self) -> Mapping[str, Sequence[float]]:
        size, latest, totals = self.block_bytes, self._latest, self._totals
        nothing = [0.0] * len(self.units)
        return {
            "asked_blocks_total": [part.asked_blocks for part in totals],
            "applied_blocks_total": [part.applied_blocks for part in totals],
            "served_bytes_total": [part.served_packets * size for part in totals],
            "lost_bytes_total": [part.lost_packets * size for part in totals],
            "qos_lost_total": [part.qos_lost for part in totals],
            "backlog_bytes": [state.backlog * state.efficiency * size for state in latest] or nothing,
            "latency_seconds": [state.latency_slots * self.spec.slot_seconds for state in latest] or nothing,
        }

    def memory(self) -> Arrays:
        """The traffic averages that scale the policy's inputs, with the names and units that they are for."""
        return {
            "averages": np.array([observer.averages() for observer in self._observers]),
            "names": np.frombuffer(json.dumps(self.units).encode(), np.uint8),
            "units": np.array([self.block_bytes, self.spec.slot_seconds]),
        }

    def recall(self, memory: Arrays) -> None:
        """Format 1 has the averages alone, in the order of the slices. Those of another slot length don't apply."""
        names = json.loads(memory["names"].tobytes()) if "names" in memory else self.units
        block_bytes, slot_seconds = memory.get("units", (self.block_bytes, self.spec.slot_seconds))
        saved = dict(zip(names, memory["averages"].tolist(), strict=True))
        for name, observer in zip(self.units, self._observers):
            if name in saved and slot_seconds == self.spec.slot_seconds and saved[name][-1] > COLLAPSED_EFFICIENCY:
                observer.recall(saved[name], float(block_bytes / self.block_bytes))

    def _worth(self, index: int, state: SliceState) -> float:
        return self.scheduler.weights[index] * (1.0 if state.need_scale else state.pressure)


def greedy(blocks: int, floors: Blocks, expiring: Blocks, pressed: Blocks, most: int, least: int) -> tuple[Blocks, int]:
    """Solve eq. 17: after `least` for learning, expiring packets, then backlog over the threshold, then learning.

    Returns each slice's claim and the blocks for learning.
    """
    claimed = list(floors)
    assured = min(least, most, blocks - sum(floors))
    left = blocks - sum(floors) - assured
    # A block that meets both kinds of claim at once goes first.
    for levels in ([*map(min, expiring, pressed)], expiring, pressed):
        for index, level in enumerate(levels):
            more = min(max(level - claimed[index], 0), left)
            claimed[index] += more
            left -= more
    return claimed, min(most, assured + left)


@lru_cache(maxsize=64)
def _columns(slices: int, loss: bool, latency: bool, latency_range: bool, block_bytes: bool) -> Columns:
    """Cells of one shape share it, which keeps it in the processor's cache when there are thousands."""
    lengths = {
        "applied_blocks": slices,
        "backlog_bytes": slices,
        "served_bytes": slices,
        "lost_bytes": slices * loss,
        "mean_latency_slots": slices * latency,
        "min_latency_slots": slices * latency_range,
        "max_latency_slots": slices * latency_range,
        "block_bytes": slices * block_bytes,
    }
    return Columns(lengths, whole="applied_blocks")


def _needs(observation: SlicingObservation, proposal: Proposal[Any]) -> Any:
    """The policy's estimate by slice, in any kind of sequence; failing that, what is waiting or urgent."""
    if proposal.needed is not None and len(proposal.needed) == len(observation.slices):
        return proposal.needed
    return [max(state.waiting, state.urgent) for state in observation.slices]


def _feasible(allocation: list[Any], floors: Blocks, room: int) -> bool:
    for blocks, floor in zip(allocation, floors):
        if type(blocks) is not int or blocks < floor:
            return False
        room -= blocks
    return room >= 0 and len(allocation) == len(floors)


class SlicingTwin:
    def __init__(self, spec: SlicingSpec, terms: list[Requirement] | None = None) -> None:
        terms = terms or [Requirement(part, spec.block_bytes) for part in spec.slices]
        self.link = Link(spec, [Queue(part, exact=False) for part in terms])

    def step(self, slot: int, real: SlicingObservation, allocation: Blocks) -> SlicingReport:
        efficiencies = [state.efficiency for state in real.slices]
        arrivals = [state.arrivals * state.efficiency for state in real.slices]
        capacities = [0.0 if state.outage else has * state.efficiency for has, state in zip(allocation, real.slices)]
        return self.link.step(slot, arrivals, allocation, capacities, efficiencies)
