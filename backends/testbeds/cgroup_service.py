"""One service in one cgroup: what it uses and is denied, and its two limits."""

import math
from collections.abc import Callable
from concurrent.futures import Executor, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slotwise.backends.testbeds.cgroup_files import PAGE_BYTES, Cpu, cgroup_at, limits_inside, limits_outside
from slotwise.backends.testbeds.demand import denied, with_room
from slotwise.controller.bridge.testbed import growth
from slotwise.controller.logs import log

# A service that is still starved after its limit was raised by half is taken to lack this many times more.
STILL_STARVED = 3


@dataclass(slots=True)
class Reading:
    """One slot's means. A limit is infinite if there is none."""

    cores: float = 0.0
    used_cores: float = 0.0
    denied_cores: float = 0.0
    throttled_cores: float = 0.0
    memory_bytes: float = 0.0
    working_set_bytes: float = 0.0
    wanted_bytes: float = 0.0


class Limit:
    """A limit's file, which remembers what it held at first, and the amount that was last asked of it."""

    def __init__(self, file: Path, found: dict[str, Any]) -> None:
        self.file = file
        self._found: str = found.setdefault(str(file), self._read())
        self._written, self._amount = "", 0.0
        self._ignored = False

    def amount(self, parse: Callable[[str], float]) -> float:
        """What is in force. The kernel's rounding is not taken for another decision."""
        text = self._read()
        return self._amount if text == self._written else parse(text)

    def set(self, amount: float, text: str) -> None:
        self._written, self._amount = text, amount
        self._write(text)
        # The newest kernels take v1's soft limit, and do nothing with it.
        if not self._ignored and self._read() != self._written:
            self._ignored = True
            log.warning("limit_has_no_effect", {"file": self.file})

    def restore(self) -> None:
        self._write(self._found)

    def _read(self) -> str:
        return self.file.read_text().strip()

    def _write(self, text: str) -> None:
        # Writing a quota also refills it, so one that stays the same is left alone.
        if text != self._read():
            self.file.write_text(text)


