"""A simulated edge node, and the scenario file that describes one."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, model_validator

from slotwise.controller.core.spec import Name
from slotwise.controller.errors import InputError, validated
from slotwise.controller.problems.edge.node import Node
from slotwise.controller.problems.edge.radio import Radio
from slotwise.controller.problems.edge.spec import (
    MAX_SERVICES,
    EdgeAllocation,
    EdgeReport,
    EdgeSpec,
    ServiceSpec,
)
from slotwise.simulator.demand import Synthetic
from slotwise.simulator.edge_ledger import Ledger
from slotwise.simulator.edge_replay import Replay
from slotwise.simulator.world import Counts


class ServiceScenario(ServiceSpec):
    demand: Synthetic


class EdgeScenario(EdgeSpec):
    """A node's description, with its demand. Each service's machine is an equal part of the node."""

    cell_id: Name = "simulated"
    slots: int = Field(10_000, ge=1)
    # Whether recorded demand is played once, rather than repeated for `slots` slots.
    one_pass: bool = True
    services: tuple[ServiceScenario, ...] = Field(min_length=1, max_length=MAX_SERVICES)

    @model_validator(mode="before")
    @classmethod
    def _bandwidth_is_the_radios(cls, table: dict[str, Any]) -> dict[str, Any]:
        if "bandwidth_bps" in table:
            if "radio" in table:
                raise ValueError("give bandwidth_bps or a radio, not both")
            return table
        table = dict(table)
        rate_bps = validated(Radio, table.pop("radio", {}), "the scenario's radio").rate_bps
        return table | {"bandwidth_bps": rate_bps}

    def world(self, seed: int, traces: Sequence[Path] = ()) -> "EdgeWorld":
        return EdgeWorld(self, seed, traces)


class EdgeWorld:
    def __init__(self, scenario: EdgeScenario, seed: int, traces: Sequence[Path]) -> None:
        if len(traces) > MAX_SERVICES:
            raise InputError(f"a node has at most {MAX_SERVICES} services, one for each --trace; got {len(traces)}")
        services = [part.model_dump(exclude={"demand"}) for part in scenario.services]
        described = scenario.model_dump(include=set(EdgeSpec.model_fields))
        self.natural_slots = scenario.slots
        if traces:
            names, sizes = [part["name"] for part in services], ("cpu_cores", "memory_bytes", "bandwidth_bps")
            replay = Replay(traces, names, [described[key] for key in sizes], scenario.slot_seconds, scenario.one_pass)
            if replay.names != names:
                services = [services[0] | {"name": name} for name in replay.names]
            chunks, self.notes = replay.chunks(), replay.notes
            described |= dict(zip(sizes, replay.capacity), slot_seconds=replay.slot_seconds)
            described["unmanaged"] = sorted({*scenario.unmanaged, *replay.unrecorded})
            if scenario.one_pass:
                self.natural_slots = replay.slots
        else:
            rngs = np.random.default_rng(seed).spawn(len(services))
            sources = [part.demand.chunks(scenario.slot_seconds, rng) for part, rng in zip(scenario.services, rngs)]
            chunks = (np.stack(parts, axis=1) for parts in zip(*sources))
            kinds = " and ".join(sorted({part.demand.description for part in scenario.services}))
            self.notes = [f"Demand is synthetic: {kinds}, as the scenario describes."]
        self.spec = validated(EdgeSpec, described | {"services": services}, "scenario")
        self._node = node = Node(self.spec)
        self._ledger = Ledger(self.spec, node)
        machine = node.capacity / len(services)
        self._steps: Iterator[list[list[float]]] = chain.from_iterable(
            (chunk * machine).transpose(0, 2, 1).tolist() for chunk in chunks
        )
        # The demand of the coming slot and of those that decisions are in flight for.
        self._coming = deque(islice(self._steps, self.spec.control_delay_slots + 1))

    def fallback(self) -> EdgeAllocation:
        whole = list(self.spec.capacity) * len(self.spec.services)
        return self._node.divide(whole, whole, self.spec.blocks)

    def step(self, slot: int, allocation: EdgeAllocation, learning_blocks: int) -> EdgeReport:
        cpu, memory, bandwidth = demand = self._coming.popleft()
        self._coming.append(next(self._steps))
        granted = allocation.cpu_cores, allocation.memory_bytes, allocation.bandwidth_bps
        self._ledger.add(granted, demand)
        report = EdgeReport(slot, *granted, cpu, memory, bandwidth, learning_blocks)
        if self.spec.reports_next_demand:
            report.next_cpu_cores, report.next_memory_bytes, report.next_bandwidth_bps = self._coming[-1]
        return report

    def reward(self, problem: Any, before: Any, after: Any) -> float:
        """For Gymnasium: eq. 12, as a mean over the services."""
        return float(problem.formula(np.array(problem.outcomes(after), np.float32)).mean())

    def counts(self) -> Counts:
        return self._ledger.counts()

    def figures(self, start: Counts, end: Counts, slots: int) -> dict[str, Any]:
        return self._ledger.figures({name: count - start[name] for name, count in end.items()}, slots)
