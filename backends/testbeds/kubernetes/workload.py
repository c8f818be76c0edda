"""One container of one workload, which the controller knows as a service. All of its replicas get the same size."""

import hashlib
import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass

from slotwise.backends.testbeds.demand import with_room
from slotwise.backends.testbeds.kubernetes.options import MIB, Options, ServiceOptions
from slotwise.backends.testbeds.kubernetes.pods import RESOURCES
from slotwise.backends.testbeds.kubernetes.usage import Usage
from slotwise.backends.testbeds.latency import Latency

# VPA's raise after an OOM kill, and how long it remembers one.
OOM_RATIO, OOM_BYTES, OOM_SECONDS = 1.2, 100 * MIB, 8 * 86_400
MAX_NAME = 64
SUMMED = {"cpu": "cpu_{}_seconds", "memory": "memory_{}_byte_seconds"}


def service_name(kind: str, workload: str, container: str) -> str:
    name = f"{kind.lower()}/{workload}/{container}"
    return name if len(name) <= MAX_NAME else f"{name[: MAX_NAME - 9]}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"


@dataclass(frozen=True, slots=True)
class Want:
    """What a service's replicas should have of one resource."""

    # None if there is no decision to go by.
    request: float | None
    may_shrink: bool
    most: float | None
    # After an OOM kill. It overrides the limits on how often a pod is resized.
    urgent: float = 0.0
    # A memory limit is raised to the first. It is lowered no further than the second.
    least_limit: float = 0.0
    lowest_limit: float = math.inf


class SlidingMax:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._falling: deque[tuple[float, float]] = deque()

    def add(self, amount: float, now: float) -> float:
        while self._falling and self._falling[-1][1] <= amount:
            self._falling.pop()
        self._falling.append((now, amount))
        while self._falling[0][0] < now - self._seconds:
            self._falling.popleft()
        return self._falling[0][1]


class Workload:
    def __init__(self, part: ServiceOptions, options: Options, now: float) -> None:
        self.part = part
        self.latency = Latency(part) if part.latency_histogram else None
        self.seen_at = now
        self.pods: set[str] = set()
        # Of the busiest replica. They hold while nothing is measured, so that a gap teaches nothing false.
        self.applied = dict.fromkeys(RESOURCES, 0.0)
        self.demand = dict.fromkeys(RESOURCES, 0.0)
        self.measured_since = math.inf
        self.totals: dict[str, float] = defaultdict(float)
        self._options = options
        self._measured: set[str] = set()
        self._decided = {resource: SlidingMax(options.shrink_seconds) for resource in RESOURCES}
        self._peaks, self._peak_bytes = SlidingMax(OOM_SECONDS), 0.0
        self._killed_at, self._killed_bytes = -math.inf, 0.0
        self._is_killed = False

    def observe(self, resource: str, replicas: Iterable[tuple[float, Usage]], seconds: float, now: float) -> None:
        """`replicas` has the request in force and the usage of each that was measured."""
        pairs = [(usage.demand(resource), request) for request, usage in replicas]
        self._measured.discard(resource)
        for demand, request in pairs:
            for name, amount in (("demand", demand), ("waste", request - demand), ("shortfall", demand - request)):
                self.totals[SUMMED[resource].format(name)] += max(amount, 0) * seconds
        if pairs:
            self._measured.add(resource)
            self.measured_since = min(self.measured_since, now)
            self.demand[resource], self.applied[resource] = max(pairs)
        if resource == "memory":
            if self._is_killed:
                # No sample shows what it had when it was killed.
                self.demand[resource], self._is_killed = max(self.demand[resource], self._killed_bytes), False
            self._peak_bytes = self._peaks.add(self.demand[resource], now)

    def leave(self, resource: str) -> None:
        """No replica has this resource managed, so it counts in no figure."""
        self._measured.discard(resource)
        self.applied[resource] = self.demand[resource] = 0.0

    def note_oom_kill(self, limit_bytes: float, now: float) -> None:
        """With no limit, it was the node that ran out."""
        held = limit_bytes if limit_bytes < math.inf else max(self.demand["memory"], self.applied["memory"])
        self._killed_bytes = max(held, self._killed_bytes * (now - self._killed_at < OOM_SECONDS))
        self._killed_at, self._is_killed = now, True
        self.totals["oom_kills"] += 1

    def want(self, resource: str, decided: float | None, now: float, is_dry_run: bool) -> Want:
        """The highest decision of the last shrink_seconds. A dry run does not wait until it has that many."""
        options, request = self._options, None
        if decided is not None and resource in self._measured:
            request = self._decided[resource].add(decided, now)
        watched_seconds = now - self.measured_since
        may_shrink = request is not None and (is_dry_run or watched_seconds >= options.shrink_seconds)
        if resource == "cpu":
            return Want(request, may_shrink, self.part.max_cpu_cores)
        raised = max(OOM_RATIO * self._killed_bytes, self._killed_bytes + OOM_BYTES)
        wait = options.lowers_memory_limits_after_seconds
        return Want(
            request,
            may_shrink,
            self.part.max_memory_bytes,
            urgent=raised if now - self._killed_at < OOM_SECONDS else 0.0,
            least_limit=with_room(self.demand["memory"], 0.5) if resource in self._measured else 0.0,
            lowest_limit=with_room(self._peak_bytes) if wait is not None and watched_seconds >= wait else math.inf,
        )
