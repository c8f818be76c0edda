"""Read the testbed, ask the controller, apply the decision. Without a fresh report or a decision, restore."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from slotwise.controller.bridge.testbed import Testbed, TestbedError
from slotwise.controller.core.cell import VALID_SLOTS
from slotwise.controller.core.messages import Report
from slotwise.controller.errors import ReportError, SlotwiseError
from slotwise.controller.logs import log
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

    def idle(self) -> None:
        """Called when the slot's work is done. Returns at once."""


class Bridge:
    def __init__(
        self, testbed: Testbed, controller: Controller, *, dry_run: bool = False, changed: bool = False
    ) -> None:
        """`changed` says that an earlier bridge left the testbed without restoring it."""
        self.counts = dict.fromkeys(COUNTS, 0)
        self._testbed = testbed
        self._controller = controller
        self._dry_run = dry_run
        self.changed = changed and not dry_run
        self._codec = codec = CODECS[testbed.spec.problem]
        self._stale_seconds = max(VALID_SLOTS * testbed.spec.slot_seconds, LEAST_STALE_SECONDS)
        self._last_slot: int | None = None
        self._reported_at = time.monotonic()
        self._retry_at = 0.0
        self._stale = self._falling_back = False
        self._units = codec.unit_names(testbed.spec)
        # By column of the allocation: the sums of what was asked and of what was applied.
        self._sums = [(name, [0.0] * len(self._units), [0.0] * len(self._units)) for name in codec.allocation_columns]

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
                self._retry_at = now + RETRY_SECONDS
                self._note(error)
        self._controller.idle()

    def summary(self) -> dict[str, Any]:
        """The counts; and by slice or service, the means of what was asked and applied, and the testbed's figures."""
        figures: dict[str, Sequence[float]] = {}
        for name, asked, applied in self._sums:
            figures[f"asked_{name}"] = [total / max(self.counts["decided"], 1) for total in asked]
            figures[f"applied_{name}"] = [total / max(self.counts["reports"], 1) for total in applied]
        figures |= self._testbed.figures()
        units = {unit: {name: row[index] for name, row in figures.items()} for index, unit in enumerate(self._units)}
        return {"cell": self._testbed.spec.cell_id, "dry_run": self._dry_run, **self.counts, "units": units}

    def _answer(self, report: Report) -> None:
        if report.slot == self._last_slot:
            self.counts["repeated_reports"] += 1
            return
        self._last_slot = report.slot
        try:
            allocation, learning_blocks = self._controller.allocate(report, None)
        except ReportError as error:
            allocation, learning_blocks = None, 0
            self.counts["refused_reports"] += 1
            log.warning("report_refused", {"slot": report.slot, "reason": error})
        try:
            if allocation is not None and not self._dry_run:
                self.changed = True
                self._testbed.apply(allocation, learning_blocks)
        finally:
            self._account(report, allocation)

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
        for name, asked, applied in self._sums:
            for index, amount in enumerate(getattr(report, f"applied_{name}")):
                applied[index] += amount
            if allocation is not None:
                for index, amount in enumerate(getattr(allocation, name) if self._codec.allocation else allocation):
                    asked[index] += amount

    def _restore(self) -> None:
        if self.changed:
            self._testbed.restore()
            self.changed = False

    def _note(self, error: Exception) -> None:
        self.counts["errors"] += 1
        log.error("testbed_failed", {"reason": error})
