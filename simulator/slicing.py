"""A simulated slicing cell, and the scenario file that describes one."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from slotwise.controller.core.spec import Name
from slotwise.controller.errors import InputError, validated
from slotwise.controller.problems.slicing.link import Link, Queue, Requirement
from slotwise.controller.problems.slicing.rule import apportion
from slotwise.controller.problems.slicing.spec import MAX_SLICES, SliceSpec, SlicingReport, SlicingSpec
from slotwise.simulator.traffic import Channel, TcpFlows, Traffic, efficiencies, on_off_arrivals
from slotwise.simulator.world import Counts

PACKET_COUNTS = ("offered", "served", "lost")


class SliceScenario(SliceSpec):
    queue_packets: int = Field(1500, ge=1, le=10**9)
    traffic: tuple[Traffic, ...] = Field(min_length=1, max_length=1000)
    channel: Channel | None = None
    # If given, each user that is on is a TCP flow with this round trip, and sends what its window allows.
    tcp_rtt_slots: int | None = Field(None, ge=1, le=100_000)

    @model_validator(mode="after")
    def _limit_is_in_packets(self) -> Self:
        if self.queue_limit_bytes is not None:
            raise ValueError("a scenario gives the queue's size as queue_packets, not queue_limit_bytes")
        return self

    @property
    def mean_packets(self) -> float:
        seconds = sum(phase.seconds for phase in self.traffic)
        return sum(phase.mean_packets * phase.seconds for phase in self.traffic) / seconds


class SlicingScenario(SlicingSpec):
    """A cell's description, with its traffic. A packet is block_bytes long."""

    cell_id: Name = "simulated"
    slots: int = Field(100_000, ge=1)
    block_bytes: float = Field(512, ge=1, le=1e12)
    slices: tuple[SliceScenario, ...] = Field(min_length=1, max_length=MAX_SLICES)
    reports_loss: bool = True
    reports_latency: bool = True

    def cell_spec(self) -> SlicingSpec:
        slices = [
            part.model_dump(include=set(SliceSpec.model_fields))
            | {"queue_limit_bytes": part.queue_packets * self.block_bytes}
            for part in self.slices
        ]
        return validated(SlicingSpec, self.model_dump(exclude={"slots"}) | {"slices": slices}, "scenario")

    def world(self, seed: int, traces: Sequence[Path] = ()) -> "SlicingWorld":
        return SlicingWorld(self, seed, traces)


class SlicingWorld:
    def __init__(self, scenario: SlicingScenario, seed: int, traces: Sequence[Path]) -> None:
        if traces and len(traces) != len(scenario.slices):
            names = ", ".join(part.name for part in scenario.slices)
            raise InputError(f"give one --trace for each slice, in the order {names}; got {len(traces)}")
        self.spec = scenario.cell_spec()
        self.natural_slots = scenario.slots
        self.notes = [] if traces else ["Traffic is synthetic: on-off users, as the scenario describes them."]
        self.link = Link(self.spec, [Queue(Requirement(part, self.spec.block_bytes)) for part in self.spec.slices])
        rngs = np.random.default_rng(seed).spawn(2 * len(scenario.slices))
        sources: list[Iterator[int]] = []
        channels: list[Iterator[float]] = []
        for index, part in enumerate(scenario.slices):
            rng = rngs[2 * index]
            if traces:
                sources.append(self._replay(traces[index], part, rng))
            else:
                sources.append(on_off_arrivals(part.traffic, scenario.slot_seconds, rng))
            channels.append(efficiencies(part.channel, rngs[2 * index + 1]) if part.channel else repeat(1.0))
        self._slots = zip(zip(*sources), zip(*channels))
        self._delivered = 0.0
        self._fades = any(part.channel for part in scenario.slices)
        # The part of a packet that each slice has sent already.
        self._begun = [0.0] * len(scenario.slices)
        self._tcp = {
            index: TcpFlows(part.tcp_rtt_slots)
            for index, part in enumerate(scenario.slices)
            if part.tcp_rtt_slots and not traces
        }
        # The coming slot's arrivals and channel. No controller sees them; the clairvoyant reference does.
        self.coming: tuple[Sequence[int], Sequence[float]] = self._draw()

    def _draw(self) -> tuple[Sequence[int], Sequence[float]]:
        users, channel = next(self._slots)
        if not self._tcp:
            return users, channel
        arrivals = list(users)
        for index, flows in self._tcp.items():
            arrivals[index] = flows.send(users[index], self.link.queues[index].served, self.link.queues[index].lost)
        return arrivals, channel

    def _replay(self, path: Path, part: SliceScenario, rng: np.random.Generator) -> Iterator[int]:
        from slotwise.simulator.traces.traffic import replay_traffic

        arrivals, note = replay_traffic(path, self.spec.slot_seconds, self.spec.block_bytes, part.mean_packets, rng)
        self.notes.append(f"{part.name}: {note}")
        return arrivals

    def fallback(self) -> list[int]:
        floors = [part.min_blocks for part in self.spec.slices]
        return [
            floor + more for floor, more in zip(floors, apportion(self.spec.blocks - sum(floors), [1] * len(floors)))
        ]

    def step(self, slot: int, allocation: list[int], learning_blocks: int) -> SlicingReport:
        arrivals, channel = self.coming
        capacities = allocation
        if self._fades:
            carried = [begun + blocks * each for begun, blocks, each in zip(self._begun, allocation, channel)]
            capacities = [int(packets) for packets in carried]
            self._begun = [packets % 1 for packets in carried]
        report = self.link.step(slot, arrivals, allocation, capacities, channel)
        report.learning_blocks = learning_blocks
        self.coming = self._draw()
        return report

    def reward(self, problem: object, before: object, after: object) -> float:
        """For Gymnasium, eq. 4: the weighted QoS delivered since the last call, from each packet's true latency."""
        parts = zip(self.spec.slices, self.link.queues)
        earlier, self._delivered = (
            self._delivered,
            sum(part.weight * (its.served + its.lost - its.qos_lost) for part, its in parts),
        )
        return self._delivered - earlier

    def counts(self) -> Counts:
        return {
            f"{name}:{index}": getattr(queue, name)
            for index, queue in enumerate(self.link.queues)
            for name in (*PACKET_COUNTS, "qos_lost", "backlog")
        }

    def figures(self, start: Counts, end: Counts, slots: int) -> dict[str, Any]:
        slices = {}
        for index, part in enumerate(self.spec.slices):
            row: dict[str, float] = {
                name: round(end[f"{name}:{index}"] - start[f"{name}:{index}"]) for name in PACKET_COUNTS
            }
            row["queued"] = round(end[f"backlog:{index}"])
            row["qos_loss"] = part.weight * (end[f"qos_lost:{index}"] - start[f"qos_lost:{index}"])
            slices[part.name] = row
        total = {name: sum(row[name] for row in slices.values()) for name in (*PACKET_COUNTS, "queued", "qos_loss")}
        seconds = slots * self.spec.slot_seconds
        rates = {f"{name}_per_second": total[name] / seconds for name in ("lost", "qos_loss")}
        offered = sum(part.weight * slices[part.name]["offered"] for part in self.spec.slices)
        return {**total, **rates, "lost_or_late_percent": 100 * total["qos_loss"] / (offered or 1), "slices": slices}
