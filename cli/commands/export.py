"""`slotwise export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from slotwise.cli import options


def command(
    what: Annotated[Literal["transitions", "policy"], Argument(case_sensitive=False)],
    output: Annotated[Path, Argument(help="For transitions, a name that ends in .parquet or .csv.")],
    state_dir: options.StateDir = None,
    cell: Annotated[str | None, Option(help="The cell's id. Default: all transitions; the only cell's policy.")] = None,
    force: Annotated[bool, Option("--force", help="Replace the output if it exists.")] = False,
    config: options.Config = None,
    connect: options.Connect = None,
    tls_ca: options.TlsCa = None,
    insecure: options.Insecure = None,
) -> None:
    """Write a state folder's transition log as a table, or a running cell's policy as a file for --start-from."""
    from slotwise.controller.errors import InputError, needs_extra

    if output.exists() and not force:
        raise InputError(f"{output} exists; pass --force to replace it")
    if what == "transitions":
        from slotwise.cli.settings import find_state_dir

        if connect:
            raise InputError("transitions are read from the service's --state-dir, not through --connect")
        with needs_extra("data", "exporting transitions"):
            from slotwise.cli.transitions import export_transitions
        rows = export_transitions(find_state_dir(config, state_dir), output, cell)
        print(f"Wrote {rows:,} rows to {output}")
        return

    from slotwise.cli.control import chosen_cell, reach
    from slotwise.controller.storage.policy_file import write_policy
    from slotwise.proto.v1.admin_pb2 import ExportPolicyRequest

    if state_dir:
        raise InputError("a policy is fetched from the running service, with --connect, not from --state-dir")
    with reach(config, connect, tls_ca, insecure) as service:
        status = chosen_cell(service, cell)
        request = ExportPolicyRequest(cell_id=status.cell.cell_id)
        write_policy(output, service.call(service.admin.ExportPolicy, request).file)
    print(f"Wrote the {status.policy} policy of {status.cell.cell_id} to {output}")
