"""Strategic merge patches that set each container's requests. They are written, never applied."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from slotwise.backends.sizing.history import Service
from slotwise.cli.recommend.replay import Sizings

# By kind: its API, and the way from the object to its pods' spec.
TEMPLATES = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), ("apps/v1", "spec.template.spec")),
    "CronJob": ("batch/v1", "spec.jobTemplate.spec.template.spec"),
}
# Labels can hold anything, and these become a file's name.
NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,99}")


def patches(services: Sequence[Service], sizings: Sizings) -> Iterator[tuple[str, bytes]]:
    """File names and contents. Each container has its own, since one that was injected is not in the template."""
    for service in services:
        key, resources = service.container, _resources(service, sizings)
        if key and resources and key.kind in TEMPLATES and all(map(NAME.fullmatch, (key[0], *key[2:]))):
            api, path = TEMPLATES[key.kind]
            patch: dict[str, Any] = {"containers": [{"name": key.name, "resources": resources}]}
            for field in reversed(path.split(".")):
                patch = {field: patch}
            target = {
                "apiVersion": api,
                "kind": key.kind,
                "metadata": {"name": key.workload, "namespace": key.namespace},
            }
            yield f"{'_'.join(key).lower()}.json", json.dumps(target | patch, indent=2).encode() + b"\n"


def _resources(service: Service, sizings: Sizings) -> dict[str, dict[str, str]]:
    """A limit is raised where the request would exceed it, and is never lowered."""
    changes: dict[str, dict[str, str]] = {}
    for name, sizing in sizings.get(service.name, {}).items():
        resource, size = service.resources[name], sizing.sizes["fixed"]
        over_limit = size > (resource.limit or size)
        if not resource.held_by and size != resource.request and (over_limit or not service.is_guaranteed):
            quantity = f"{round(size * 1000)}m" if name == "cpu" else f"{round(size / 2**20)}Mi"
            for field in ("requests", "limits")[: 1 + over_limit]:
                changes.setdefault(field, {})[name] = quantity
    return changes
