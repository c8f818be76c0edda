"""`slotwise rollback`."""

from datetime import datetime
from typing import Annotated

from typer import Argument

from slotwise.cli import options


def command(
    version: Annotated[int | None, Argument(min=0, max=2**63, help="Leave it out to list the kept versions.")] = None,
    config: options.Config = None,
    connect: options.Connect = None,
    cell: options.Cell = None,
    tls_ca: options.TlsCa = None,
    insecure: options.Insecure = None,
) -> None:
    """Return a cell's policy to a kept version."""
    from slotwise.cli.control import chosen_cell, reach
    from slotwise.proto.v1.admin_pb2 import ListVersionsRequest, RollbackRequest

    with reach(config, connect, tls_ca, insecure) as service:
        status = chosen_cell(service, cell)
        cell = status.cell.cell_id
        if version is not None:
            live = service.call(service.admin.Rollback, RollbackRequest(cell_id=cell, version=version)).policy_version
            print(f"The weights of version {version} are live in {cell}, as version {live}")
            return
        kept = service.call(service.admin.ListVersions, ListVersionsRequest(cell_id=cell)).versions
    print(f"{cell} runs version {status.policy_version}. {'Kept:' if kept else 'None is kept yet.'}")
    for each in kept:
        print(f"{each.version:>10}  {datetime.fromtimestamp(each.saved_at_seconds).astimezone():%Y-%m-%d %H:%M:%S %Z}")
