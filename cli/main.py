"""The entry point: gathers the commands, and shows a user's errors without a traceback."""

import os
import pkgutil
import sys
from importlib import import_module

import typer

from slotwise.cli import commands


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Divide RAN or edge resources every slot, and learn to do it better from idle capacity.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(import_module(f"{commands.__name__}.{module.name}").command)
    return app


def main() -> None:
    # The matrices here are tiny, and idle BLAS threads spin on the cores that the slot path needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        build_app()(prog_name="slotwise")
    except Exception as error:
        from slotwise.controller.errors import SlotwiseError

        if not isinstance(error, SlotwiseError):
            raise
        sys.exit(f"slotwise: {error}")
