"""Runs `compare` and `reproduce` as a user would, and reads what they write."""

import csv
import subprocess
import sys

from typer.testing import CliRunner

from slotwise.cli.main import build_app

SLOTWISE = [sys.executable, "-m", "slotwise.cli"]


def in_a_process(*arguments):
    done = subprocess.run([*SLOTWISE, *map(str, arguments)], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done


def here(*arguments):
    """In this process, which saves loading the libraries again. Raises what the command raises."""
    done = CliRunner().invoke(build_app(), [*map(str, arguments), "--jobs=1"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def rows(path, **wanted):
    with path.open(newline="", encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]
