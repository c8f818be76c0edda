"""`slotwise data`."""

from pathlib import Path
from typing import Annotated

from typer import Option


def command(
    folder: Annotated[Path, Option("--dir", help="The folder to put the file in.")] = Path("data"),
    url: Annotated[str | None, Option(help="A mirror of the file. Default: Microsoft's release on GitHub.")] = None,
    sha256: Annotated[str | None, Option(help="The checksum to expect. Default: the known file's.")] = None,
) -> None:
    """Download the Azure Packing 2020 trace (about 52 MB), check it, and print its path."""
    import shlex
    from functools import partial

    from slotwise.cli.display import console, progress_bar
    from slotwise.simulator.traces.download import AZURE_FILE, AZURE_SHA256, AZURE_URL, download

    target = folder.expanduser() / AZURE_FILE
    fetched = download(
        AZURE_URL if url is None else url,
        AZURE_SHA256 if sha256 is None else sha256,
        target,
        partial(progress_bar, "downloading"),
    )
    console(stderr=True).print(
        f"{'Downloaded' if fetched else 'Already there'}, and the checksum is right. The data is Microsoft's, under "
        'CC BY 4.0: cite Hadary et al., "Protean: VM Allocation Service at Scale", OSDI 2020.\n'
        f"Use it with: slotwise run edge-paper --trace {shlex.quote(str(target))}",
        soft_wrap=True,
    )
    print(target)