class Service:
    """Every method raises OSError once the cgroup has gone."""

    def __init__(self, root: Path, path: str, manages_memory: bool, found: dict[str, Any], threads: Executor) -> None:
        self.path = path
        self._root, self._found, self._threads = root, found, threads
        self._files = files = cgroup_at(root, path)
        self._inode = files.folder.stat().st_ino
        self._cpu = Limit(files.cpu_limit, found)
        self._memory = Limit(files.memory_limit, found) if manages_memory else None
        self._memory_seen = files.memory() if manages_memory else None
        self._reclaiming: Future[None] | None = None
        self._look()
        self._limited_by = ""
        # Its own limit in the last slot, if that starved it.
        self._starved_at_cores = math.inf
        self._proposed: tuple[float, float] | None = None

    def is_gone(self) -> bool:
        """systemd restarts a service in a new cgroup at the same path, with its own limits and counters."""
        try:
            return self._files.folder.stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    def forget(self) -> None:
        for limit in filter(None, (self._cpu, self._memory)):
            self._found.pop(str(limit.file), None)

    def read(self, seconds: float) -> Reading:
        reading = self._read_cpu(seconds)
        if self._memory and (before := self._memory_seen):
            self._memory_seen = now = self._files.memory()
            reading.memory_bytes = self._memory.amount(lambda text: math.inf if text == "max" else int(text))
            reading.working_set_bytes = now.working_set_bytes
            # A working set can't be seen beyond its limit, but what is read again and again belongs to it.
            refaulted = min(growth(before.refaulted_bytes, now.refaulted_bytes), reading.memory_bytes)
            reading.wanted_bytes = with_room(now.working_set_bytes + refaulted * (reading.memory_bytes < math.inf))
        if self._proposed:
            wanted = reading.used_cores + reading.denied_cores
            reading.cores, reading.memory_bytes = self._proposed
            reading.denied_cores = max(wanted - reading.cores, 0)
            reading.used_cores = wanted - reading.denied_cores
        return reading

    def propose(self, cores: float, memory_bytes: float) -> None:
        self._proposed = min(cores, self._most_cores), self._safe(memory_bytes)

    def apply(self, cores: float, memory_bytes: float) -> None:
        least = max((cpu.cores for cpu in self._inside.values()), default=0.0)
        try:
            self._cpu.set(cores, self._files.quota(cores, least, self._most_cores))
        finally:
            if self._memory:
                self._set_memory(self._memory, self._safe(memory_bytes))

    def restore(self) -> None:
        try:
            self._cpu.restore()
        finally:
            if self._memory:
                wait(filter(None, [self._reclaiming]))
                self._memory.restore()

    def _safe(self, memory_bytes: float) -> float:
        return max(memory_bytes, with_room(self._memory_seen.working_set_bytes, 0.5)) if self._memory_seen else 0.0

    def _set_memory(self, limit: Limit, memory_bytes: float) -> None:
        """A write that reclaims can take seconds, so it has a thread. No slot, and no raise, waits for it."""
        text = str(math.ceil(memory_bytes / PAGE_BYTES) * PAGE_BYTES)
        if self._reclaiming and self._reclaiming.done():
            finished, self._reclaiming = self._reclaiming, None
            finished.result()
        if not self._files.write_reclaims(memory_bytes):
            limit.set(memory_bytes, text)
        elif not self._reclaiming:
            self._reclaiming = self._threads.submit(limit.set, memory_bytes, text)

    def _look(self) -> None:
        self._own = self._files.cpu()
        self._outside, self._inside = limits_outside(self._root, self.path), limits_inside(self._root, self.path)
        self._most_cores = min((cpu.cores for cpu in self._outside.values()), default=math.inf)

    def _read_cpu(self, seconds: float) -> Reading:
        own, outside, inside = self._own, self._outside, self._inside
        self._look()
        used = growth(own.used_seconds, self._own.used_seconds)
        # An ancestor's limit holds back all that the service does, and a descendant's only what runs in it.
        around = {path: _denied(outside.get(path), now, used, seconds) for path, now in self._outside.items()}
        within = {path: _denied(inside.get(path), now, None, seconds) for path, now in self._inside.items()}
        by_own, by_others = _denied(own, self._own, used, seconds), max([sum(within.values()), *around.values()])
        waited = growth(own.throttled_seconds, self._own.throttled_seconds)
        if self._own.cores >= 1.5 * self._starved_at_cores:
            by_own = min(STILL_STARVED * by_own, waited)
        self._starved_at_cores = self._own.cores if by_own else math.inf
        asked = self._cpu.amount(lambda _: self._own.cores)
        # The least quota, or on v1 a child's, may be well above what was asked.
        cores = min(asked if math.isclose(asked, self._own.cores, abs_tol=1e-3) else self._own.cores, self._most_cores)
        if by_others > by_own:
            cores = min(cores, used / seconds)
            path = max((around | within).items(), key=lambda each: each[1])[0]
            if path != self._limited_by:
                self._limited_by = path
                log.warning("starved_by_another_limit", {"cgroup": self.path, "limit_of": path})
        return Reading(cores, used / seconds, max(by_own, by_others) / seconds, waited / seconds)


def _denied(before: Cpu | None, now: Cpu, used: float | None, seconds: float) -> float:
    """What one limit denied to work that took `used` seconds; None for all that ran under it."""
    if before is None:
        return 0.0
    # The kernel counts only the periods in which the cgroup was active.
    periods = max(growth(before.periods, now.periods), seconds / now.period_seconds - 1, 1)
    share = growth(before.throttled_periods, now.throttled_periods) / periods
    used = growth(before.used_seconds, now.used_seconds) if used is None else used
    # No more work was denied than there was waiting.
    return min(denied(used, share), growth(before.throttled_seconds, now.throttled_seconds))
