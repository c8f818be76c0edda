"""Finds and reads scenario files."""

from importlib.resources import files
from pathlib import Path

from slotwise.controller.core.plugins import installed, problem_type
from slotwise.controller.core.problem import resolve
from slotwise.controller.errors import InputError, validated
from slotwise.controller.settings.toml import read_toml
from slotwise.simulator.world import Scenario


def bundled() -> dict[str, Path]:
    folder = Path(str(files("slotwise.simulator") / "scenarios"))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_scenario(name: str) -> Scenario:
    """`name` is that of a bundled scenario, or the path of a TOML file."""
    path = bundled().get(name, Path(name))
    if not path.exists():
        raise InputError(f"no scenario {name!r}: give a TOML file, or one of {', '.join(bundled())}")
    table = read_toml(path)
    problem = table.pop("problem", None)
    known = sorted(name for name in installed("problems") if problem_type(name).scenario)
    if not isinstance(problem, str) or problem.lower() not in known:
        raise InputError(f"{path}: problem: must be {' or '.join(map(repr, known))}; got {problem!r}")
    model = resolve(problem_type(problem.lower()).scenario)
    scenario: Scenario = validated(model, {"cell_id": path.stem[:64], **table}, str(path))
    return scenario
