"""`slotwise demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option


def command(
    seconds: Annotated[float, Option(min=1, max=3600, help="How long to drive the service.")] = 10,
    out: Annotated[Path, Option(help="The folder for the report.")] = Path("results/demo"),
) -> None:
    """Start a service, drive it over gRPC with a simulated cell, and show the SLAs that it keeps."""
    from slotwise.controller.errors import needs_extra

    with needs_extra("reports", "`slotwise demo`"):
        from slotwise.cli.experiments.demo import run_demo

    run_demo(seconds, out)
