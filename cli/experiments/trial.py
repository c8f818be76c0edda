"""One run of an experiment, and the key that says when a stored result still answers for it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from importlib.resources import files
from pathlib import Path
from typing import cast

from pydantic import BaseModel

from slotwise.cli.runs import Summary, run_in_process
from slotwise.controller.errors import InputError
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.world import Scenario, World

Runner = Callable[[World, Backends, int], Summary]

# These say how the judge is reached, and change no result.
UNKEYED = {"state_dir", "llm_api_key", "llm_concurrency", "llm_timeout_seconds", "llm_wait_seconds"}


@dataclass(frozen=True)
class Trial:
    # The name of its line in a report. Trials that differ only in their seed have the same.
    arm: str
    scenario: Scenario
    backends: Backends
    slots: int
    traces: tuple[Path, ...] = ()
    runner: Runner = run_in_process

    def key(self) -> str:
        backends = self.backends
        chosen = {"policy", "plane", "reward", "seed"} if backends.reward == "formula" else None
        facts = [
            cast(BaseModel, self.scenario).model_dump(mode="json"),
            [_trace_digest(path) + getattr(path, "columns", "") for path in self.traces],
            backends.model_dump(mode="json", include=chosen, exclude=UNKEYED),
            self.slots,
            _model_digest(backends.policy),
            self.runner.__name__,
            code_digest(),
        ]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]

    def __str__(self) -> str:
        return f"{self.arm}, seed {self.backends.seed}"


def _model_digest(policy: str) -> str:
    name, _, file = policy.partition(":")
    return _trace_digest(Path(file.partition("#")[0]).expanduser()) if name == "onnx" else ""


def _trace_digest(path: Path) -> str:
    try:
        status = path.stat()
        if not path.is_file():
            raise InputError(f"{path}: every run reads the trace anew, so it must be a plain file")
        return _file_digest(path, status.st_size, status.st_ctime_ns)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None


@cache
def _file_digest(path: Path, *_changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def code_digest() -> str:
    """Covers the code that a run executes, and the releases of other people's plug-ins."""
    controller, backends, simulator, cli = (
        Path(str(files(f"slotwise.{name}"))) for name in ("controller", "backends", "simulator", "cli")
    )
    folders = [backends / name for name in ("algorithms", "planes", "policies", "rewards")]
    folders += [controller / "core", controller / "problems", simulator]
    sources = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    sources += [controller / f"{name}.py" for name in ("assembly", "lockstep", "learner/learner", "learner/replay")]
    sources += [cli / "runs.py", cli / "experiments/probes.py"]
    installed = entry_points()
    groups = [group for group in installed.groups if group.startswith("slotwise.")]
    makers = [entry.dist for group in groups for entry in installed.select(group=group)]
    releases = sorted({(dist.name, dist.version) for dist in set(makers) if dist})
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources) + repr(releases).encode()).hexdigest()
