"""A table's time column as seconds, however it is spelled. Dates become Unix time."""

import warnings
from dataclasses import replace

import numpy as np

from slotwise.simulator.traces.cells import Column
from slotwise.simulator.traces.columns import SECONDS
from slotwise.simulator.traces.recording import Floats
from slotwise.simulator.traces.table import Table, pd

# The years 2000 to 2049, as a spreadsheet counts days.
SERIAL_DAYS = (36_526, 54_789)
# Those that pandas can't work out: a drive test's, and Wireshark's with the day of the year.
SPELLINGS = ("ISO8601", "%Y.%m.%d_%H.%M.%S", "%Y/%j %H:%M:%S.%f")


def read_seconds(table: Table) -> Floats:
    """NaN where the time is missing."""
    column = table.columns.get("time") or table.columns.get("date") or table.columns["start"]
    present = ~column.missing()
    column.refuse(~present & ~present.any(), "and no other row has a time either; fill the column or delete it")
    sample = replace(column, cells=column.cells[present][:100])
    if (sample.matches(r"'?[+-]?[\d.,'\s\pZ]+([eE][+-]?\d+)?") & ~sample.matches(r"(\d\d?\.){2}(\d\d)+")).mean() >= 0.5:
        values = column.numbers()
        return values * _unit_seconds(table, column, values)
    column = column.rewritten(r"(:\d\d|^[\dhms -]+),(\d)", r"\1.\2")
    if sample.matches(r"\d+:.*|.*\ds").mean() < 0.5:
        return _dates(table, column)
    column.refuse(column.matches(r"\d+:\d\d\.\d+"), "a time that a spreadsheet has cut short; use the original export")
    lasting = (
        column.rewritten(r"^(\d+:\d\d)$", r"\1:00").rewritten("Z$").cells.where(column.matches(r".*(:[\d.]+Z?|s)"))
    )
    seconds: Floats = np.array(pd.to_timedelta(lasting, errors="coerce").dt.total_seconds())
    if np.isnan(seconds[present]).any():
        seconds = _dates(table, column.rewritten(r"^(\d)", r"1970-01-01 \1"))
    if "date" in table.columns:
        return seconds + _dates(table, table.columns["date"])
    # With no date, a jump of over half a day is midnight.
    seconds[present] = np.unwrap(seconds[present], period=SECONDS["days"])
    return seconds


def _unit_seconds(table: Table, column: Column, values: Floats) -> float:
    low, high = np.nanquantile(values, [0.05, 0.95])
    # Unix time shows its unit by its size, whatever the title says.
    if epoch := [unit for unit in (1.0, 1e-3, 1e-6, 1e-9) if low * unit > 9e8 and high * unit < 4e9]:
        return epoch[0]
    # Logs of rates count in seconds or in milliseconds, by who wrote them.
    plain = table.header.format.units.get("plain time", "" if "rate" in table.columns else "s")
    if plain == "s" and low >= SERIAL_DAYS[0] and high < SERIAL_DAYS[1]:
        plain = "days" if column.title.lower() in ("date", "datetime") else ""
    unit, option = column.unit if column.unit in SECONDS else plain, table.option(**{column.role: f"{column.title}:s"})
    column.refuse(~np.isnan(values) & (not unit), f"which could be in s, ms or days. Say which, as in:{option}")
    return SECONDS[unit]


def _dates(table: Table, column: Column) -> Floats:
    # A zone's name says nothing about the time between rows.
    text = column.rewritten(r"(:\d\d[.\d]*( [AP]M)?)(Z| [A-Z]{3,5}| [A-Z][a-z.]+ [A-Za-z. ]+)$", r"\1")
    codes, spelled = pd.factorize(text.cells.where(column.matches(r".*\d.*\d.*[-/.: ].*\d.*"), ""))
    # With dots, the day is always first. Otherwise a number above 12 shows where it is.
    day, month = (column.matches(f"{before}(1[3-9]|[23]\\d)[-/].*") for before in ("", r"\d\d?[-/]"))
    day_first = column.unit == "dmy" or (column.unit != "mdy" and (day | column.matches(r"\d\d?\..*")).any())
    column.refuse(month if day_first else day, "with day and month in another order than the other rows'")
    if column.unit not in ("dmy", "mdy") and not (day | month).any() and column.matches(r"\d\d?[-/]\d.*").any():
        dates, option = text.rewritten("[ ,T].*").cells, table.option(**{column.role: f"{column.title}:dmy"})
        other = (dates != dates[~column.missing()].iloc[0]) & ~column.missing()
        column.refuse(other, f"where day and month could be either way. Say dmy or mdy, as in:{option}")
    seconds = np.full(len(spelled), np.nan)
    with warnings.catch_warnings(action="ignore"):
        for spelling in (*SPELLINGS, None, "mixed"):
            left = np.isnan(seconds)
            stamps = pd.to_datetime(spelled[left], format=spelling, dayfirst=day_first, errors="coerce", utc=True)
            seconds[left] = (stamps - pd.Timestamp(0, tz="UTC")).total_seconds()
    column.refuse(np.isnan(seconds[codes]) & ~column.missing(), "which is no time; write it like 2024-01-31 13:45:10")
    return np.asarray(seconds[codes])
