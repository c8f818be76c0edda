"""The slot path as machine code, beside the same source in the interpreter."""

import os
import shutil
import subprocess
import sys

import pytest

from slotwise.controller import compiled
from support.needs import ROOT, need

RUNS = """
import json
from benchmarks.generated import generate
from slotwise.cli.runs import run_in_process
from slotwise.controller.core import cell
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.scenario import load_scenario

print(cell.__file__)
planes = ("spare", "dynamic", "static:1", "out-of-band")
cases = [(generate(number), "dqn", planes[number % 4], 2500) for number in range(12)]
cases += [(load_scenario("slicing-paper"), "dqn-paper", plane, 2500) for plane in planes]
cases += [(load_scenario("edge-rightsizing"), "sac", plane, 200) for plane in planes]
cases += [(load_scenario("quota-shifting"), "dqn", "spare", 100)]
for scenario, policy, plane, slots in cases:
    print(json.dumps(run_in_process(scenario.world(0), Backends(policy=policy, plane=plane), slots)["total"]))
"""


@pytest.fixture(autouse=True)
def _compiled():
    need(compiled.IN_USE, "needs the compiled slot path: install again, with a C compiler at hand")


def python(code, folder, **variables):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_machine_code_and_the_interpreter_give_the_very_same_results():
    library, *fast = python(RUNS, ROOT)
    source, *slow = python(RUNS, ROOT, **{compiled.SWITCH: "1"})
    assert library.endswith(".so") and source.endswith(".py")
    assert fast == slow and len(fast) == 21


@pytest.mark.parametrize("package", compiled.PACKAGES)
def test_machine_code_is_used_whichever_package_is_imported_first(package):
    (file,) = python(
        f"import slotwise.{package}.{compiled.PACKAGES[package][-1]} as first; print(first.__file__)", ROOT
    )
    assert file.endswith(".so")


def test_an_edit_to_a_compiled_module_takes_effect_at_once(tmp_path):
    for package in ("controller", "backends", "simulator"):
        shutil.copytree(ROOT / package, tmp_path / "slotwise" / package)
    show = "from slotwise.controller.core import cell; print(cell.VALID_SLOTS, cell.__file__.rpartition('.')[2])"
    assert python(show, tmp_path) == ["4 so"]
    edited = tmp_path / "slotwise/controller/core/cell.py"
    edited.write_text(edited.read_text().replace("VALID_SLOTS: Final = 4", "VALID_SLOTS: Final = 5"))
    assert python(show, tmp_path) == ["5 py"]
