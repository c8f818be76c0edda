"""Flags that `compare` and `reproduce` share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Out = Annotated[Path | None, Option(help="The folder for the report and the finished runs. Default: results/NAME.")]
FirstSeed = Annotated[int | None, Option("--seed", help="The first seed. Default: 0.")]
Jobs = Annotated[int | None, Option(min=1, help="How many runs at once. Default: one for each core.")]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster: auto, HOST:PORT or ray://HOST:PORT.")
]
