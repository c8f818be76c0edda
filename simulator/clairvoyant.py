"""A reference that no controller can be: it sees each slot's arrivals and channel, and its decisions take no time.

What a policy loses beyond it is called avoidable. It is a scheduler like the rule, not a proven optimum.
"""

import math
from collections.abc import Sequence
from pathlib import Path

from slotwise.controller.core.messages import Decision, Report, Source
from slotwise.controller.problems.slicing.rule import Claim, divide
from slotwise.controller.problems.slicing.settings import SlicingSettings
from slotwise.simulator.loop import READINGS, Result, simulate
from slotwise.simulator.slicing import SlicingScenario, SlicingWorld
from slotwise.simulator.world import Counts


class Clairvoyant:
    def __init__(self, world: SlicingWorld) -> None:
        self._world = world
        self._floors = [part.min_blocks for part in world.spec.slices]
        self._slices = [
            (part.weight, part.grace_slots, (part.queue_limit_bytes or math.inf) / world.spec.block_bytes)
            for part in world.spec.slices
        ]

    def decide(self, report: Report) -> Decision[list[int]]:
        world, claims, settings = self._world, [], SlicingSettings()
        for index, (queue, arrivals, efficiency) in enumerate(zip(world.link.queues, *world.coming)):
            weight, grace, limit = self._slices[index]
            waiting = min(queue.backlog + arrivals, limit)
            # As many again may arrive in the next slot, and they need room.
            urgent, pressure, late = waiting + arrivals - limit, waiting / limit, False
            if grace is not None and waiting:
                due, oldest_age = queue.falling_due(grace)
                late = oldest_age > grace
                urgent = max(urgent, due if grace else waiting)
                pressure = max(pressure, min((oldest_age + 1) / (grace + 1), 1))
            worth = weight * efficiency
            need, need_worth = min(urgent, waiting) / efficiency + 0.05, worth * (settings.late_worth if late else 1)
            waiting_worth = 0.999 * worth * pressure**settings.pressure_power
            claims.append(Claim(need - 1e-6, 0.0, need_worth, waiting / efficiency, waiting_worth))
        allocation = divide(claims, self._floors, world.spec.blocks, report.slot)
        return Decision(report.slot, report.slot + 1, 1, Source.RULE, 0, allocation, 0)

    def counts(self) -> Counts:
        return {"samples_forwarded": 0}


def run_clairvoyant(
    scenario: SlicingScenario, seed: int, slots: int, traces: Sequence[Path] = (), points: int = READINGS
) -> Result:
    world = scenario.model_copy(update={"control_delay_slots": 0}).world(seed, traces)
    return simulate(world, Clairvoyant(world), slots, points=points)
