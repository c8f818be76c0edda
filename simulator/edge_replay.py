"""Recorded demand for an edge node: one file a service, put on one clock."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import numpy as np

from slotwise.controller.errors import InputError
from slotwise.controller.problems.edge.node import Shares
from slotwise.controller.problems.edge.spec import RESOURCES
from slotwise.simulator.demand import CHUNK_STEPS

# Files whose steps differ by more than this would hold one value for most of a run.
MOST_SLOTS_A_STEP = 10_000


class Replay:
    def __init__(self, paths: Sequence[Path], names: Sequence[str], slot_seconds: float, one_pass: bool) -> None:
        """`slot_seconds` is for files that have no clock."""
        from slotwise.simulator.traces.demand import read_demand

        files = [read_demand(path) for path in paths]
        self.slot_seconds = min((file.step_seconds for file in files if file.step_seconds), default=slot_seconds)
        self.notes: list[str] = []
        self._one_pass = one_pass
        # By file: its steps [step, resource], how many slots each lasts, and how many all of them do.
        self._files: list[tuple[Shares, float, int]] = []
        for path, name, file in zip(paths, names, files):
            found = {resource: values for resource in RESOURCES if (values := getattr(file, resource)) is not None}
            stand_in = next(iter(found))
            steps = np.stack([found.get(resource, found[stand_in]) for resource in RESOURCES], axis=1)
            pace = (file.step_seconds or self.slot_seconds) / self.slot_seconds
            if file.step_seconds and not 1e-6 <= file.step_seconds <= 86_400:
                raise InputError(f"{path}: its step is {file.step_seconds:g} s; a slot lasts from 1 µs to a day")
            if pace > MOST_SLOTS_A_STEP:
                raise InputError(f"{path}: its step is over {MOST_SLOTS_A_STEP:,} times another file's; resample one")
            self._files.append((steps, pace, int(len(steps) * pace)))
            note = f"{name}: {file.note}"
            if missing := [resource for resource in RESOURCES if resource not in found]:
                note += f" Its share of {stand_in} stands in for {' and '.join(missing)}."
            if pace > 1:
                note += f" Each step is held for {pace:.4g} slots."
            self.notes.append(note)
        lengths = [slots for _, _, slots in self._files]
        self.slots = max(lengths)
        machine = "the whole node" if len(files) == 1 else f"1/{len(files)} of the node"
        self.notes.append(f"Each recorded machine is {machine}, and a slot is {self.slot_seconds:g} s.")
        if one_pass:
            stops = "; a service whose file ends sooner asks for nothing from then on" * (min(lengths) < self.slots)
            self.notes.append(f"One pass is {self.slots:,} slots{stops}. A longer run repeats it.")
        else:
            self.notes.append("Each file repeats when it ends.")

    def chunks(self) -> Iterator[Shares]:
        """[step, service, resource], as shares of each service's machine, without end."""
        for start in count(0, CHUNK_STEPS):
            parts = []
            for steps, pace, length in self._files:
                slots = np.arange(start, start + CHUNK_STEPS) % (self.slots if self._one_pass else length)
                parts.append(steps[(slots % length / pace).astype(int)] * (slots < length)[:, None])
            yield np.stack(parts, axis=1)
