"""Wires a testbed to a controller for `slotwise bridge`, and shows how it went."""

import gc
import math
import signal
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from rich.table import Table

from slotwise.cli.display import console, number
from slotwise.controller.bridge.journal import Journal
from slotwise.controller.bridge.loop import COUNTS, Bridge, Controller
from slotwise.controller.bridge.remote import Remote
from slotwise.controller.bridge.testbed import Description, Testbed
from slotwise.controller.core.plugins import find
from slotwise.controller.logs import log
from slotwise.controller.settings.network import ClientSettings
from slotwise.controller.settings.service import ServiceSettings
from slotwise.controller.settings.toml import read_toml

UNITS_A_TABLE = 4


def run_bridge(
    name: str,
    file: Path,
    settings: ServiceSettings | ClientSettings,
    state_dir: Path,
    dry_run: bool,
    seconds: float | None,
    status_seconds: float,
) -> dict[str, Any]:
    """With the settings of a service, the controller is embedded."""
    table = {"cell_id": name, **read_toml(file)}
    plug_in = find("testbeds", name)
    journal = Journal(state_dir, name, str(table["cell_id"]), getattr(plug_in, "outlasts_reboot", False))
    with ExitStack() as stack:
        if not dry_run:
            stack.enter_context(journal.lock())
        earlier = journal.read()
        if earlier is not None:
            log.warning("earlier_bridge_did_not_restore", {"file": journal.path})
        description = Description(table, str(file), earlier or {})
        testbed: Testbed = stack.enter_context(closing(plug_in(description)))
        controller: Controller
        if isinstance(settings, ServiceSettings):
            from slotwise.controller.embedded import Embedded

            controller = stack.enter_context(Embedded(testbed.spec, settings))
        else:
            controller = stack.enter_context(closing(Remote(testbed.spec, settings)))

        signals: list[int] = []
        for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            # Under nohup, a hang-up stays ignored.
            if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN:
                stack.callback(signal.signal, each, signal.signal(each, lambda caught, _: signals.append(caught)))
        record = partial(journal.write, description.found)
        if not dry_run:
            record()
        bridge = Bridge(testbed, controller, dry_run=dry_run, changed=earlier is not None, before_change=record)
        # A full collection that walked all that was imported would miss slots.
        gc.freeze()
        log.info("bridge_started", {"testbed": name, "cell": testbed.spec.cell_id, "dry_run": dry_run})
        end = time.monotonic() + (math.inf if seconds is None else seconds)
        try:
            bridge.run(lambda: bool(signals) or time.monotonic() >= end, status_seconds)
        finally:
            if not (dry_run or bridge.changed):
                journal.clear()
        return bridge.summary()


def show_bridge(summary: dict[str, Any]) -> None:
    """Asked and applied are means over the slots."""
    screen, units = console(), list(summary["units"].items())
    screen.print(f"cell {summary['cell']}{' (dry run: nothing was changed)' if summary['dry_run'] else ''}")
    for start in range(0, len(units), UNITS_A_TABLE):
        shown = dict(units[start : start + UNITS_A_TABLE])
        table = Table("", box=None, pad_edge=False)
        for unit in shown:
            table.add_column(unit, justify="right", overflow="fold")
        for name in units[0][1]:
            label = f"mean {name}" if name.startswith(("asked_", "applied_")) else name
            table.add_row(label.replace("_", " "), *(number(figures[name]) for figures in shown.values()))
        screen.print(table)
    screen.print(", ".join(f"{name.replace('_', ' ')} {summary[name]:,}" for name in COUNTS))
