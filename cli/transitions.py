"""Turns the transition log into a table: one row for each slice or service in each transition."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import csv, parquet

from slotwise.cli.spreadsheet import as_text
from slotwise.controller.core.messages import Source
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import InputError
from slotwise.controller.storage.transition_log import read_log
from slotwise.controller.transport.wire import CODECS, read_spec
from slotwise.proto.v1.transitions_pb2 import LogRecord

ROWS_A_BATCH = 20_000
WRITERS = {".parquet": parquet.ParquetWriter, ".csv": csv.CSVWriter}
ENVELOPE = {
    "time": pa.timestamp("us", "UTC"),
    "cell": pa.string(),
    "unit": pa.string(),
    "slot": pa.uint64(),
    "apply_slot": pa.uint64(),
    "source": pa.string(),
    "policy_version": pa.uint64(),
    "decided_learning_blocks": pa.uint32(),
    "after_learning_blocks": pa.uint32(),
}


def transitions(records: Iterable[LogRecord]) -> Iterator[tuple[CellSpec, LogRecord, LogRecord]]:
    """Each report and decision with the report of the slot that it was for, if no slot between them is missing."""
    specs: dict[str, CellSpec] = {}
    runs: dict[str, deque[LogRecord]] = {}
    for record in records:
        if record.HasField("cell"):
            specs[record.cell.cell_id] = read_spec(record.cell)
        elif spec := specs.get(record.report.cell_id):
            run = runs.setdefault(spec.cell_id, deque())
            if run and record.position != run[-1].position + 1:
                run.clear()
            if len(run) > spec.control_delay_slots:
                yield spec, run.popleft(), record
            run.append(record)


def export_transitions(state_dir: Path, output: Path, cell_id: str | None) -> int:
    """Returns the number of rows. The log is read twice, so that memory stays small whatever its size."""
    suffix = output.suffix.lower()
    if suffix not in WRITERS:
        raise InputError(f"{output}: the name must end in {' or '.join(WRITERS)}")
    partial, count = output.with_name(f".{output.name}.partial"), 0
    try:
        described = (record.cell for record in read_log(state_dir) if record.HasField("cell"))
        kinds = {
            (cell.WhichOneof("problem"), *cell.cell_features, *cell.unit_features)
            for cell in described
            if cell_id in (None, cell.cell_id)
        }
        if not kinds:
            whose = f" of the cell {cell_id!r}" if cell_id else ""
            raise InputError(f"{state_dir} has no transitions{whose}; `serve --transition-log-megabytes` logs them")
        schema = _schema(kinds)
        chosen = (each for each in transitions(read_log(state_dir)) if cell_id in (None, each[0].cell_id))
        rows = (row for each in chosen for row in _rows(*each, text=as_text if suffix == ".csv" else str))
        with WRITERS[suffix](partial, schema) as writer:
            while batch := list(islice(rows, ROWS_A_BATCH)):
                writer.write_table(pa.Table.from_pylist(batch, schema))
                count += len(batch)
        partial.replace(output)
    except OSError as error:
        raise InputError(f"can't export {state_dir} to {output}: {error}") from None
    finally:
        if partial.exists():
            partial.unlink()
    return count


def _schema(kinds: set[tuple[Any, ...]]) -> Any:
    """Each kind of cell is its problem, and then its declared features."""
    columns = dict(ENVELOPE)
    for problem, *features in sorted(kinds):
        reported = [*CODECS[problem].report_columns, *(f"feature_{name}" for name in features)]
        decided = CODECS[problem].allocation_columns
        for prefix, names in (("before", reported), ("decided", decided), ("after", reported)):
            columns |= {f"{prefix}_{name}": pa.float64() for name in names}
    return pa.schema(columns)


def _rows(spec: CellSpec, before: LogRecord, after: LogRecord, text: Callable[[str], str]) -> Iterator[dict[str, Any]]:
    decision = before.decision
    envelope = {
        "time": round(before.time_seconds * 1e6),
        "cell": text(spec.cell_id),
        "slot": decision.slot,
        "apply_slot": decision.apply_slot,
        "source": Source(decision.source).name.lower(),
        "policy_version": decision.policy_version,
        "decided_learning_blocks": decision.learning_blocks,
        "after_learning_blocks": after.report.learning_blocks,
    }
    columns = {
        f"{prefix}_{field.name}": values[:]
        for prefix, message in (("before", before.report), ("decided", decision), ("after", after.report))
        for field, values in getattr(message, spec.problem).ListFields()
    }
    for prefix, report in (("before", before.report), ("after", after.report)):
        for name, feature in report.features.items():
            columns[f"{prefix}_feature_{name}"] = feature.values[:] * (len(spec.unit_names) // len(feature.values))
    for unit, *values in zip(spec.unit_names, *columns.values()):
        yield {**envelope, "unit": text(unit), **dict(zip(columns, values))}
