"""A base station's log or a drive test: each row is the downlink rate of one user over one period."""

from pathlib import Path
from typing import Any

import numpy as np

from slotwise.controller.errors import InputError
from slotwise.simulator.traces.clock import read_seconds
from slotwise.simulator.traces.columns import named_columns
from slotwise.simulator.traces.files import SQLITE, first_bytes, unpacked
from slotwise.simulator.traces.recording import GAP_STEPS, Drive, Recording
from slotwise.simulator.traces.table import Table, pd

MAX_BITS_PER_SECOND = 1e12


def read_traffic_table(path: Path) -> Table:
    with unpacked(path) as members:
        name, stream = next(members)
        if first_bytes(stream).startswith(SQLITE):
            raise InputError(f"{path} holds demand, not traffic: use it with a scenario such as edge-paper")
        table = Table(name, stream, "traffic", named_columns(path))
        if next(members, None):
            raise InputError(f"{path} holds several files, and a slice takes one; unpack it and give one of them")
    return table


def read_log(table: Table) -> Recording:
    rows, period, note = _periods(table)
    steps = np.diff(rows["seconds"]).round(6)
    # Nothing is logged while no user is attached. That is not idle traffic, so gaps are closed.
    starts = np.append(0, np.where(steps > GAP_STEPS * period, period, steps).cumsum())
    return Recording(starts, rows["bps"].to_numpy() * period / 8, float(starts[-1]) + period, period, note)


def read_drive(path: Path) -> Drive:
    table = read_traffic_table(path)
    if not {"rate", "cqi"} <= table.columns.keys():
        raise InputError(f"{path} lacks a rate or a CQI. Name them. {table.header.example()}")
    rows, period, note = _periods(table)
    if rows["user"].nunique() > 1 or rows["cqi"].isna().all():
        raise InputError(f"{path} must hold the CQI of exactly one user; give a file for each")
    cqi = rows["cqi"].ffill().bfill().to_numpy()
    return Drive(period, cqi, rows["bps"].to_numpy(), f"{path.name}: {table.describe()}; {note}.")


def _periods(table: Table) -> tuple[Any, float, str]:
    """A row for each user and time, in order of time, and the period."""
    rate, seconds, cqi = table.columns["rate"], read_seconds(table), np.full(table.rows, np.nan)
    bps, dimension = rate.amounts()
    rate.refuse((bps > 0) & (not dimension), f"in no unit. Name it, as in:{table.option(rate=f'{rate.title}:Mbps')}")
    rate.refuse(bps > MAX_BITS_PER_SECOND, "which is no link's rate; correct it or delete the row")
    if column := table.columns.get("cqi"):
        cqi = column.numbers()
        column.refuse((cqi < 0) | (cqi > 15), "but a CQI is from 0 to 15; correct it, or leave the cell empty")
    users = pd.factorize(table.columns["user"].cells)[0] if "user" in table.columns else np.zeros(table.rows, np.int64)
    table.check_one_series("user", users, seconds)
    given = pd.DataFrame({"seconds": seconds, "user": users, "bps": bps, "cqi": cqi}).dropna(subset=["seconds", "bps"])
    rows = given.groupby(["seconds", "user"], as_index=False).mean()
    steps = rows.groupby("user")["seconds"].diff().dropna().round(6)
    if len(steps) <= (len(given) - rows["user"].nunique()) * 0.1:
        raise InputError(
            f"{table.path} needs rows with a rate at two or more times, and {table.columns['time'].title} hardly "
            "changes. If a spreadsheet rounded it, use the original log"
        )
    period = float(steps.median())
    note = (
        f"{len(given):,} of {table.rows:,} rows used; repeated times, averaged: {len(given) - len(rows):,}; users: "
        f"{rows['user'].nunique():,}; gaps closed: {(np.diff(rows['seconds']) > GAP_STEPS * period).sum():,}; "
        f"downlink is the served rate, not the offered one, over each {period * 1000:g} ms"
    )
    return rows, period, note
