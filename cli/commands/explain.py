"""`slotwise explain`."""

import json
from collections import deque
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from slotwise.cli import options

# The rule's estimates are rebuilt from at most this many reports before a logged slot.
HISTORY_SLOTS = 10_000


def command(
    cell: Annotated[str | None, Option(help="The cell's id. Default: the only cell.")] = None,
    slot: Annotated[int | None, Option(min=0, help="A slot of the transition log. Default: the latest.")] = None,
    state_dir: options.StateDir = None,
    config: options.Config = None,
    connect: options.Connect = None,
    tls_ca: options.TlsCa = None,
    insecure: options.Insecure = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Say why a cell got its latest decision, or, with --slot or --state-dir, one in the transition log."""
    from slotwise.cli.control import chosen_cell, reach
    from slotwise.cli.settings import find_state_dir
    from slotwise.controller.errors import InputError
    from slotwise.proto.v1.admin_pb2 import ExplainRequest

    if slot is None and state_dir is None:
        with reach(config, connect, tls_ca, insecure) as service:
            request = ExplainRequest(cell_id=chosen_cell(service, cell).cell.cell_id)
            explanation = json.loads(service.call(service.admin.Explain, request).json)
    elif connect:
        raise InputError("a logged slot is read from the service's --state-dir, not through --connect")
    else:
        explanation = _from_log(find_state_dir(config, state_dir), cell, slot)
    print(json.dumps(explanation) if as_json else _in_words(explanation))


def _from_log(state_dir: Path, cell_id: str | None, slot: int | None) -> dict[str, Any]:
    """Slot numbers may repeat, and the newest is meant. The log is read twice, so that memory stays small."""
    from slotwise.controller.errors import InputError
    from slotwise.controller.explain import explain_logged
    from slotwise.controller.storage.transition_log import read_log
    from slotwise.controller.transport.wire import CODECS, read_spec

    newest = {
        record.report.cell_id: record
        for record in read_log(state_dir)
        if record.HasField("report") and cell_id in (None, record.report.cell_id) and slot in (None, record.report.slot)
    }
    if len(newest) > 1:
        raise InputError(f"the log has {len(newest)} cells, so choose one with --cell, such as {min(newest)}")
    described, records = None, deque[Any](maxlen=HISTORY_SLOTS)
    for record in read_log(state_dir) if newest else ():
        if record.cell.cell_id in newest and record.cell != described:
            described = record.cell
            records.clear()
        elif described and record.report.cell_id in newest:
            records.append(record)
            if record == newest[described.cell_id]:
                spec = read_spec(described)
                codec, positions = CODECS[spec.problem], [None, *(each.position + 1 for each in records)]
                history = (
                    (codec.read_report(each.report), codec.read_decision(each.decision), each.position == expected)
                    for each, expected in zip(records, positions)
                )
                return explain_logged(spec, history)
    what = ("decision" if slot is None else f"slot {slot}") + (f" of the cell {cell_id!r}" if cell_id else "")
    raise InputError(f"the log in {state_dir} has no {what}; `serve --transition-log-megabytes` keeps the newest")


def _in_words(explanation: dict[str, Any]) -> str:
    from slotwise.controller.explain import in_units, in_words

    seen, allocations = explanation["seen"], explanation["allocations"]
    lines = [
        "Cell {cell} reported slot {slot}, and got this decision for slot {apply_slot}.".format_map(explanation),
        *explanation["reasons"],
    ]
    for index, unit in enumerate(explanation["units"]):
        # A feature of the whole cell has one value.
        values = (f"{in_words(name)} {in_units(name, its[index % len(its)])}" for name, its in seen.items())
        lines += ["", unit, f"  seen: {', '.join(values)}"]
        for column in allocations["decided"]:
            steps = [f"{step} {in_units(column, its[column][index])}" for step, its in allocations.items()]
            lines.append(f"  {in_words(column)}: {' -> '.join(steps)}")
    return "\n".join(lines)
