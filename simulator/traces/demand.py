"""Recorded demand for CPU, memory and bandwidth, from any of the formats."""

from pathlib import Path

from slotwise.simulator.traces.azure import read_azure
from slotwise.simulator.traces.columns import named_columns
from slotwise.simulator.traces.files import SQLITE, first_bytes, unpacked
from slotwise.simulator.traces.recording import Demand


def read_demand(path: Path) -> tuple[list[Demand], str]:
    """Every service in the file, and a note on how it was read."""
    found = []
    with unpacked(path) as members:
        for name, stream in members:
            if first_bytes(stream).startswith(SQLITE):
                found.append(read_azure(name, stream))
            else:
                # Only text needs the data extra.
                from slotwise.simulator.traces.table import Table
                from slotwise.simulator.traces.usage import read_usage

                found.append(read_usage(Table(name, stream, "demand", named_columns(path))))
    return [service for services, _ in found for service in services], "\n".join(note for _, note in found)
