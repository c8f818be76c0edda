"""The entry point: gathers the commands, and shows a user's errors without a traceback."""

import os
import pkgutil
import signal
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated

import typer

from slotwise.cli import commands


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"slotwise {version('slotwise')}")
        raise typer.Exit


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Divide RAN or edge resources every slot, and learn to do it better from idle capacity.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )

    @app.callback()
    def common(
        version: Annotated[bool, typer.Option("--version", help="Show the release.", callback=_show_version)] = False,
    ) -> None:
        pass

    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(import_module(f"{commands.__name__}.{module.name}").command)
    return app


def main() -> None:
    # The matrices here are tiny, and idle BLAS threads spin on the cores that the slot path needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            # By the line, so that a closed pipe or a full disk is met here, and not as Python exits.
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        build_app()(prog_name="slotwise")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except UnicodeEncodeError as error:
        sys.exit(f"slotwise: {error.object[:100]!r} is not text in this locale's encoding; set PYTHONUTF8=1")
    except OSError as error:
        # Python would try once more to write what stdout could not take.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(f"slotwise: {error}")
    except Exception as error:
        from slotwise.controller.errors import SlotwiseError

        if not isinstance(error, SlotwiseError):
            raise
        sys.exit(f"slotwise: {error}")
