"""What the commands that talk to a running service share."""

from pathlib import Path

from slotwise.cli.settings import load_settings
from slotwise.controller.client.connection import Connection
from slotwise.controller.errors import InputError
from slotwise.controller.settings.network import ClientSettings
from slotwise.proto.v1.controller_pb2 import CellStatus


def reach(config: Path | None, connect: str | None, tls_ca: Path | None, insecure: bool | None) -> Connection:
    return Connection(load_settings(ClientSettings, config, connect=connect, tls_ca=tls_ca, insecure=insecure))


def chosen_cell(service: Connection, cell_id: str | None) -> CellStatus:
    cells = service.status(cell_id or "").cells
    if not cells:
        raise InputError("the service has no open cell")
    if len(cells) > 1:
        names = ", ".join(status.cell.cell_id for status in cells[:10])
        raise InputError(f"{len(cells)} cells are open, so choose one with --cell, such as {names}")
    return cells[0]
