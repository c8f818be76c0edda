"""Runs a scenario against a service: in lock-step, or paced by the clock as a real cell is."""

import gc
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from grpc import StatusCode

from slotwise.cli.runs import FAILED_SHARE, Summary, summarise
from slotwise.controller.client.client import Client
from slotwise.controller.core.messages import Decision, Report
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import SlotwiseError
from slotwise.controller.settings.network import ClientSettings
from slotwise.controller.transport.channel import RefusedError
from slotwise.simulator.loop import simulate
from slotwise.simulator.world import World

# In lock-step the world waits for each decision, but not for ever.
PATIENCE_SECONDS = 15.0
STATUS_SECONDS = 2.0


class Pace:
    """Lets a loop run once a period. After a hold-up it goes on from now, and does not rush to catch up."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._due = 0.0

    def wait(self) -> None:
        now = time.monotonic()
        if now < self._due:
            time.sleep(self._due - now)
        self._due = max(self._due, now - self._seconds / 2) + self._seconds


class RemoteDriver:
    def __init__(self, client: Client, spec: CellSpec, realtime: bool) -> None:
        try:
            self.cell = client.open(spec)
        except RefusedError as error:
            if error.code is StatusCode.ALREADY_EXISTS:
                raise RefusedError(error.code, f"{error}. --cell gives this run another name") from None
            raise
        self.late = 0
        self.faults: dict[str, str] = {}
        # Round trips in whole microseconds. One that missed the deadline counts as the time that was waited.
        self._trips: Counter[int] = Counter()
        self._client = client
        self._pace = Pace(spec.slot_seconds) if realtime else None
        self._read = dict(self.cell.status.counts)
        self._counts = dict.fromkeys(sorted(self._read), 0.0)

    def decide(self, report: Report) -> Decision[Any] | None:
        if self._pace:
            self._pace.wait()
        began = time.perf_counter()
        decision = self.cell.decide(report, None if self._pace else PATIENCE_SECONDS)
        while decision is None and not self._pace:
            if time.perf_counter() - began > PATIENCE_SECONDS:
                raise SlotwiseError(self._client.fault or f"no decision from {self._client.settings.connect}")
            time.sleep(0.05)
            decision = self.cell.decide(report, PATIENCE_SECONDS)
        took = time.perf_counter() - began
        if decision is None:
            self.late += 1
            took = max(took, self.cell.spec.slot_seconds)
        self._trips[round(took * 1e6)] += 1
        return decision

    def counts(self) -> dict[str, float]:
        """Since this run began, across restarts of the service, which set its own counts back to 0."""
        try:
            answer = self._client.status(self.cell.spec.cell_id, STATUS_SECONDS)
            self.cell.status, self.faults = answer.cells[0], dict(answer.faults)
        except RefusedError as error:
            if error.code not in (StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED, StatusCode.NOT_FOUND):
                raise
        read = dict(self.cell.status.counts)
        restarted = read["decisions"] < self._read["decisions"]
        for name, count in read.items():
            # The learner's counts also step back when it alone restarts.
            self._counts[name] += count if restarted else max(count - self._read[name], 0)
        self._read = read
        return {name: int(count) if count.is_integer() else count for name, count in self._counts.items()}

    def trip_us(self, share: float) -> int:
        return int(np.quantile([*self._trips], share, weights=[*self._trips.values()], method="inverted_cdf"))


def run_connected(
    world: World,
    spec: CellSpec,
    service: ClientSettings,
    slots: int,
    realtime: bool,
    on_progress: Callable[[int], None] | None = None,
) -> Summary:
    """`spec` is the world's, perhaps with another cell_id."""
    with Client(service) as client:
        driver = RemoteDriver(client, spec, realtime)
        # A full collection that walked all that was imported would itself make slots late.
        gc.freeze()
        result = simulate(world, driver, slots, on_progress, points=min(slots // 500 + 4, 200))
    status = driver.cell.status
    if result.total["policy_failures"] > FAILED_SHARE * slots:
        raise SlotwiseError(f"the results would be the rule's: {'; '.join(status.notices)}")
    return summarise(
        world,
        result,
        policy=status.policy,
        plane=status.plane,
        reward=status.reward,
        policy_version=status.policy_version,
        notices=[*status.notices, *(f"the service's {part} is at fault: {why}" for part, why in driver.faults.items())],
        late=driver.late / slots,
        p50_us=driver.trip_us(0.5),
        p99_us=driver.trip_us(0.99),
    )
