"""Each container of each Kubernetes workload, from cAdvisor's and kube-state-metrics' series in Prometheus."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool

import numpy as np

from slotwise.backends.sizing.history import STEP_SECONDS, UNITS, Container, Resource, Service
from slotwise.controller.errors import InputError
from slotwise.controller.problems.edge.spec import DAY_SECONDS
from slotwise.controller.prometheus import Prometheus, Series, quoted

DAY_STEPS = DAY_SECONDS // STEP_SECONDS
# cAdvisor also has series for a whole pod, and for its sandbox.
CONTAINERS = 'container!="",container!="POD"'
MEMORY, CPU = "container_memory_working_set_bytes", "container_cpu_usage_seconds_total"
# What VPA does after an OOM kill, since the use that was measured stopped at the limit.
AFTER_OOM_FACTOR, AFTER_OOM_BYTES = 1.2, 100 * 2**20
AT_LIMIT = 0.95
# The server works on one while another is parsed. Its default limit is 20, for all of its users.
QUERIES_AT_ONCE = 3

# By resource. Each use has all the steps that were asked for.
Uses = dict[Container, dict[str, Resource]]


def matchers(labels: Sequence[str]) -> list[str]:
    """From NAME=VALUE."""
    if wrong := [text for text in labels if not re.match(r"[a-zA-Z_][a-zA-Z0-9_]*=", text)]:
        raise InputError(f"--label takes NAME=VALUE, such as cluster=prod; got {wrong[0]!r}")
    return [f"{name}={quoted(value)}" for name, _, value in (text.partition("=") for text in labels)]


def from_prometheus(
    server: Prometheus,
    namespaces: Sequence[str],
    labels: Sequence[str],
    end_seconds: float,
    days: int,
    advance: Callable[[float], None],
) -> tuple[list[Service], list[str]]:
    """The containers that ran in the last day, and notes. `advance` takes the share that is done."""
    end, chosen = int(end_seconds) // STEP_SECONDS * STEP_SECONDS, matchers(labels)
    scopes = [[*chosen, f"namespace={quoted(name)}"] for name in dict.fromkeys(namespaces)] or [chosen]
    queries = (f"last_over_time({MEMORY}{{{','.join([CONTAINERS, *scope])}}}[1d])" for scope in scopes)
    live = [
        each.labels for query in queries for each in server.instant(f"group by (cluster, namespace) ({query})", end)
    ]
    names = sorted({each["namespace"] for each in live if "namespace" in each})
    if not names:
        raise InputError(
            f"{server.host} has no {MEMORY} of a container in that last day. Check that it scrapes the kubelets' "
            "cAdvisor, and check --namespace, --label and --until"
        )
    if len(clusters := sorted({each.get("cluster", "") for each in live})) > 1:
        raise InputError(f"{server.host} holds the clusters {clusters[:10]}; choose one with --label cluster=NAME")
    services: list[Service] = []
    with ThreadPool(QUERIES_AT_ONCE) as pool:
        parts = pool.imap(lambda name: Namespace(server, name, chosen, end, days * DAY_STEPS).services(), names)
        for done, part in enumerate(parts, 1):
            services += part
            advance(done / len(names))
    notes = [f"{server.host}: {len(services):,} containers in {len(names):,} namespaces, over the last {days} days."]
    notes += [f"No container ran in the namespace {name!r}." for name in namespaces if name not in names]
    if not any(service.container and service.container.kind != "Pod" for service in services):
        notes.append("No pod has a known owner, so each stands alone. Does Prometheus scrape kube-state-metrics?")
    return services, notes + [f"Prometheus warns: {warning!r}" for warning in sorted(server.warnings)]


class Namespace:
    """Queries stay within one namespace, so that none grows with the cluster."""

    def __init__(self, server: Prometheus, name: str, chosen: Sequence[str], end: int, steps: int) -> None:
        self._server, self._name, self._end, self._steps = server, name, end, steps
        self._scope = ",".join([f"namespace={quoted(name)}", *chosen])
        self._owners: dict[tuple[str, str], tuple[str, str]] = {}
        for kind, label in (("Pod", "pod"), ("ReplicaSet", "replicaset"), ("Job", "job_name")):
            owned = f'kube_{kind.lower()}_owner{{{self._scope},owner_is_controller="true"}}'
            for each in self._ever(f"{label}, owner_kind, owner_name", owned):
                self._owners[kind, each[label]] = each["owner_kind"], each["owner_name"]

    def services(self) -> list[Service]:
        """Those that ran in the last day, with how they are sized today."""
        uses, last_seen, running = self._read()
        found = {key: service_of(key, uses[key], running[key]) for key in sorted(uses) if running[key]}
        newest = {(key, pod) for key, pods in last_seen.items() for pod in _latest(pods)}
        self._add_todays_sizes(found, newest)
        self._add_cautions(found)
        return list(found.values())

    def uses(self) -> Uses:
        return self._read()[0]

    def _read(self) -> tuple[Uses, dict[Container, dict[str, int]], Counter[Container]]:
        """Also each pod's last step, and the steps of all pods in the last day."""
        steps = self._steps
        start, selector = self._end - (steps - 1) * STEP_SECONDS, f"{{{CONTAINERS},{self._scope}}}"
        # Where scrapes are minutes apart, five minutes hold one sample, which has no rate.
        cpu = f"rate({CPU}{selector}[5m]) or irate({CPU}{selector}[11m])"
        uses: Uses = defaultdict(dict)
        last_seen: dict[Container, dict[str, int]] = defaultdict(dict)
        running: Counter[Container] = Counter()
        for name, query in (("cpu", cpu), ("memory", f"max_over_time({MEMORY}{selector}[5m])")):
            for piece in self._server.range(f"max by (pod, container) ({query})", start, steps, STEP_SECONDS):
                key, places = self._container(piece.labels), np.rint((piece.seconds - start) / STEP_SECONDS).astype(int)
                if name not in uses[key]:
                    uses[key][name] = Resource(UNITS[name], np.full(steps, np.nan, np.float32))
                use = uses[key][name].use
                use[places] = np.fmax(use[places], np.where(np.isfinite(piece.values), piece.values, np.nan))
                if name == "memory":
                    last_seen[key][piece.labels.get("pod", "")] = places[-1]
                    running[key] += int((places >= steps - DAY_STEPS).sum())
        return uses, last_seen, running

    def _add_todays_sizes(self, found: dict[Container, Service], newest: set[tuple[Container, str]]) -> None:
        for field in ("request", "limit"):
            sizes, by = f"kube_pod_container_resource_{field}s{{{self._scope}}}", "max by (pod, container, resource)"
            for each in self._now(f"{by} ({sizes}) or {by} (last_over_time({sizes}[1d]))"):
                key, pod = self._container(each.labels), each.labels.get("pod", "")
                if key in found and (key, pod) in newest and each.labels.get("resource") in found[key].resources:
                    resource = found[key].resources[each.labels["resource"]]
                    setattr(resource, field, max(getattr(resource, field) or 0, float(each.values[0])) or None)

    def _add_cautions(self, found: dict[Container, Service]) -> None:
        killed = f'kube_pod_container_status_last_terminated_reason{{{self._scope},reason="OOMKilled"}} == 1'
        for key in {self._container(each.labels) for each in self._now(killed)} & found.keys():
            memory = found[key].resources["memory"]
            reached = float(np.nanmax(memory.use))
            memory.least = max(AFTER_OOM_FACTOR * max(reached, memory.limit or 0), reached + AFTER_OOM_BYTES)
            found[key].notes.append("It was last ended by an OOM kill, so its memory is raised beyond the limit.")
        for each in self._now(f"kube_pod_init_container_info{{{self._scope}}}"):
            if service := found.get(self._container(each.labels)):
                for resource in service.resources.values():
                    resource.held_by = "it is an init container"
        target, scaler = "scaletargetref_kind, scaletargetref_name", "horizontalpodautoscaler"
        scaled = self._now(
            f"group by ({scaler}, metric_name) (kube_{scaler}_spec_target_metric{{{self._scope},metric_target_type="
            f'"utilization"}}) * on ({scaler}) group_left ({target}) '
            f"topk by ({scaler}) (1, kube_{scaler}_info{{{self._scope}}})"
        )
        held = {tuple(each.labels.get(name) for name in (*target.split(", "), "metric_name")) for each in scaled}
        for key, service in found.items():
            if service.is_guaranteed:
                service.notes.append("Its requests equal its limits, so a patch only raises them, and both alike.")
            for name, resource in service.resources.items():
                if (key.kind, key.workload, name) in held:
                    resource.held_by = "an HPA scales on its share of the request"
                if name == "cpu" and resource.limit and (resource.use >= AT_LIMIT * resource.limit).any():
                    service.notes.append("Its CPU reached the limit, so it may need more than was measured.")

    def _container(self, labels: dict[str, str]) -> Container:
        owner = "Pod", labels.get("pod", "")
        # From a pod to its ReplicaSet or Job, and on to that one's Deployment or CronJob.
        for _ in range(2):
            owner = self._owners.get(owner, owner)
        return Container(self._name, *owner, labels.get("container", ""))

    def _now(self, query: str) -> list[Series]:
        return self._server.instant(query, self._end)

    def _ever(self, names: str, selector: str) -> Iterator[dict[str, str]]:
        days = math.ceil(self._steps / DAY_STEPS)
        query = f"group by ({names}) (last_over_time({selector}[1d]))"
        pieces = self._server.range(query, self._end - (days - 1) * DAY_SECONDS, days, DAY_SECONDS)
        return (each.labels for each in pieces if each.labels.keys() >= set(names.split(", ")))


def _latest(last_seen: dict[str, int]) -> list[str]:
    last = max(last_seen.values())
    return [pod for pod, step in last_seen.items() if step == last]


def service_of(key: Container, resources: dict[str, Resource], pod_steps: int = 0) -> Service:
    """From its first measured step on."""
    whole = Service("/".join(key), STEP_SECONDS, resources, container=key)
    service = whole.part(min(int(np.isfinite(each.use).argmax()) for each in resources.values()), whole.steps)
    # The mean number of pods in the last day, so that a nightly job counts for the time that it runs.
    service.replicas = round(pod_steps / min(service.steps, DAY_STEPS), 3)
    return service
