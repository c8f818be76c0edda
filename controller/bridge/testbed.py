"""What a testbed plug-in implements. It is registered in the entry-point group `slotwise.testbeds`.

The plug-in is a class that takes a `Description`. Building it and reading from it change nothing in the testbed,
which is all that a dry run does. It raises InputError if the description can't work. If its settings outlast a reboot
of the bridge's machine, it has the attribute `outlasts_reboot = True`.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from slotwise.controller.core.messages import Report
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import SlotwiseError

# The longest that `read` should wait. Between two calls the bridge looks at signals, and an embedded controller works.
WAIT_SECONDS = 0.01


class TestbedError(SlotwiseError):
    """The testbed could not be read or changed just now. The bridge logs it, and goes on."""


@dataclass(frozen=True)
class Description:
    # The user's TOML file, and its name for errors.
    table: Mapping[str, Any]
    source: str
    # The settings that `restore` puts back, as JSON values. Add them with `setdefault`: after a bridge was killed,
    # this already holds what that one found. Entries may be added, replaced or removed during `read`, but not edited.
    found: dict[str, Any] = field(default_factory=dict)


class Testbed(Protocol):
    @property
    def spec(self) -> CellSpec:
        """It may change when `read` returns a report, which then has its units. The cell is opened again."""

    def read(self) -> Report | None:
        """The next slot's report, with what was really in force; None if it did not come within WAIT_SECONDS."""

    def apply(self, allocation: Any, learning_blocks: int, /) -> None:
        """Called at most once for each report."""

    def restore(self) -> None:
        """Put back what was found. This is the fallback too, so `apply` may follow."""

    def figures(self) -> Mapping[str, Sequence[float]]:
        """What was observed, by slice or service. A name that ends in `_total` counts from the start."""

    def close(self) -> None: ...


@runtime_checkable
class ScoresProposals(Protocol):
    """A testbed that can tell what a decision would have done."""

    def propose(self, allocation: Any, /) -> None:
        """A dry run calls it in place of `apply`. It changes nothing, but later reports have it as applied."""


class SlotClock:
    """Makes slots for a testbed that is polled. A hold-up skips slot numbers, so the controller sees a gap."""

    def __init__(self, slot_seconds: float) -> None:
        self.slot = 0
        # How long the slot that just ended really was.
        self.elapsed_seconds = slot_seconds
        self._slot_seconds = slot_seconds
        self._ticked_at = time.monotonic()
        self._due = self._ticked_at + slot_seconds

    def tick(self) -> bool:
        """Waits up to WAIT_SECONDS for the slot to end, and says whether it has."""
        left = self._due - time.monotonic()
        if left > 0:
            time.sleep(min(left, WAIT_SECONDS))
            if left > WAIT_SECONDS:
                return False
        now, period = time.monotonic(), self._slot_seconds
        self.elapsed_seconds, self._ticked_at = now - self._ticked_at, now
        self.slot += max(round(self.elapsed_seconds / period), 1)
        self._due = (self._due if now - self._due < period / 4 else now) + period
        return True


def growth(before: float, after: float) -> float:
    """How much a running counter grew. One that fell was reset, and has counted from 0."""
    return after - before if after >= before else after
