"""What is known of each service: its use on a regular clock, and how it is sized today."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slotwise.controller.errors import InputError
from slotwise.controller.problems.edge.spec import DAY_SECONDS
from slotwise.simulator.traces.demand import read_demand
from slotwise.simulator.traces.recording import Demand

# With the unit of a real amount. Any other is a `SHARE` of the service's machine.
UNITS = {"cpu": "cores", "memory": "bytes"}
SHARE = "share"
STEP_SECONDS = 300
MAX_DAYS = 90
# A size is learned from one day at least, and replayed on another. Each part needs this many measured steps.
FEWEST_DAYS = 2
FEWEST_STEPS = 12
UNSEEN_SHARE = 0.25


@dataclass
class Resource:
    unit: str
    # One value a step, NaN where nothing was measured: CPU's mean in the step, and memory's peak.
    use: NDArray[np.float32]
    request: float | None = None
    limit: float | None = None
    # The mean and the peak of a file's own samples, which may be finer than the steps.
    sampled: tuple[float, float] | None = None
    # What the size must not fall below, whatever the use shows.
    least: float = 0.0
    # Why no patch may change it.
    held_by: str = ""


class Container(NamedTuple):
    namespace: str
    kind: str
    workload: str
    name: str


@dataclass
class Service:
    name: str
    # None if the history has no clock.
    step_seconds: int | None
    # All of one length. With several replicas, the use is that of the busiest.
    resources: dict[str, Resource]
    replicas: float = 1.0
    container: Container | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return len(next(iter(self.resources.values())).use)

    @property
    def days(self) -> float:
        return self.steps * (self.step_seconds or 0) / DAY_SECONDS

    @property
    def seen_steps(self) -> int:
        """How many steps a replayed size may learn from. The rest are unseen."""
        return self.steps - max(round(UNSEEN_SHARE * self.steps), DAY_SECONDS // (self.step_seconds or DAY_SECONDS), 1)

    @property
    def is_guaranteed(self) -> bool:
        """A lower request would end that QoS class, and a lower limit could throttle or kill."""
        pinned = [each.request is not None and each.request == each.limit for each in self.resources.values()]
        return self.container is not None and pinned == [True, True]

    def too_short(self) -> str | None:
        if not self.step_seconds:
            return "the file has no time column; give --step-seconds"
        if self.days < FEWEST_DAYS:
            return f"a size needs {FEWEST_DAYS} days"
        for name, resource in self.resources.items():
            seen, unseen = (int(np.isfinite(part).sum()) for part in np.split(resource.use, [self.seen_steps]))
            if min(seen, unseen) < FEWEST_STEPS:
                return f"{name} has {seen} samples to learn from and {unseen} to replay, and each needs {FEWEST_STEPS}"
        return None


def from_files(paths: Sequence[Path], days: int, step_seconds: float | None) -> tuple[list[Service], list[str]]:
    """The services and a note for each file. Files that give one service different resources are joined."""
    found: dict[str, list[Demand]] = {}
    notes = []
    for path in paths:
        demands, note = read_demand(path)
        notes.append(note)
        for demand in demands:
            parts = found.setdefault(demand.name, [])
            if again := [name for part in parts for name in UNITS if name in part.usage and name in demand.usage]:
                raise InputError(
                    f"{path}: {demand.name!r} has its {again[0]} in another file too. "
                    "If they are one service, join the files; if not, rename one"
                )
            parts += [demand] * bool(UNITS.keys() & demand.usage.keys())
    services = [_on_one_clock(name, parts, days, step_seconds) for name, parts in found.items() if parts]
    if not services:
        raise InputError("the files hold neither CPU nor memory, which are what is sized")
    return services, notes


def _on_one_clock(name: str, parts: Sequence[Demand], days: int, given_seconds: float | None) -> Service:
    """The last `days`, in steps of five minutes or the multiple of that which the file has."""
    recorded = [(key, part.usage[key], part.seconds) for part in parts for key in UNITS if key in part.usage]
    timed = bool(given_seconds) or all(seconds is not None for _, _, seconds in recorded)
    row_seconds = given_seconds or STEP_SECONDS
    clocks = [row_seconds * np.arange(-len(each.values), 0) if at is None else at for _, each, at in recorded]
    own_seconds = max(row_seconds if part.seconds is None else part.step_seconds or 0 for part in parts)
    step = STEP_SECONDS * max(round(own_seconds / STEP_SECONDS), 1)
    end = max(clock[-1] for clock in clocks)
    # Counted back from the end. Half a sample's allowance keeps jitter from moving it into the next step.
    ages = [((end - clock + min(own_seconds, step) / 2) // step).astype(np.int64) for clock in clocks]
    kept = [age < max(days * DAY_SECONDS // step, 1) for age in ages]
    steps = max(int(age[keep].max(initial=0)) for age, keep in zip(ages, kept)) + 1
    resources = {}
    for (key, usage, _), age, keep in zip(recorded, ages, kept):
        places, values, use = steps - 1 - age[keep], usage.values[keep], np.full(steps, np.nan)
        if key == "memory":
            np.fmax.at(use, places, values)
        else:
            counts = np.bincount(places, minlength=steps)
            np.divide(np.bincount(places, values, steps), counts, out=use, where=counts > 0)
        # A machine's size is what is set aside for it today.
        limit = None if usage.capacity is None else float(usage.capacity[-1])
        if keep.any():
            unit, sampled = UNITS[key] if usage.real else SHARE, (values.mean(), values.max())
            resources[key] = Resource(unit, use.astype(np.float32), usage.request or limit, limit, sampled)
    return Service(name, step if timed else None, resources)
