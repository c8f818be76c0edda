"""What the simulation loop needs from a scenario and from the world that it describes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from slotwise.controller.core.messages import Report
from slotwise.controller.core.spec import CellSpec

Counts = Mapping[str, float]


class World(Protocol):
    @property
    def spec(self) -> CellSpec: ...

    @property
    def notes(self) -> Sequence[str]:
        """Where the traffic or demand comes from, and how each file was read."""

    @property
    def natural_slots(self) -> int:
        """How long to run unless the user says otherwise."""

    def fallback(self) -> Any:
        """The allocation for a slot that has no valid decision."""

    def step(self, slot: int, allocation: Any, learning_blocks: int, /) -> Report: ...

    def counts(self) -> Counts:
        """Running totals."""

    def figures(self, start: Counts, end: Counts, slots: int, /) -> dict[str, Any]:
        """The results of the `slots` slots between two readings of `counts`."""


class Scenario(Protocol):
    def world(self, seed: int, traces: Sequence[Path] = (), /) -> World: ...
