"""What the bridge reads from a pod's JSON, and the patch that it writes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from kubernetes.utils.quantity import parse_quantity

RESOURCES = ("cpu", "memory")
# The label that a controller's ReplicaSets end with, and that controller's kind.
TEMPLATE_HASHES = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}


class Key(NamedTuple):
    container: str
    resource: str


class Size(NamedTuple):
    """In cores or bytes. The limit is infinite if there is none."""

    request: float
    limit: float


@dataclass
class Pod:
    name: str
    uid: str
    # Of the workload that it belongs to.
    kind: str
    workload: str
    node_address: str
    started_at: float
    is_guaranteed: bool
    was_sized_by_vpa: bool
    # Deferred, Infeasible or InProgress; empty if the kubelet has said nothing of the latest resize.
    resize: str
    # Only what can be resized without a restart, and put back afterwards.
    asked: dict[Key, Size] = field(default_factory=dict)
    in_force: dict[Key, Size] = field(default_factory=dict)
    sidecars: set[str] = field(default_factory=set)
    oom_killed_at: dict[str, float] = field(default_factory=dict)

    def patch(self, sizes: Mapping[Key, Size]) -> dict[str, Any]:
        """A strategic merge patch. The uid keeps it from a new pod that has taken the name."""
        containers: dict[str, dict[str, dict[str, str]]] = {}
        for (container, resource), size in sizes.items():
            for side, amount in zip(("requests", "limits"), size):
                if amount < math.inf:
                    containers.setdefault(container, {}).setdefault(side, {})[resource] = _quantity(resource, amount)
        spec: dict[str, list[Any]] = {}
        for name, resources in containers.items():
            place = "initContainers" if name in self.sidecars else "containers"
            spec.setdefault(place, []).append({"name": name, "resources": resources})
        return {"metadata": {"uid": self.uid}, "spec": spec}


def read_pod(pod: Mapping[str, Any]) -> Pod | None:
    """None for a pod that is not running, or that can't be resized container by container."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    kind, workload = _owner(metadata)
    if status.get("phase") != "Running" or "deletionTimestamp" in metadata or spec.get("resources"):
        return None
    # A Node owns the mirrors of static pods. A Job's pod ends before much is known of it.
    if kind in ("Node", "Job") or spec.get("os", {}).get("name") == "windows":
        return None
    read = Pod(
        metadata["name"],
        metadata["uid"],
        kind,
        workload,
        status.get("hostIP", ""),
        _seconds(status.get("startTime") or metadata["creationTimestamp"]),
        status.get("qosClass") == "Guaranteed",
        "vpaUpdates" in metadata.get("annotations", {}),
        _resize(status.get("conditions", []), metadata.get("generation", 0)),
    )
    sidecars = [each for each in spec.get("initContainers", []) if each.get("restartPolicy") == "Always"]
    read.sidecars = {each["name"] for each in sidecars}
    statuses = {
        each["name"]: each for name in ("containerStatuses", "initContainerStatuses") for each in status.get(name, [])
    }
    for container in spec["containers"] + sidecars:
        _read_container(read, container, statuses.get(container["name"], {}))
    return read


def _read_container(pod: Pod, container: Mapping[str, Any], status: Mapping[str, Any]) -> None:
    policies = {each["resourceName"]: each["restartPolicy"] for each in container.get("resizePolicy", [])}
    for resource in RESOURCES:
        # A request that was added could never be removed again, and might change the QoS class.
        if (asked := _size(container, resource)) and policies.get(resource) != "RestartContainer":
            key = Key(container["name"], resource)
            pod.asked[key], pod.in_force[key] = asked, _size(status, resource) or asked
    for state in ("lastState", "state"):
        ended = status.get(state, {}).get("terminated", {})
        if ended.get("reason") == "OOMKilled" and ended.get("finishedAt"):
            pod.oom_killed_at[container["name"]] = _seconds(ended["finishedAt"])


def _owner(metadata: Mapping[str, Any]) -> tuple[str, str]:
    """A ReplicaSet's name gives its Deployment's, so the bridge needs no right to read either."""
    owner = next((each for each in metadata.get("ownerReferences", []) if each.get("controller")), None)
    if owner is None:
        return "Pod", metadata["name"]
    for label, kind in TEMPLATE_HASHES.items():
        suffix = f"-{metadata.get('labels', {}).get(label)}"
        if owner["kind"] == "ReplicaSet" and owner["name"].endswith(suffix):
            return kind, owner["name"].removesuffix(suffix)
    return owner["kind"], owner["name"]


def _resize(conditions: list[Mapping[str, Any]], generation: int) -> str:
    current = {
        each["type"]: each
        for each in conditions
        if each["status"] == "True" and (each.get("observedGeneration") or generation) >= generation
    }
    if pending := current.get("PodResizePending"):
        return str(pending.get("reason", "Deferred"))
    return "InProgress" if "PodResizeInProgress" in current else ""


def _size(holder: Mapping[str, Any], resource: str) -> Size | None:
    sides = (holder.get("resources", {}).get(side, {}) for side in ("requests", "limits"))
    request, limit = (float(parse_quantity(side.get(resource, 0))) for side in sides)
    return Size(request, limit or math.inf) if request else None


def _quantity(resource: str, amount: float) -> str:
    if resource == "cpu":
        return f"{round(amount * 1000)}m"
    return f"{round(amount)}" if amount % 2**20 else f"{round(amount / 2**20)}Mi"


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()
