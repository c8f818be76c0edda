"""Services' histories from files, put on one clock."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from slotwise.backends.sizing.history import SHARE, STEP_SECONDS, UNITS, Resource, Service
from slotwise.controller.errors import InputError
from slotwise.controller.problems.edge.spec import DAY_SECONDS
from slotwise.simulator.traces.demand import read_demand
from slotwise.simulator.traces.recording import Demand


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
