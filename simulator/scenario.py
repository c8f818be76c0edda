"""Finds and reads scenario files."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from slotwise.controller.errors import InputError, validated
from slotwise.controller.settings.toml import read_toml
from slotwise.simulator.edge import EdgeScenario
from slotwise.simulator.slicing import SlicingScenario
from slotwise.simulator.world import Scenario

MODELS: dict[str, Any] = {"slicing": SlicingScenario, "edge": EdgeScenario}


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
    if not isinstance(problem, str) or problem.lower() not in MODELS:
        raise InputError(f"{path}: problem: must be {' or '.join(map(repr, MODELS))}; got {problem!r}")
    scenario: Scenario = validated(MODELS[problem.lower()], {"cell_id": path.stem[:64], **table}, str(path))
    return scenario
