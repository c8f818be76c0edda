"""`slotwise status`."""

import json
from typing import Annotated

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
    """Show a running service's cells and faults."""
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
    for note in notes:
        screen.print(note, soft_wrap=True)
