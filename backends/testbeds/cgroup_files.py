"""One cgroup's files, in v2 and in v1. No limit at which the kernel kills is named here, so none can be written."""

import math
import os
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# The kernel refuses a smaller quota.
LEAST_QUOTA_US = 1000
MOST_DESCENDANTS = 256


@dataclass(slots=True, frozen=True)
class Cpu:
    """A cgroup's own limit, infinite if it has none, and its counters. These see no other cgroup's limit."""

    cores: float
    period_seconds: float
    used_seconds: float
    periods: int
    throttled_periods: int
    # Summed over the CPUs on which the cgroup was ready to run and out of quota.
    throttled_seconds: float


@dataclass(slots=True, frozen=True)
class Memory:
    working_set_bytes: int
    # A counter of what was reclaimed, and then had to be read again.
    refaulted_bytes: int


class V2:
    def __init__(self, root: Path, path: str) -> None:
        self.folder = root / path
        self.cpu_limit = self.folder / "cpu.max"
        # Above it the kernel reclaims and slows the service down. It is memory.max that kills.
        self.memory_limit = self.folder / "memory.high"

    def cpu(self) -> Cpu:
        quota, period = self.cpu_limit.read_text().split()
        stat = _table(self.folder / "cpu.stat")
        cores = math.inf if quota == "max" else int(quota) / int(period)
        periods, throttled, waited = (stat.get(name, 0) for name in ("nr_periods", "nr_throttled", "throttled_usec"))
        return Cpu(cores, int(period) / 1e6, stat["usage_usec"] / 1e6, periods, throttled, waited / 1e6)

    def quota(self, cores: float, least: float, most: float) -> str:
        """v2 takes any quota, whatever the limits inside and outside the cgroup."""
        period = int(self.cpu_limit.read_text().split()[1])
        return f"{max(round(cores * period), LEAST_QUOTA_US)} {period}"

    def memory(self) -> Memory:
        stat = _table(self.folder / "memory.stat")
        refaults = stat.get("workingset_refault_file", 0) + stat.get("workingset_refault_anon", 0)
        return Memory(max(self._current_bytes() - stat["inactive_file"], 0), refaults * PAGE_BYTES)

    def write_reclaims(self, limit_bytes: float) -> bool:
        """Whether a write of this limit would reclaim before it returns."""
        return limit_bytes < self._current_bytes()

    def _current_bytes(self) -> int:
        return int((self.folder / "memory.current").read_text())


class V1:
    def __init__(self, root: Path, path: str) -> None:
        self.folder, self._account, self._memory = (root / name / path for name in ("cpu", "cpuacct", "memory"))
        self.cpu_limit = self.folder / "cpu.cfs_quota_us"
        # When the machine is short of memory, the kernel reclaims first from those above it.
        self.memory_limit = self._memory / "memory.soft_limit_in_bytes"

    def cpu(self) -> Cpu:
        quota, period = int(self.cpu_limit.read_text()), self._period_us()
        used, stat = int((self._account / "cpuacct.usage").read_text()), _table(self.folder / "cpu.stat")
        cores = math.inf if quota < 0 else quota / period
        periods, throttled, waited = (stat[name] for name in ("nr_periods", "nr_throttled", "throttled_time"))
        return Cpu(cores, period / 1e6, used / 1e9, periods, throttled, waited / 1e9)

    def quota(self, cores: float, least: float, most: float) -> str:
        """v1 refuses a quota below the highest inside the cgroup, `least`, or above the lowest outside, `most`."""
        period = self._period_us()
        quota = max(round(cores * period), math.ceil(round(least * period, 6)), LEAST_QUOTA_US)
        return str(int(min(quota, round(most * period, 6))))

    def memory(self) -> Memory:
        """The soft limit reclaims only when the whole machine is short, so refaults say nothing about it."""
        cache = _table(self._memory / "memory.stat")["total_inactive_file"]
        return Memory(max(int((self._memory / "memory.usage_in_bytes").read_text()) - cache, 0), 0)

    def write_reclaims(self, limit_bytes: float) -> bool:
        return False

    def _period_us(self) -> int:
        return int((self.folder / "cpu.cfs_period_us").read_text())


def cgroup_at(root: Path, path: str) -> V1 | V2:
    return V2(root, path) if (root / "cgroup.controllers").exists() else V1(root, path)


def limits_outside(root: Path, path: str) -> dict[str, Cpu]:
    """The ancestors that have a CPU limit, by path."""
    return _limited(root, [str(parent) for parent in PurePosixPath(path).parents])


def limits_inside(root: Path, path: str) -> dict[str, Cpu]:
    """The descendants that have a CPU limit, by path."""
    top = cgroup_at(root, "").folder
    folders = islice(os.walk(top / path), 1, 1 + MOST_DESCENDANTS)
    return _limited(root, [os.path.relpath(folder, top) for folder, _, _ in folders])


def _limited(root: Path, paths: list[str]) -> dict[str, Cpu]:
    limited = {}
    for path in paths:
        try:
            cpu = cgroup_at(root, path).cpu()
        except OSError:
            # It has no cpu controller, or has just been removed.
            continue
        if cpu.cores < math.inf:
            limited[path] = cpu
    return limited


def _table(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}
