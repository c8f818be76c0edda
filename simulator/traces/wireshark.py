"""A Wireshark or tshark CSV export: one packet a row."""

import numpy as np

from slotwise.controller.errors import InputError
from slotwise.simulator.traces.clock import read_seconds
from slotwise.simulator.traces.downlink import find_downlink
from slotwise.simulator.traces.recording import Recording
from slotwise.simulator.traces.table import Table

# Far above any frame, even one that the network card merged from many.
MAX_PACKET_BYTES = 2**27


def read_capture(table: Table) -> Recording:
    time, length = table.columns["time"], table.columns["length"]
    seconds, sizes = read_seconds(table), length.numbers(whole=True)
    length.refuse((sizes < 0) | (sizes > MAX_PACKET_BYTES), "which is no packet's size in bytes; correct the row")
    rows = np.flatnonzero(~np.isnan(seconds + sizes))
    # Wireshark exports rows as they are sorted on the screen. The frame numbers undo that.
    numbers = table.columns["number"].numbers(whole=True)[rows] if "number" in table.columns else np.zeros(0)
    if numbered := len(np.unique(numbers)) == len(rows):
        rows = rows[numbers.argsort()]
    seconds, steps = seconds[rows], np.diff(seconds[rows])
    if not steps.any():
        raise InputError(f"{table.path} needs rows with a {length.title} at two or more values of {time.title}")
    # A clock goes back seldom or by little. The time since the previous packet does so often and by much, or else
    # it is a zero and then always the same.
    erratic = (steps < 0).mean() > 0.1 and (steps > 0).any() and -steps[steps < 0].sum() > np.ptp(seconds) / 2
    regular = len(steps) > 2 and seconds[0] == 0 and not steps[1:].any()
    if (titled := "delta" in time.title.lower()) or (seconds.min() < 3600 and (erratic or regular)):
        if not titled and not numbered:
            raise InputError(f"{table.path}: {time.title} goes up and down; sort it, or call a column of gaps Delta")
        seconds = seconds.cumsum()
    order = seconds.argsort(kind="stable")
    # To the microsecond, which is all that a float keeps of Unix time: every time format then replays alike.
    rows, seconds = rows[order], (seconds[order] - seconds.min()).round(6)
    down, why = find_downlink(table, rows, seconds, sizes[rows])
    note = f"{down.sum():,} of {table.rows:,} rows used, {table.rows - len(rows):,} lack a value; downlink is {why}"
    # One mean gap more, so that the last packet and the next round's first don't coincide.
    return Recording(seconds[down], sizes[rows[down]], float(seconds[-1]) * len(rows) / (len(rows) - 1), 0.0, note)
