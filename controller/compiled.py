"""Which modules are compiled to machine code when Slotwise is installed, and when that code is used.

mypyc compiles the very same Python source. Its output goes to a folder that is named after a digest of that source,
so an edited module is never hidden by old code: Python then runs them all as usual, as it does where the install
found no C compiler. setup.py and make run this file before anything is installed.
"""

import hashlib
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

PACKAGES = {
    "controller.core": ("agent", "cell", "columns", "experience", "lists", "messages", "safety", "sequence"),
    "controller.problems.edge": ("forecast", "headroom", "history", "losses", "node", "observation", "problem", "slo"),
    "controller.problems.quota": (
        "cqi",
        "encodings",
        "limits",
        "need",
        "observation",
        "problem",
        "regret",
        "rule",
        "sla",
        "traffic",
    ),
    "controller.problems.slicing": (
        "encodings",
        "estimators",
        "link",
        "observation",
        "outcome",
        "priority",
        "problem",
        "response",
        "rule",
    ),
    "controller.service": ("answers", "served"),
    "controller.transport": ("wire",),
    "simulator.quota": ("scheduler",),
    "backends.planes": ("dynamic", "fixed", "spare"),
    "backends.algorithms": ("actors", "agents", "network"),
}
# Each module's name, and its file within the namespace.
SOURCES = {
    f"slotwise.{package}.{name}": Path(*package.split("."), f"{name}.py")
    for package, names in PACKAGES.items()
    for name in names
}
# Set it to debug, profile or patch those modules.
SWITCH = "INTERPRET_SLOTWISE"

_HERE = Path(__file__).parent
_DIGEST = hashlib.sha256(b"\0".join((_HERE.parent / path).read_bytes() for path in SOURCES.values())).hexdigest()
FOLDER = _HERE / f"_compiled_{_DIGEST[:16]}"


def machine_code(module: str) -> Path:
    return FOLDER / f"{module}{EXTENSION_SUFFIXES[0]}"


# The modules call each other directly, so it is all of them or none.
IN_USE = not os.environ.get(SWITCH) and all(machine_code(module).exists() for module in SOURCES)


class _Finder:
    def find_spec(self, module: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(module, machine_code(module)) if module in SOURCES else None


def prefer_machine_code() -> None:
    if IN_USE:
        sys.meta_path.insert(0, _Finder())


if __name__ == "__main__":
    print(*SOURCES.values())
