"""A Colosseum or ColO-RAN log: each row is the downlink rate of one user over one period."""

import numpy as np

from slotwise.controller.errors import InputError
from slotwise.simulator.traces.clock import read_seconds
from slotwise.simulator.traces.formats import name_key
from slotwise.simulator.traces.recording import Recording
from slotwise.simulator.traces.table import Table

MAX_BITS_PER_SECOND = 1e12
# Rows further apart than this many periods have a gap between them, not jitter.
GAP_PERIODS = 1.5


def read_log(table: Table) -> Recording:
    time, rate = table.columns["time"], table.columns["rate"]
    seconds = read_seconds(table)
    # srsRAN's own dl_brate is in bit/s.
    bits = rate.numbers() * (1 if name_key(rate.title) == "dlbrate" else 1e6)
    rate.refuse((bits < 0) | (bits > MAX_BITS_PER_SECOND), "which is no link's rate; correct it or delete the row")
    users = table.columns["user"].labels()[0] if "user" in table.columns else np.zeros(table.rows, np.int32)
    rows = np.flatnonzero(~np.isnan(seconds + bits))
    rows = rows[np.lexsort((seconds[rows], users[rows]))]
    steps, same_user = np.diff(seconds[rows]).round(6), np.diff(users[rows]) == 0
    repeated = same_user & (steps == 0)
    if repeated.sum() >= same_user.sum() * 0.9:
        raise InputError(
            f"{table.path} needs rows with a rate at two or more times, and {time.title} hardly changes. "
            "If a spreadsheet rounded it, use the original log"
        )
    period = float(np.median(steps[same_user & ~repeated]))
    rows = rows[np.append(True, ~repeated)]
    rows = rows[seconds[rows].argsort(kind="stable")]
    steps = np.diff(seconds[rows]).round(6)
    # Nothing is logged while no user is attached. That is not idle traffic, so gaps are closed.
    gaps = steps > GAP_PERIODS * period
    starts = np.append(0, np.where(gaps, period, steps).cumsum())
    note = (
        f"{len(rows):,} of {table.rows:,} rows used, {table.rows - len(rows):,} skipped as repeated or incomplete; "
        f"users: {len(np.unique(users[rows])):,}; gaps closed: {gaps.sum():,}; downlink is the served rate, "
        f"not the offered one, spread over each {period * 1000:g} ms"
    )
    return Recording(starts, bits[rows] * period / 8, float(starts[-1]) + period, period, note)
