"""`slotwise status`."""

import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from typer import Option

from slotwise.cli import options


def command(
    config: options.Config = None,
    connect: options.Connect = None,
    cell: Annotated[str | None, Option(help="Only this cell.")] = None,
    as_json: options.Json = False,
    tls_ca: options.TlsCa = None,
    insecure: options.Insecure = None,
) -> None:
    """Show a running service's cells, their SLAs and notices, and its faults."""
    from google.protobuf.json_format import MessageToDict
    from rich.table import Column, Table

    from slotwise.cli.control import reach
    from slotwise.cli.display import console, number
    from slotwise.controller.transport.wire import MODE_NAMES, read_spec

    with reach(config, connect, tls_ca, insecure) as service:
        answer = service.status(cell or "")
    if as_json:
        plain = MessageToDict(answer, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
        for shown, status in zip(plain["cells"], answer.cells):
            spec = read_spec(status.cell)
            shown["cell"] = {"problem": spec.problem, **spec.model_dump(mode="json")}
            shown |= {"mode": MODE_NAMES[status.mode], "policy_version": status.policy_version}
            shown["unit_figures"] = {name: figure.values[:] for name, figure in status.unit_figures.items()}
        print(json.dumps(plain))
        return

    screen = console()
    screen.print(f"Slotwise {answer.release} at {service.settings.connect}; open cells: {len(answer.cells)}")
    figures = ("version", "decisions", "late", "updates", "QoS lost: policy / rule")
    named = [Column(title, overflow="fold") for title in ("cell", "policy", "mode")]
    table = Table(
        *named, *(Column(title, justify="right", overflow="fold") for title in figures), box=None, pad_edge=False
    )
    notes = [f"Fault in the {part}: {fault}" for part, fault in sorted(answer.faults.items())]
    for status in answer.cells:
        name, counts = status.cell.cell_id, status.counts
        counted = (status.policy_version, counts["decisions"], counts["late_decisions"], counts["updates"])
        compared = f"{number(counts['policy_qos_lost'])} / {number(counts['rule_qos_lost'])}"
        table.add_row(name, status.policy, MODE_NAMES[status.mode], *map(number, counted), compared)
        notes += [f"{name}: {notice}" for notice in status.notices]
        if status.last_error:
            notes.append(f"{name}: the last bad report: {status.last_error}")
    if answer.cells:
        screen.print(table)
    slas = [
        row
        for status in answer.cells
        if "sla_met" in status.unit_figures
        for row in _sla_rows(status, read_spec(status.cell).unit_names)
    ]
    if slas:
        titles = ("cell", "slice", "SLA", "windows missed", "blocks missing")
        table = Table(*(Column(title, overflow="fold") for title in titles), box=None, pad_edge=False)
        for row in slas:
            table.add_row(*row)
        screen.print("", table)
    for note in notes:
        screen.print(note, soft_wrap=True)


def _sla_rows(status: Any, names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for index, name in enumerate(names):
        of = {key: figure.values[index] for key, figure in status.unit_figures.items()}
        if of["has_sla"]:
            state = "given up" if of["sla_given_up"] else "met" if of["sla_met"] else "missed"
            missed = f"{of['sla_missed_windows_total']:,.0f} of {of['sla_windows_total']:,.0f}"
            missing = f"{of['sla_missing_blocks']:,.0f}" if of["sla_given_up"] else ""
            yield (
                status.cell.cell_id,
                name,
                state if of["sla_windows_total"] or missing else "not yet known",
                missed,
                missing,
            )
