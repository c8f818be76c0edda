"""Runs and installs what is in examples/."""

import os
import shutil
import subprocess
import sys

from support.needs import ROOT

EXAMPLES = ROOT / "examples"


def run(*command, **variables):
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | variables
    ended = subprocess.run([*map(str, command)], capture_output=True, text=True, env=environment)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def install(example, folder):
    """As a package outside the tree. Returns the variables under which it is found."""
    source, target = shutil.copytree(EXAMPLES / example, folder / "source"), folder / "target"
    run(sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--target", target, source)
    return {"PYTHONPATH": str(target)}
