"""Read the testbed, ask the controller, apply the decision. Without a fresh report or a decision, restore."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from slotwise.controller.bridge.testbed import ScoresProposals, Testbed, TestbedError
from slotwise.controller.core.cell import VALID_SLOTS
from slotwise.controller.core.messages import Report
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import ReportError, SlotwiseError
from slotwise.controller.logs import log
from slotwise.controller.transport.channel import RefusedError
from slotwise.controller.transport.wire import CODECS

# Reports are stale once the last decision has run out, but a short slot is allowed a scheduler's hiccup.
LEAST_STALE_SECONDS = 0.5
RETRY_SECONDS = 1.0
COUNTS = ("reports", "decided", "fallback_slots", "repeated_reports", "refused_reports", "stale_spells", "errors")


class Controller(Protocol):
    """One cell's controller, behind gRPC or in this process."""

    @property
    def fault(self) -> str:
        """Why there are no decisions, if that is known."""

    def allocate(self, report: Report, fallback: Any, /) -> tuple[Any, int]:
        """The allocation and the learning blocks; `fallback` if no decision is valid. Raises ReportError."""

    def reopen(self, spec: CellSpec, /) -> None:
        """Describes the same cell anew. Raises RefusedError."""

    def idle(self) -> None:
        """Called when the slot's work is done. Returns at once."""


@dataclass(slots=True)
class Sums:
    """One slice's or service's amounts, by column of the allocation, over the slots in which it was there."""

    asked: list[float]
    applied: list[float]
    decisions: int = 0
    reports: int = 0


class Bridge:
    def __init__(
        self,
        testbed: Testbed,
        controller: Controller,
        *,
        dry_run: bool = False,
        changed: bool = False,
        before_change: Callable[[], None] = lambda: None,
    ) -> None:
        """`changed` says that an earlier bridge left the testbed without restoring it."""
        self.counts = dict.fromkeys(COUNTS, 0)
        self._testbed = testbed
        self._controller = controller
        self._dry_run = dry_run
        self.changed = changed and not dry_run
        self._before_change = before_change
        self._propose = testbed.propose if isinstance(testbed, ScoresProposals) else lambda _: None
        self._codec = CODECS[testbed.spec.problem]
        self._stale_seconds = max(VALID_SLOTS * testbed.spec.slot_seconds, LEAST_STALE_SECONDS)
        self._last_slot: int | None = None
        self._reported_at = time.monotonic()
        self._retry_at = 0.0
        self._stale = self._falling_back = False
        # As the controller knows it.
        self._spec = testbed.spec
        self._sums: dict[str, Sums] = {}
        self._list_units()

    def run(self, stopped: Callable[[], bool], status_seconds: float = math.inf) -> None:
        """Until `stopped()`. Raises SlotwiseError if what was found could not be put back."""
        self._reported_at = time.monotonic()
        status_at = self._reported_at + status_seconds
        try:
            while not stopped():
                self.step()
                if time.monotonic() >= status_at:
                    status_at = time.monotonic() + status_seconds
                    log.info("bridge_status", self.summary())
        finally:
            try:
                self._restore()
            except (TestbedError, OSError) as error:
                raise SlotwiseError(f"could not restore the testbed: {error}") from None

    def step(self) -> None:
        try:
            if report := self._testbed.read():
                self._answer(report)
        except (TestbedError, OSError) as error:
            self._note(error)
        now = time.monotonic()
        if not self._stale and now - self._reported_at > self._stale_seconds:
            self._stale = True
            self.counts["stale_spells"] += 1
            log.warning("reports_stale", {"seconds": round(now - self._reported_at, 3)})
        if (self._stale or self._falling_back) and now >= self._retry_at:
            try:
                self._restore()
            except (TestbedError, OSError) as error:
                self._retry_at = now + max(RETRY_SECONDS, self._spec.slot_seconds)
                self._note(error)
        self._controller.idle()

    def summary(self) -> dict[str, Any]:
        """The counts; and by slice or service, the means of what was asked and applied, and the testbed's figures."""
        self._list_units()
        unmanaged = getattr(self._spec, "unmanaged", ())
        figures, units = self._testbed.figures(), {}
        for index, (unit, sums) in enumerate(self._sums.items()):
            means = {}
            for name, asked, applied in zip(self._codec.allocation_columns, sums.asked, sums.applied):
                if not name.startswith(unmanaged):
                    means[f"asked_{name}"] = asked / max(sums.decisions, 1)
                    means[f"applied_{name}"] = applied / max(sums.reports, 1)
            units[unit] = means | {name: row[index] for name, row in figures.items()}
        return {"cell": self._testbed.spec.cell_id, "dry_run": self._dry_run, **self.counts, "units": units}

    def _answer(self, report: Report) -> None:
        if report.slot == self._last_slot:
            self.counts["repeated_reports"] += 1
            return
        self._last_slot = report.slot
        allocation, learning_blocks = self._ask(report)
        try:
            if allocation is not None and self._dry_run:
                self._propose(allocation)
            elif allocation is not None:
                self._before_change()
                self.changed = True
                self._testbed.apply(allocation, learning_blocks)
        finally:
            self._account(report, allocation)

    def _ask(self, report: Report) -> tuple[Any, int]:
        try:
            if (spec := self._testbed.spec) is not self._spec:
                self._list_units()
                if spec != self._spec:
                    self._controller.reopen(spec)
                    log.info("cell_reopened", {"units": len(self._sums)})
                self._spec = spec
            return self._controller.allocate(report, None)
        except (ReportError, RefusedError) as error:
            self.counts["refused_reports"] += 1
            log.warning("report_refused", {"slot": report.slot, "reason": error})
            return None, 0

    def _list_units(self) -> None:
        width = len(self._codec.allocation_columns)
        names = self._testbed.spec.unit_names
        self._sums = {name: self._sums.get(name) or Sums([0.0] * width, [0.0] * width) for name in names}

    def _account(self, report: Report, allocation: Any) -> None:
        """After the decision is on its way, since nothing here is urgent."""
        self._reported_at = time.monotonic()
        if self._stale:
            self._stale = False
            log.info("reports_resumed")
        if self._falling_back != (allocation is None):
            self._falling_back = allocation is None
            if self._falling_back:
                log.warning("fallback_began", {"reason": self._controller.fault or "no decision in time"})
            else:
                log.info("fallback_ended")
        self.counts["reports"] += 1
        self.counts["fallback_slots" if allocation is None else "decided"] += 1
        for sums in self._sums.values():
            sums.reports += 1
            sums.decisions += allocation is not None
        for column, name in enumerate(self._codec.allocation_columns):
            for sums, amount in zip(self._sums.values(), getattr(report, f"applied_{name}")):
                sums.applied[column] += amount
            if allocation is not None:
                amounts = getattr(allocation, name) if self._codec.allocation else allocation
                for sums, amount in zip(self._sums.values(), amounts):
                    sums.asked[column] += amount

    def _restore(self) -> None:
        if self.changed:
            self._testbed.restore()
            self.changed = False

    def _note(self, error: Exception) -> None:
        self.counts["errors"] += 1
        log.error("testbed_failed", {"reason": error})
