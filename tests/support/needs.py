"""What a test needs from the machine. A user without it gets a skip with the reason; CI gets a failure."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# `.ci/run` puts the programs that it installs from conda-forge here.
TOOLS = Path(os.environ.get("TOOLS_DIR", ROOT / ".tools"))


def need(available, reason):
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    found = shutil.which(name) or shutil.which(name, path=TOOLS / "bin")
    need(found, f"needs the program {name}")
    return found


def real_trace(name):
    """The public traces that docs/traces.md lists. They are not ours to ship, so even CI may skip."""
    path = Path(os.environ.get("TRACES_DIR", ROOT.parent / "shared/data")) / name
    if not path.exists():
        pytest.skip(f"needs the real trace {name}; set TRACES_DIR to the folder that holds it")
    return path
