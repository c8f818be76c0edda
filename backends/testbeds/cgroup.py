"""The testbed `cgroup`: services are processes in cgroups that the operator has made."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, Self

import httpx2
from pydantic import Field, HttpUrl, field_validator, model_validator

from slotwise.backends.testbeds.cgroup_files import PAGE_BYTES, cgroup_at
from slotwise.backends.testbeds.cgroup_service import Reading, Service
from slotwise.backends.testbeds.demand import FLOOR_CORES
from slotwise.backends.testbeds.latency import Latency, MeasuredService, slo_figures
from slotwise.backends.testbeds.series import TIMEOUT_SECONDS, prometheus_at, scrape
from slotwise.controller.bridge.testbed import WAIT_SECONDS, Description, SlotClock, TestbedError
from slotwise.controller.core.spec import MAX_AMOUNT
from slotwise.controller.errors import InputError, SlotwiseError, validated
from slotwise.controller.logs import log
from slotwise.controller.problems.edge.spec import MAX_SERVICES, EdgeAllocation, EdgeReport, EdgeSpec
from slotwise.controller.prometheus import Series

# The default floors together take no more than this share of the node.
FLOORS_SHARE = 0.5
# A starved service answers a scrape late, and that is when a decision is most urgent.
SCRAPE_SLOTS = 0.3
TOTALS = ("cpu_used_seconds", "cpu_waste_seconds", "cpu_shortfall_seconds", "cpu_throttled_seconds")


class CgroupService(MeasuredService):
    cgroup: str
    id_command: tuple[str, ...] = ()
    metrics_url: HttpUrl | None = None

    @field_validator("cgroup")
    @classmethod
    def _lies_below_the_root(cls, cgroup: str) -> str:
        path = PurePosixPath(cgroup.strip("/"))
        if not path.parts or ".." in path.parts or "\0" in cgroup or "**" in cgroup:
            raise ValueError("must be a cgroup below the root, such as system.slice/nginx.service")
        return str(path)

    @model_validator(mode="after")
    def _id_has_a_place(self) -> Self:
        if self.id_command and self.cgroup.count("*") != 1:
            raise ValueError("with id_command, cgroup needs one * for the id, as in system.slice/docker-*.scope")
        return self


class CgroupNode(EdgeSpec):
    root: Path = Path("/sys/fs/cgroup")
    manages_memory: bool = True
    slot_seconds: float = Field(1, ge=0.01, le=86_400)
    cpu_cores: float = Field(os.cpu_count() or 1, ge=1e-3, le=MAX_AMOUNT)
    memory_bytes: float = Field(PAGE_BYTES * os.sysconf("SC_PHYS_PAGES"), ge=1, le=MAX_AMOUNT)
    # Cgroups don't limit bandwidth.
    bandwidth_bps: float = Field(1e9, ge=1, le=MAX_AMOUNT)
    prometheus: str = ""
    prometheus_ca: Path | None = None
    services: tuple[CgroupService, ...] = Field(min_length=1, max_length=MAX_SERVICES)

    @model_validator(mode="after")
    def _can_be_measured(self) -> Self:
        if self.reports_next_demand:
            raise ValueError("reports_next_demand: a cgroup's next demand is not known")
        if self.unmanaged:
            raise ValueError("unmanaged: this bridge always manages CPU and never bandwidth; see manages_memory")
        for part in self.services:
            if part.latency_histogram and not (part.metrics_url or self.prometheus):
                raise ValueError(f"to measure the latency of {part.name}, set its metrics_url, or prometheus")
        return self

    def spec(self) -> dict[str, Any]:
        floor = {"min_cpu_cores": min(FLOOR_CORES, FLOORS_SHARE * self.cpu_cores / len(self.services))}
        return self.model_dump(include=set(EdgeSpec.model_fields)) | {
            "services": [floor | part.described() for part in self.services],
            "unmanaged": ["bandwidth"] if self.manages_memory else ["memory", "bandwidth"],
            "learning_out_of_band": True,
        }


class Followed:
    """A service through its restarts, each of which gives it a new cgroup, perhaps at a new path."""

    def __init__(self, part: CgroupService, root: Path, attach: Callable[[str], Service], threads: Executor) -> None:
        self.part = part
        self.service: Service | None = None
        self.reading = Reading()
        self.totals = dict.fromkeys(TOTALS, 0.0)
        self._root, self._attach, self._threads = root, attach, threads
        self._locating: Future[str] | None = None
        self._trouble = ""

    def locate(self) -> str:
        """The cgroup's path now. Raises TestbedError."""
        pattern, command = self.part.cgroup, self.part.id_command
        if command:
            try:
                done = subprocess.run(command, input="", capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
            except (OSError, ValueError, subprocess.TimeoutExpired) as error:
                raise TestbedError(
                    f"can't run id_command: {getattr(error, 'strerror', type(error).__name__)}"
                ) from None
            words = done.stdout.split()
            if done.returncode or len(words) != 1 or "/" in words[0] or not words[0].strip("."):
                raise TestbedError(
                    f"id_command must print one id; it exited with {done.returncode}: {done.stderr[:200]}"
                )
            return pattern.replace("*", words[0])
        if "*" not in pattern:
            return pattern
        top = cgroup_at(self._root, "").folder
        paths = [str(path.relative_to(top)) for path in top.glob(pattern) if path.is_dir()]
        if len(paths) != 1:
            raise TestbedError(f"{len(paths)} cgroups match {pattern}; it must be one, or id_command must choose")
        return paths[0]

    def read(self, seconds: float, node: CgroupNode) -> None:
        """A service that has no cgroup demands nothing."""
        self.reading = Reading()
        try:
            if self.service and self.service.is_gone():
                self.service.forget()
                self.service = None
            if self.service:
                self.reading = self.service.read(seconds)
                self._trouble = ""
            else:
                self._follow()
        except (OSError, TestbedError) as error:
            if str(error) != self._trouble:
                self._trouble = str(error)
                log.warning("cgroup_gone", {"service": self.part.name, "reason": error})
        reading = self.reading
        reading.cores = min(reading.cores, node.cpu_cores)
        reading.memory_bytes = min(reading.memory_bytes, node.memory_bytes)
        waste = max(reading.cores - reading.used_cores, 0)
        for name, cores in zip(TOTALS, (reading.used_cores, waste, reading.denied_cores, reading.throttled_cores)):
            self.totals[name] += cores * seconds

    def _follow(self) -> None:
        self._locating = self._locating or self._threads.submit(self.locate)
        if wait([self._locating], WAIT_SECONDS).done:
            located, self._locating = self._locating, None
            self.service = self._attach(located.result())
            log.info("cgroup_found", {"service": self.part.name, "cgroup": self.service.path})


class Cgroup:
    def __init__(self, description: Description) -> None:
        self._node = node = validated(CgroupNode, description.table, description.source)
        self.spec = validated(EdgeSpec, node.spec(), description.source)
        self._found = description.found
        self._stack = ExitStack()
        # A service may be reclaiming, being looked for and being scraped at once. Threads start only when needed.
        self._threads = ThreadPoolExecutor(3 * len(node.services), "cgroup")
        self._followed = [Followed(part, node.root, self._attach, self._threads) for part in node.services]
        try:
            paths = [each.locate() for each in self._followed]
            for index, path in enumerate(paths):
                _require_apart(path, paths[:index])
            for each, path in zip(self._followed, paths):
                each.service = self._attach(path)
        except TestbedError as error:
            raise InputError(f"{description.source}: {error}") from None
        except OSError as error:
            raise InputError(
                f"can't read {error.filename}: {error.strerror}; the cgroup must exist, with the cpu controller "
                "and, unless manages_memory is false, the memory controller"
            ) from None
        self._latencies = {part.name: Latency(part) for part in node.services if part.latency_histogram}
        self._fetch = self._histogram_sources()
        self._scrapes: dict[str, Future[list[Series]]] = {}
        self._clock = SlotClock(node.slot_seconds)
        self._report_at: float | None = None
        self._is_dry_run = False

    def read(self) -> EdgeReport | None:
        if self._report_at is None:
            if not self._clock.tick():
                return None
            self._report_at = time.monotonic() + SCRAPE_SLOTS * self._node.slot_seconds
            for each in self._followed:
                each.read(self._clock.elapsed_seconds, self._node)
            for name, fetch in self._fetch.items():
                if name not in self._scrapes or self._scrapes[name].done():
                    self._scrapes[name] = self._threads.submit(fetch)
        if wait(self._scrapes.values(), WAIT_SECONDS).not_done and time.monotonic() < self._report_at:
            return None
        self._report_at = None
        readings, nothing = [each.reading for each in self._followed], [0.0] * len(self._followed)
        return EdgeReport(
            self._clock.slot,
            applied_cpu_cores=[each.cores for each in readings],
            applied_memory_bytes=[each.memory_bytes for each in readings],
            applied_bandwidth_bps=nothing,
            demand_cpu_cores=[each.used_cores + each.denied_cores for each in readings],
            demand_memory_bytes=[each.wanted_bytes for each in readings],
            demand_bandwidth_bps=nothing,
            latency_seconds=[self._latency(part.name) for part in self._node.services] if self._latencies else (),
        )

    def apply(self, allocation: EdgeAllocation, learning_blocks: int) -> None:
        self._for_each(lambda service, at: service.apply(allocation.cpu_cores[at], allocation.memory_bytes[at]))

    def propose(self, allocation: EdgeAllocation) -> None:
        self._is_dry_run = True
        self._for_each(lambda service, at: service.propose(allocation.cpu_cores[at], allocation.memory_bytes[at]))

    def restore(self) -> None:
        self._for_each(lambda service, _: service.restore())

    def figures(self) -> Mapping[str, Sequence[float]]:
        figures = {f"{name}_total": [each.totals[name] for each in self._followed] for name in TOTALS}
        if self._node.manages_memory:
            figures["working_set_bytes"] = [each.reading.working_set_bytes for each in self._followed]
        return figures | slo_figures([self._latencies.get(part.name) for part in self._node.services])

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._stack.close()

    def _attach(self, path: str) -> Service:
        _require_apart(path, [each.service.path for each in self._followed if each.service])
        return Service(self._node.root, path, self._node.manages_memory, self._found, self._threads)

    def _histogram_sources(self) -> dict[str, Callable[[], list[Series]]]:
        node, sources = self._node, dict[str, Callable[[], list[Series]]]()
        parts = [part for part in node.services if part.latency_histogram]
        if exporting := [part for part in parts if part.metrics_url]:
            http = self._stack.enter_context(httpx2.Client())
            sources |= {part.name: partial(scrape, http, str(part.metrics_url), [part.buckets]) for part in exporting}
        if others := [part for part in parts if not part.metrics_url]:
            server = self._stack.enter_context(closing(prometheus_at(node.prometheus, node.prometheus_ca)))
            sources |= {part.name: partial(server.instant, part.selector()) for part in others}
        return sources

    def _latency(self, name: str) -> float:
        """0 if it is not known. The requests of a scrape that was late or failed count in the next."""
        if name not in self._scrapes or not self._scrapes[name].done():
            return 0.0
        try:
            seconds = self._latencies[name].measure(self._scrapes[name].result())
        except SlotwiseError as error:
            log.warning("latency_unknown", {"service": name, "reason": error})
            return 0.0
        # The latency under the real limits says nothing of those that are proposed.
        return 0.0 if self._is_dry_run else seconds

    def _for_each(self, change: Callable[[Service, int], None]) -> None:
        """One service's trouble does not keep the others from their turn."""
        faults = []
        for index, service in enumerate(each.service for each in self._followed):
            try:
                if service and not service.is_gone():
                    change(service, index)
            except FileNotFoundError:
                continue
            except PermissionError as error:
                raise InputError(f"may not write {error.filename}; run as root, or delegate the cgroup") from None
            except OSError as error:
                faults.append(f"can't set the limits of {self._node.services[index].name}: {error.strerror}")
        if faults:
            raise TestbedError("; ".join(faults[:8]))


def _require_apart(path: str, others: list[str]) -> None:
    for other in others:
        if f"{path}/".startswith(f"{other}/") or other.startswith(f"{path}/"):
            raise TestbedError(f"each service needs a cgroup of its own, and none inside another: {path}, {other}")
