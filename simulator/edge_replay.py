"""Recorded demand for an edge node: the services of all files, put on one clock and one node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from slotwise.controller.errors import InputError
from slotwise.controller.problems.edge.node import Shares
from slotwise.controller.problems.edge.spec import MAX_SERVICES, RESOURCES
from slotwise.simulator.demand import CHUNK_STEPS
from slotwise.simulator.traces.demand import read_demand
from slotwise.simulator.traces.recording import Demand

# Files whose steps differ by more than this would hold one value for most of a run.
MOST_SLOTS_A_STEP = 10_000
# The node has room for this many times the peaks of the services that keep their real sizes.
ROOM = 2
MAX_NAME_CHARS = 64


@dataclass(frozen=True)
class _Service:
    name: str
    # [step, resource]: in real units where `real`, and else in shares of an equal part of the node.
    steps: Shares
    real: list[bool]
    step_seconds: float | None


class Replay:
    def __init__(
        self,
        paths: Sequence[Path],
        names: Sequence[str],
        capacity: Sequence[float],
        slot_seconds: float,
        one_pass: bool,
    ) -> None:
        """`names`, `capacity` and `slot_seconds` are the scenario's. Each holds unless the files call for another."""
        files = [read_demand(path) for path in paths]
        recorded = [demand for demands, _ in files for demand in demands]
        if len(recorded) > MAX_SERVICES:
            raise InputError(f"a node has at most {MAX_SERVICES} services, and the traces hold {len(recorded):,}")
        services = [service for path, (demands, _) in zip(paths, files) for service in _services(path, demands)]
        self.names = _names(services, names, len(paths))
        self.notes = [
            f"{name}: {note}" if len(services) == len(paths) else note for name, (_, note) in zip(self.names, files)
        ]
        self.unrecorded = tuple(name for name in RESOURCES if not any(name in each.usage for each in recorded))
        for resource in RESOURCES:
            if lacking := sum(resource not in each.usage for each in recorded):
                self.notes.append(
                    f"{lacking} of {len(recorded)} services have no record of {resource}, and ask for none."
                )

        real = np.array([service.real for service in services])
        peaks = np.array([service.steps.max(axis=0) for service in services])
        needed = ROOM * (peaks * real).sum(axis=0) * len(services) / np.maximum(real.sum(axis=0), 1)
        self.capacity: list[float] = np.maximum(capacity, needed).tolist()
        machine = np.array(self.capacity) / len(services)
        if real.any():
            cores, memory, bps = self.capacity
            node = f"{cores:.4g} cores, {memory / 1e9:.4g} GB and {bps / 1e6:.4g} Mbit/s"
            self.notes.append(f"Amounts in real units keep their size, on a node of {node}.")

        self.slot_seconds = min((each.step_seconds for each in services if each.step_seconds), default=slot_seconds)
        self._one_pass = one_pass
        # By service: its steps as shares of `machine`, how many slots each lasts, and how many all of them do.
        self._played: list[tuple[Shares, float, int]] = []
        for name, service in zip(self.names, services):
            pace = (service.step_seconds or self.slot_seconds) / self.slot_seconds
            if pace > MOST_SLOTS_A_STEP:
                raise InputError(f"{name}: its step is over {MOST_SLOTS_A_STEP:,} times another file's; resample one")
            if pace > 1:
                self.notes.append(f"Each step of {name} is held for {pace:.4g} slots.")
            steps = service.steps / np.where(service.real, machine, 1)
            self._played.append((steps, pace, int(len(steps) * pace)))
        lengths = [slots for _, _, slots in self._played]
        self.slots = max(lengths)
        part = "the whole node" if len(services) == 1 else f"1/{len(services)} of the node"
        opening = "Otherwise, each" if real.any() else "Each"
        self.notes.append(f"{opening} recorded machine is {part}, and a slot is {self.slot_seconds:g} s.")
        if one_pass:
            stops = "; a service whose file ends sooner asks for nothing from then on" * (min(lengths) < self.slots)
            self.notes.append(f"One pass is {self.slots:,} slots{stops}. A longer run repeats it.")
        else:
            self.notes.append("Each file repeats when it ends.")

    def chunks(self) -> Iterator[Shares]:
        """[step, service, resource], as shares of an equal part of the node, without end."""
        for start in count(0, CHUNK_STEPS):
            parts = []
            for steps, pace, length in self._played:
                slots = np.arange(start, start + CHUNK_STEPS) % (self.slots if self._one_pass else length)
                parts.append(steps[(slots % length / pace).astype(int)] * (slots < length)[:, None])
            yield np.stack(parts, axis=1)


def _services(path: Path, demands: Sequence[Demand]) -> Iterator[_Service]:
    """A file of one machine is played as shares of it. The services of one file keep their sizes and their clock."""
    step_seconds = min((each.step_seconds for each in demands if each.step_seconds), default=None)
    if step_seconds and not 1e-6 <= step_seconds <= 86_400:
        raise InputError(f"{path}: its step is {step_seconds:g} s; a slot lasts from 1 µs to a day")
    several, clocks = len(demands) > 1, [each.seconds for each in demands if each.seconds is not None]
    ticks = []
    if several and step_seconds and len(clocks) == len(demands):
        ticks = [np.rint((seconds - min(each[0] for each in clocks)) / step_seconds) for seconds in clocks]
    shared = np.unique(np.concatenate(ticks or [[]]))
    for index, demand in enumerate(demands):
        steps, real = np.zeros((len(next(iter(demand.usage.values())).values), len(RESOURCES))), [False] * 3
        for name, usage in demand.usage.items():
            at = RESOURCES.index(name)
            real[at] = usage.real and (several or (usage.capacity is None and name != "bandwidth"))
            steps[:, at] = usage.values if real[at] else usage.shares
        if ticks:
            alive = (shared >= ticks[index][0]) & (shared <= ticks[index][-1])
            steps = steps[ticks[index].searchsorted(shared, "right") - 1] * alive[:, None]
        yield _Service(demand.name, steps, real, step_seconds if ticks else demand.step_seconds)


def _names(services: Sequence[_Service], given: Sequence[str], files: int) -> list[str]:
    numbers = range(1, len(services) + 1)
    if len(services) == files:
        return list(given) if len(given) == files else [f"trace-{number}" for number in numbers]
    # The end of a long name, namespace/pod/container, tells the most.
    names = [" ".join(service.name.split())[-MAX_NAME_CHARS:] for service in services]
    if len(set(names)) == len(names):
        return names
    return [f"{name} #{number}"[-MAX_NAME_CHARS:] for number, name in zip(numbers, names)]
