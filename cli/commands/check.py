"""`slotwise check`."""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Exit, Option

from slotwise.cli import options

# By default it watches for this many slots, within these bounds.
SLOTS = 50
LEAST_SECONDS, MOST_SECONDS = 3.0, 3600.0


def command(
    cell: options.Cell = None,
    seconds: Annotated[float | None, Option(help="How long to watch. Default: 50 slots, and at least 3 s.")] = None,
    as_json: options.Json = False,
    config: options.Config = None,
    connect: options.Connect = None,
    tls_ca: options.TlsCa = None,
    insecure: options.Insecure = None,
) -> None:
    """Watch a live cell, and say what is wrong on its side. Exits with 1 if anything is."""
    from slotwise.cli.control import chosen_cell
    from slotwise.cli.display import console
    from slotwise.cli.settings import load_settings
    from slotwise.controller.check.diagnosis import diagnose
    from slotwise.controller.check.watcher import Watcher
    from slotwise.controller.settings.network import ClientSettings

    with Watcher(load_settings(ClientSettings, config, connect=connect, tls_ca=tls_ca, insecure=insecure)) as service:
        spec = chosen_cell(service, cell).cell
        cell_id = spec.cell_id
        if seconds is None:
            seconds = min(max(SLOTS * spec.slot_seconds, LEAST_SECONDS), MOST_SECONDS)
        console(stderr=True).print(f"Watching {cell_id} for up to {seconds:g} s.")
        watched = service.watch(cell_id, seconds)

    findings = diagnose(watched, seconds)
    faults = sum(finding.fault for finding in findings)
    if as_json:
        print(json.dumps({"cell": cell_id, "reports": len(watched.records), "findings": [*map(asdict, findings)]}))
    else:
        screen = console()
        for finding in findings:
            kind = "FAULT" if finding.fault else "note"
            screen.print(f"{kind} ({finding.topic}): {finding.seen}\n    {finding.remedy}", soft_wrap=True)
        screen.print(f"Faults in {len(watched.records):,} reports: {faults or 'none'}.")
    raise Exit(1 if faults else 0)
