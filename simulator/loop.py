"""Runs a world against a controller, slot by slot, with the control delay between them."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

from slotwise.controller.core.messages import Decision, Report
from slotwise.simulator.world import Counts, World

# A run is read at this many evenly spaced points, for progress and for plots.
READINGS = 200


class Driver(Protocol):
    """A controller, in this process or behind gRPC."""

    def decide(self, report: Report, /) -> Decision[Any] | None:
        """None if no decision came in time."""

    def counts(self) -> Counts:
        """The controller's running totals, such as samples_forwarded."""


@dataclass(frozen=True)
class Result:
    slots: int
    wall_seconds: float
    total: dict[str, Any]
    # The last quarter.
    tail: dict[str, Any]
    # The figures of each stretch between two readings, with `slot` at its end.
    history: list[dict[str, Any]]


def simulate(
    world: World, driver: Driver, slots: int, on_progress: Callable[[int], None] | None = None, points: int = READINGS
) -> Result:
    tail_start = slots * 3 // 4
    marks = sorted({slots * index // points for index in range(points + 1)} | {tail_start})
    readings = {0: (world.counts(), driver.counts())}
    due: deque[Decision[Any] | None] = deque([None] * (world.spec.control_delay_slots + 1))
    modulus = world.spec.slot_modulus or 2**64
    held, held_slots = None, 0

    started = time.perf_counter()
    for start, end in pairwise(marks):
        for slot in range(start, end):
            if decision := due.popleft():
                held, held_slots = decision.allocation, decision.valid_slots
                report = world.step(slot % modulus, held, decision.learning_blocks)
            else:
                held_slots -= 1
                report = world.step(slot % modulus, held if held_slots > 0 else world.fallback(), 0)
            due.append(driver.decide(report))
        readings[end] = (world.counts(), driver.counts())
        if on_progress:
            on_progress(end)
    wall_seconds = time.perf_counter() - started

    def figures(start: int, end: int) -> dict[str, Any]:
        (world_start, driver_start), (world_end, driver_end) = readings[start], readings[end]
        counted = {name: count - driver_start.get(name, 0) for name, count in driver_end.items()}
        rate = counted["samples_forwarded"] / ((end - start) * world.spec.slot_seconds)
        return {**world.figures(world_start, world_end, end - start), **counted, "samples_per_second": rate}

    history = [{"slot": end, **figures(start, end)} for start, end in pairwise(marks)]
    return Result(slots, wall_seconds, figures(0, slots), figures(tail_start, slots), history)
