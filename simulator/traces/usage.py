"""Demand in a table: every service that it holds, in real units where it gives them."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from slotwise.controller.errors import InputError
from slotwise.controller.problems.edge.spec import RESOURCES
from slotwise.simulator.traces.cells import Column
from slotwise.simulator.traces.clock import read_seconds
from slotwise.simulator.traces.formats import ALIBABA, DOCKER
from slotwise.simulator.traces.recording import GAP_STEPS, Demand, Floats, Usage
from slotwise.simulator.traces.table import Table, pd


def read_usage(table: Table) -> tuple[list[Demand], str]:
    path, columns = table.path, table.columns
    measured = {name: _measured(table, name) for name in RESOURCES if name in columns}
    timed = "time" in columns or "date" in columns
    # Rows with a start and no clock are requests: those that come together, or from different machines, all count.
    requests = "start" in columns and not timed
    seconds = read_seconds(table) if timed or requests else np.arange(table.rows, dtype=np.float64)
    codes, names = np.zeros(table.rows, np.int64), [""]
    if "service" in columns and (not requests or "service" in table.header.named):
        codes, names = pd.factorize(columns["service"].rewritten("\u00a0", " ").cells)
    if not requests:
        table.check_one_series("service", codes, seconds)
    rows, stem = np.lexsort((seconds, codes)), re.sub(r"(?i)(\.(csv|tsv|txt|json|gz))+$", "", path.name)
    services, used, gaps = [], 0, 0
    for name, own in zip(names, np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1)):
        present = {key: parts[:, own] for key, (parts, _) in measured.items() if not np.isnan(parts[0, own]).all()}
        # Where other rows have a capacity, 0 is a stopped machine. Where none has, it is no limit.
        checks = [(use >= 0) & ((limit > 0) | ~(limit > 0).any()) for use, limit, _ in present.values()]
        if present and (whole := np.all([~np.isnan(seconds[own]), *checks], axis=0)).any():
            times, starts = np.unique((seconds[own] if timed else np.arange(len(own)))[whole], return_index=True)
            usage = {key: _averaged(parts[:, whole], starts, measured[key][1]) for key, parts in present.items()}
            step = float(f"{np.quantile(np.diff(times), 0.5, method='lower'):.6g}") if len(times) > 1 else 0
            services.append(Demand(name or stem, usage, *((times, step or None) if timed else ())))
            used, gaps = used + whole.sum(), gaps + (np.diff(times) > GAP_STEPS * step).sum()
    if not services:
        raise InputError(f"{path}: no row of {table.describe()} is complete, with a capacity above 0 if it needs one")
    steps = sum(len(each.seconds) for each in services if each.seconds is not None)
    if used > steps == len(services):
        raise InputError(f"{path}: every row has the same time; write it in full, or delete that column")
    clock = f"repeated times, averaged: {used - steps:,}; gaps: {gaps:,}" if timed else "one row a step"
    return services, (
        f"{path.name}: {table.describe()}; {used:,} of {table.rows:,} rows complete; "
        f"services: {len(services):,}; {clock}{', in order of start' * requests}."
    )


def _averaged(parts: Floats, starts: Any, real: bool) -> Usage:
    use, limit = np.add.reduceat(parts[:2], starts, axis=1) / np.diff(starts, append=parts.shape[1])
    return Usage(use, real, limit if limit[0] > 0 else None, next(iter(parts[2, parts[2] > 0][-1:].tolist()), None))


def _measured(table: Table, name: str) -> tuple[Floats, bool]:
    """The use, the capacity and the request by row, NaN where unknown, and whether they are in real units."""
    column, unknown = table.columns[name], np.full(table.rows, np.nan)
    limit, outward, asked = (table.columns.get(f"{name}_{part}") for part in ("capacity", "out", "request"))
    if table.header.format is DOCKER and name == "memory":
        column, limit = column.rewritten(" / .*"), column.rewritten(".* / ")
    used, dimension = _amounts(table, column, limit)
    if outward:
        # A link carries both directions at once, so the busier one is what it must fit.
        used = np.fmax(used, _amounts(table, outward, column, dimension)[0])
    capacity, of_capacity = unknown, ""
    if limit:
        capacity, of_capacity = _amounts(table, limit, *((None,) if dimension == "share" else (column, dimension)))
    if dimension == "share":
        fix = table.option(**{name: f"{column.title}:{'%core' if name == 'cpu' else '%'}"})
        over = (used > 1.1) & (not table.header.format.signature)
        column.refuse(over, f"well over the whole machine. If it is in another unit, name it, as in:{fix}")
        if of_capacity == "real" and (capacity > 0).any():
            used, dimension = used * np.where(capacity > 0, capacity, np.nan), "real"
    elif limit and (over := (used > 2 * capacity) & (capacity > 0)).sum() > (capacity > 0).sum() / 2:
        fix = table.option(**{each.role: f"{each.title}:{each.unit or 'UNIT'}" for each in (column, limit)})
        column.refuse(over, f"far above {limit.title}, as most rows are. Name both units:{fix}")
    if dimension == "real":
        return np.array([used, capacity, _amounts(table, asked, column, "real")[0] if asked else unknown]), True
    if dimension != "share" and limit:
        used = used / np.where(capacity > 0, capacity, np.nan)
    elif dimension == "ratio" and name == "bandwidth":
        used = used / (np.nanmax(used, initial=0) or 1)
    elif dimension != "share":
        used = _bare_shares(table, column, used, 0 if dimension else 1)
    return np.array([used, unknown, unknown]), False


def _amounts(table: Table, column: Column, beside: Column | None, wanted: str | None = None) -> tuple[Floats, str]:
    """A column with no unit has that of the one `beside` it. Alibaba marks a failed measurement with -1 or 101."""
    column = column.rewritten(r"^(-1|101)(\.0)?$") if table.header.format is ALIBABA else column
    values, dimension = replace(column, unit=column.unit or (beside.unit if beside else "")).amounts()
    if wanted not in (None, dimension):
        fix = table.option(**{column.role: f"{column.title}:UNIT"})
        column.refuse(values > 0, f"in a unit that doesn't go with the use's. Name it:{fix}")
    return values, dimension


def _bare_shares(table: Table, column: Column, used: Floats, most: float) -> Floats:
    """With no unit and no capacity, `cpu` is a fraction. A utilisation is in percent if it can't be a fraction."""
    name, header, is_utilisation = column.role, table.header, "util" in column.title.lower()
    if np.isin(used, range(1024)).all() and any("%" in header.titles[at] for at in header.unread()) and name == "cpu":
        column.refuse(used >= 0, f"a processor's number, so name the columns. {header.example(service=column.title)}")
    if is_utilisation and (used > 1).mean() > 0.5 and not (used > 110).any():
        return used / 100
    fix = f"Give a column {name}_capacity, or name the unit, as in:{table.option(**{name: f'{column.title}:%'})}"
    column.refuse(is_utilisation & (used > 0), f"which could be a fraction or in percent. {fix}")
    column.refuse(used > most + 1e-6, f"which is no fraction of a machine. {fix}")
    return used
