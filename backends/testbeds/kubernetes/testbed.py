"""Follows the pods that a selector chooses, reports each workload's containers as services, and resizes them."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace

from slotwise.controller.errors import InputError, needs_extra, validated

with needs_extra("kubernetes", "the Kubernetes bridge"):
    # The process that reads history needs it, and could not say so.
    import scipy  # noqa: F401

    from slotwise.backends.testbeds.kubernetes.cluster import ApiError, Autoscalers, Cluster

from slotwise.backends.testbeds.kubernetes.options import Options, ServiceOptions
from slotwise.backends.testbeds.kubernetes.pods import RESOURCES, Key, Pod, Size
from slotwise.backends.testbeds.kubernetes.recommendations import Recommendations, Sizes
from slotwise.backends.testbeds.kubernetes.resizer import Resizer, restored
from slotwise.backends.testbeds.kubernetes.usage import FromKubelets, FromPrometheus, Meter, Usage
from slotwise.backends.testbeds.kubernetes.workload import SUMMED, Want, Workload, service_name
from slotwise.backends.testbeds.latency import slo_figures
from slotwise.controller.bridge.testbed import WAIT_SECONDS, Description, SlotClock, TestbedError
from slotwise.controller.logs import log
from slotwise.controller.problems.edge.spec import MAX_SERVICES, QUANTITIES, EdgeAllocation, EdgeReport, EdgeSpec
from slotwise.controller.prometheus import Series

# A workload with no pod keeps its place, and so its history, through a rollout that replaces all of them.
ABSENT_SLOTS = 60
# An OOM kill from before the bridge saw the pod counts if it is this recent. A crash loop waits up to 5 minutes.
RECENT_SECONDS = 600
# A cell needs a service. This one stands in, with no demand, while no container is measured.
NO_SERVICE = "(no pods)"
COUNTED = ("resizes", "withdrawn_resizes", "refused_resizes", "oom_kills")


@dataclass
class Snapshot:
    pods: list[Pod]
    autoscalers: Autoscalers
    series: list[Series]
    # By service.
    histograms: dict[str, list[Series]]


@dataclass
class Followed:
    pod: Pod
    resizer: Resizer
    # What the bridge manages of it, and what it leaves to whom.
    managed: dict[Key, Workload] = field(default_factory=dict)
    left: dict[Key, str] = field(default_factory=dict)
    oom_killed_at: dict[str, float] = field(default_factory=dict)
    proposed: dict[Key, Size] = field(default_factory=dict)


class Kubernetes:
    outlasts_reboot = True

    def __init__(self, description: Description) -> None:
        self._options = options = validated(Options, description.table, description.source)
        self._source, self._found = description.source, description.found
        self._cluster = cluster = Cluster(options)
        self._usage_source = FromPrometheus(options) if options.prometheus else FromKubelets(options, cluster)
        validated(EdgeSpec, options.spec(list(options.services) or [ServiceOptions(name=NO_SERVICE)]), self._source)
        self._meter = Meter(options.slot_seconds)
        try:
            self._meter.measure(self._fetch().series)
        except TestbedError as error:
            raise InputError(f"{description.source}: {error}") from None
        self._parts = {part.name: part for part in options.services}
        self._followed: dict[str, Followed] = {}
        self._workloads: dict[str, Workload] = {}
        self._usage: dict[tuple[str, str], Usage] = {}
        self._notices: set[tuple[str, str]] = set()
        self._is_dry_run = False
        self._describe([])
        self._clock = SlotClock(options.slot_seconds)
        self._thread = ThreadPoolExecutor(1, "kubernetes")
        self._fetching: Future[Snapshot] | None = None
        self._history = Recommendations(options) if options.prometheus and options.history_days else None
        # None while history is wanted and missing. A service may then have peaks that the controller has not seen.
        self._recommended: Sizes | None = None

    def read(self) -> EdgeReport | None:
        if self._fetching is None:
            if not self._clock.tick():
                return None
            self._fetching = self._thread.submit(self._fetch)
        if wait([self._fetching], WAIT_SECONDS).not_done:
            return None
        fetched, self._fetching = self._fetching, None
        snapshot, now = fetched.result(), time.time()
        self._usage = self._meter.measure(snapshot.series)
        self._follow(snapshot, now)
        self._observe(now)
        measured = [each for each in self._workloads.values() if each.measured_since <= now]
        if not self._services or measured != self._services:
            self._describe(measured)
        self._give_notices()
        self._recommended = self._history.latest() if self._history else {}
        return self._report(snapshot.histograms)

    def apply(self, allocation: EdgeAllocation, learning_blocks: int) -> None:
        now = time.time()
        for each, sizes, counter in self._plans(allocation, now):
            try:
                self._cluster.resize(each.pod, sizes)
                each.resizer.note_resize(now)
                shown = {"/".join(key): _stored(size) for key, size in sizes.items()}
                log.info("pod_resized", {"pod": each.pod.name, "sizes": shown, "was": each.pod.resize})
            except ApiError as error:
                if error.status == 429 or error.status >= 500:
                    raise
                counter = "refused_resizes"
                each.resizer.note_refusal(each.pod, sizes, now)
                log.warning("resize_refused", {"pod": each.pod.name, "reason": error})
            for workload in {each.managed[key] for key in sizes}:
                workload.totals[counter] += 1
        self._release()

    def propose(self, allocation: EdgeAllocation) -> None:
        now = time.time()
        if not self._is_dry_run:
            self._is_dry_run = True
            for each in self._followed.values():
                each.resizer = Resizer(self._options, -math.inf)
        for each, sizes, counter in self._plans(allocation, now):
            each.proposed |= sizes
            each.resizer.note_resize(now)
            for workload in {each.managed[key] for key in sizes}:
                workload.totals[counter] += 1
        self._release()

    def restore(self) -> None:
        self._put_back(set(self._found))

    def figures(self) -> Mapping[str, Sequence[float]]:
        """Over all replicas. What is freed is the requests that were found, less those in force now."""
        services = self._services or [Workload(ServiceOptions(name=NO_SERVICE), self._options, 0)]
        resources = RESOURCES if self._options.manages_memory else RESOURCES[:1]
        names = [SUMMED[resource].format(kind) for resource in resources for kind in ("demand", "waste", "shortfall")]
        figures = {f"{name}_total": [each.totals[name] for each in services] for name in (*names, *COUNTED)}
        freed: dict[tuple[Workload, str], float] = defaultdict(float)
        for each in self._followed.values():
            for key, size in self._found_of(each.pod).items():
                if key in each.managed:
                    freed[each.managed[key], key.resource] += size.request - each.pod.in_force[key].request
        for resource, quantity in zip(resources, QUANTITIES):
            figures[f"freed_{quantity}"] = [freed[each, resource] for each in services]
        figures["pods"] = [len(each.pods) for each in services]
        return figures | slo_figures([each.latency for each in services])

    def close(self) -> None:
        self._thread.shutdown(wait=False)
        if self._history:
            self._history.close()
        self._usage_source.close()
        self._cluster.close()

    def _fetch(self) -> Snapshot:
        """In a thread, so that the bridge heeds signals and an embedded controller works meanwhile."""
        source, pods = self._usage_source, self._cluster.pods(self._options.selector)
        snapshot = Snapshot(pods, self._cluster.autoscalers(), source.fetch(pods), {})
        if isinstance(source, FromPrometheus):
            with_slo = (part for part in self._options.services if part.latency_histogram)
            snapshot.histograms = {part.name: source.histogram(part) for part in with_slo}
        return snapshot

    def _follow(self, snapshot: Snapshot, now: float) -> None:
        options, before, self._followed = self._options, self._followed, {}
        for pod in snapshot.pods:
            each = before.get(pod.uid) or Followed(pod, Resizer(options, pod.started_at))
            self._followed[pod.uid] = each
            each.pod, each.managed, each.left = pod, {}, {}
            for key, size in pod.asked.items():
                if key.resource == "memory" and not options.manages_memory:
                    continue
                if manager := snapshot.autoscalers.manager(pod, key):
                    each.left[key] = manager
                    # An HPA's target is a share of the request that was found. A VPA will set its own.
                    if manager == "VPA":
                        self._found.pop(_entry(pod, key), None)
                elif workload := self._workload(service_name(pod.kind, pod.workload, key.container), now):
                    each.managed[key] = workload
                    self._found.setdefault(_entry(pod, key), _stored(size))
                else:
                    each.left[key] = f"nobody, as a bridge takes at most {MAX_SERVICES} services"
            self._note_oom_kills(each, now)
            if each.proposed:
                each.pod = replace(pod, asked=pod.asked | each.proposed, in_force=pod.in_force | each.proposed)
        since = now - ABSENT_SLOTS * options.slot_seconds
        self._workloads = {name: each for name, each in self._workloads.items() if each.seen_at > since}

    def _workload(self, name: str, now: float) -> Workload | None:
        if name not in self._workloads and len(self._workloads) < MAX_SERVICES:
            self._workloads[name] = Workload(self._parts.get(name) or ServiceOptions(name=name), self._options, now)
        if workload := self._workloads.get(name):
            workload.seen_at = now
        return workload

    def _note_oom_kills(self, each: Followed, now: float) -> None:
        for container, killed_at in each.pod.oom_killed_at.items():
            key = Key(container, "memory")
            if key in each.managed and killed_at > each.oom_killed_at.get(container, now - RECENT_SECONDS):
                each.managed[key].note_oom_kill(each.pod.in_force[key].limit, now)
                log.warning("oom_kill_seen", {"pod": each.pod.name, "container": container})
        each.oom_killed_at |= each.pod.oom_killed_at

    def _observe(self, now: float) -> None:
        replicas: dict[tuple[Workload, str], list[tuple[float, Usage]]] = {}
        pods: dict[Workload, set[str]] = defaultdict(set)
        for each in self._followed.values():
            for key, workload in each.managed.items():
                pods[workload].add(each.pod.name)
                measured = replicas.setdefault((workload, key.resource), [])
                if usage := self._usage.get((each.pod.name, key.container)):
                    measured.append((each.pod.in_force[key].request, usage))
        for workload in self._workloads.values():
            workload.pods = pods[workload]
            for resource in RESOURCES:
                if (workload, resource) in replicas or not workload.pods:
                    workload.observe(resource, replicas.get((workload, resource), []), self._clock.elapsed_seconds, now)
                else:
                    workload.leave(resource)

    def _describe(self, services: list[Workload]) -> None:
        parts = [each.part for each in services] or [ServiceOptions(name=NO_SERVICE)]
        self.spec = validated(EdgeSpec, self._options.spec(parts), self._source)
        self._services = services

    def _give_notices(self) -> None:
        """Each is logged when it begins to hold."""
        notices = {("no_running_pod_matches", self._options.selector)} if not self._followed else set()
        notices |= {("service_not_found", name) for name in self._parts.keys() - self._workloads.keys()}
        for each in self._followed.values():
            pod = each.pod
            for (container, resource), manager in each.left.items():
                notices.add(
                    ("left_alone", f"{resource} of {service_name(pod.kind, pod.workload, container)}, to {manager}")
                )
            if not pod.asked:
                notices.add(("left_alone", f"{pod.workload}: it has no request that can change without a restart"))
            if pod.resize in ("Deferred", "Infeasible"):
                notices.add((f"resize_{pod.resize.lower()}", pod.name))
        for name, workload in self._workloads.items():
            if workload.pods and self._clock.slot > 1 and workload not in self._services:
                notices.add(("no_usage_yet", name))
        for event, subject in sorted(notices - self._notices):
            log.warning(event, {"subject": subject})
        self._notices = notices

    def _report(self, histograms: Mapping[str, list[Series]]) -> EdgeReport:
        services, nothing = self._services, [0.0] * len(self.spec.services)
        report = EdgeReport(
            self._clock.slot,
            applied_cpu_cores=[each.applied["cpu"] for each in services] or nothing,
            applied_memory_bytes=[each.applied["memory"] for each in services] or nothing,
            applied_bandwidth_bps=nothing,
            demand_cpu_cores=[each.demand["cpu"] for each in services] or nothing,
            demand_memory_bytes=[each.demand["memory"] for each in services] or nothing,
            demand_bandwidth_bps=nothing,
        )
        if sizes := self._recommended:
            recommended = [sizes.get(part.name, (0.0, 0.0)) for part in self.spec.services]
            report.recommended_cpu_cores, report.recommended_memory_bytes = zip(*recommended)
        if any(each.latency for each in services):
            seconds = [self._latency(each, histograms.get(each.part.name, [])) for each in services]
            # The latency under the real sizes says nothing of those that are proposed.
            report.latency_seconds = nothing if self._is_dry_run else seconds
        return report

    def _latency(self, workload: Workload, series: list[Series]) -> float:
        if not workload.part.latency_labels:
            series = [each for each in series if each.labels.get("pod") in workload.pods]
        return workload.latency.measure(series) if workload.latency else 0.0

    def _plans(self, allocation: EdgeAllocation, now: float) -> list[tuple[Followed, dict[Key, Size], str]]:
        """The pods to resize, the new sizes, and what that counts as. Growth comes before savings."""
        decided = dict(zip(self._services, zip(allocation.cpu_cores, allocation.memory_bytes)))
        wants = {
            (workload, resource): workload.want(resource, amount, now, self._is_dry_run)
            for workload in self._workloads.values()
            for resource, amount in zip(RESOURCES, decided.get(workload, (None, None)))
        }
        plans = []
        for each in self._followed.values():
            pod, own = each.pod, dict[Key, Want]()
            for key, workload in each.managed.items():
                want = wants[workload, key.resource]
                is_known = self._recommended is not None and (pod.name, key.container) in self._usage
                own[key] = want if is_known else replace(want, may_shrink=False)
            if sizes := each.resizer.withdrawal(pod, list(own), now):
                plans.append((each, sizes, "withdrawn_resizes"))
            elif sizes := each.resizer.plan(pod, own, self._found_of(pod), now):
                plans.append((each, sizes, "resizes"))
        plans.sort(
            key=lambda plan: -max(size.request / plan[0].pod.asked[key].request for key, size in plan[1].items())
        )
        return plans[: self._options.resizes_per_slot]

    def _release(self) -> None:
        """Puts back, and forgets, what is no longer the bridge's to manage."""
        managed = {_entry(each.pod, key) for each in self._followed.values() for key in each.managed}
        released = self._found.keys() - managed
        if not self._is_dry_run:
            self._put_back(released)
        for entry in released:
            del self._found[entry]

    def _found_of(self, pod: Pod) -> dict[Key, Size]:
        entries = {key: self._found.get(_entry(pod, key)) for key in pod.asked}
        return {key: Size(entry[0], entry[1] or math.inf) for key, entry in entries.items() if entry}

    def _put_back(self, entries: set[str]) -> None:
        """It lists the whole namespace, since a pod may have lost the label that chose it."""
        faults = []
        for pod in self._cluster.pods("") if entries else []:
            found = {key: size for key, size in self._found_of(pod).items() if _entry(pod, key) in entries}
            try:
                if sizes := restored(pod, found):
                    self._cluster.resize(pod, sizes)
            except ApiError as error:
                if error.status != 404:
                    faults.append(f"{pod.name}: {error}")
        if faults:
            raise TestbedError("; ".join(faults[:4]))


def _entry(pod: Pod, key: Key) -> str:
    return f"{pod.uid}/{key.container}/{key.resource}"


def _stored(size: Size) -> list[float | None]:
    """JSON has no infinity."""
    return [size.request, size.limit if size.limit < math.inf else None]
