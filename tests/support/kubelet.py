"""A test double of one node's kubelet, written from KEP-1287. It runs no container: a test says what each would use."""

import math
import ssl
import threading
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kubernetes.utils.quantity import parse_quantity

MIB = 2**20
MERGE = "application/merge-patch+json"


def amount(resources, side, name):
    text = resources.get(side, {}).get(name)
    return float(parse_quantity(text)) if text else 0.0 if side == "requests" else math.inf


def containers(pod):
    return pod["spec"]["containers"] + pod["spec"].get("initContainers", [])


class Kubelet:
    """Use it in a `with`. It serves /metrics/cadvisor by itself, and acts on pods only in `sync`."""

    def __init__(self, cluster, namespace, cores=4.0, memory_bytes=8192 * MIB):
        self.allocatable = {"cpu": cores, "memory": memory_bytes}
        # By pod: the cores that each of its containers wants, and its working set.
        self.load = defaultdict(lambda: (0.1, 100 * MIB))
        # A pod's request latencies in seconds, which each scrape adds to its histogram once more.
        self.latencies = {}
        # By pod and container.
        self.in_force = {}
        self._cluster, self._namespace, self._path = cluster, namespace, f"/api/v1/namespaces/{namespace}/pods"
        self._allocated, self._kills, self._statuses = {}, {}, {}
        self._counters, self._counted_at, self._lock = Counter(), time.time(), threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(*cluster.certificate)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_address[1]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def sync(self):
        """Starts new pods, and takes each resize a step further: allocated in one call, in force in the next."""
        pods = self._cluster.call("GET", self._path)["items"]
        self._allocated = {
            uid: self._allocated[uid] for pod in pods if (uid := pod["metadata"]["uid"]) in self._allocated
        }
        self.in_force = {pod["metadata"]["name"]: self._sync(pod) for pod in pods}
        return True

    def _sync(self, pod):
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        desired = {each["name"]: each["resources"] for each in containers(pod)}
        in_force = self.in_force.get(name, desired) if uid in self._allocated else desired
        allocated, conditions = self._allocated.setdefault(uid, desired), []
        used_bytes = self.load[name][1]
        # A memory limit is not lowered below what is in use.
        limits = ([amount(each[key], "limits", "memory") for each in (allocated, in_force)] for key in allocated)
        if not any(new < min(old, used_bytes) for new, old in limits):
            in_force = allocated
        if desired != allocated:
            if reason := self._refusal(uid, desired):
                conditions.append({"type": "PodResizePending", "reason": reason})
            else:
                self._allocated[uid] = allocated = desired
        if in_force != allocated:
            conditions.append({"type": "PodResizeInProgress"})

        now, statuses = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"), {}
        for container, resources in in_force.items():
            if (
                used_bytes > amount(resources, "limits", "memory")
                and self._kills.get((uid, container), [0])[0] != resources
            ):
                self._kills[uid, container] = resources, {"reason": "OOMKilled", "exitCode": 137, "finishedAt": now}
            status = {"name": container, "image": "none", "imageID": "", "ready": True, "restartCount": 0}
            if kill := self._kills.get((uid, container)):
                status["lastState"] = {"terminated": kill[1]}
            statuses[container] = status | {"resources": resources, "state": {"running": {}}}
        stamp = {"status": "True", "observedGeneration": pod["metadata"]["generation"]}
        status = {"phase": "Running", "hostIP": "127.0.0.1", "conditions": [each | stamp for each in conditions]}
        for place, listed in (("containerStatuses", "containers"), ("initContainerStatuses", "initContainers")):
            status[place] = [statuses[each["name"]] for each in pod["spec"].get(listed, [])]
        if status != self._statuses.get(uid):
            self._statuses[uid] = status
            self._cluster.call("PATCH", f"{self._path}/{name}/status", {"status": status}, MERGE)
        return in_force

    def _refusal(self, uid, desired):
        def exceeds(pods):
            requests = [resources for pod in pods for resources in pod.values()]
            return any(
                sum(amount(each, "requests", name) for each in requests) > room
                for name, room in self.allocatable.items()
            )

        return (
            "Infeasible"
            if exceeds([desired])
            else "Deferred"
            if exceeds((self._allocated | {uid: desired}).values())
            else ""
        )

    def page(self):
        """cAdvisor's series, and for want of another exporter, the pods' own histograms."""
        with self._lock:
            now, lines = time.time(), []
            seconds, self._counted_at = now - self._counted_at, now
            for pod, resources_of in self.in_force.items():
                cores, used_bytes = self.load[pod]
                # The pod's own cgroup is listed too, with no container's name.
                for container, resources in (*resources_of.items(), ("", {})):
                    limit, labels = amount(resources, "limits", "cpu"), f'namespace="{self._namespace}",pod="{pod}"'
                    if used_bytes > amount(resources, "limits", "memory"):
                        continue
                    rates = {"usage_seconds": min(cores, limit)}
                    if limit < math.inf:
                        rates |= {"cfs_periods": 10, "cfs_throttled_periods": 10 * (cores > limit)}
                    own = f'{{container="{container}",{labels}}}'
                    for kind, rate in rates.items():
                        self._counters[series := f"container_cpu_{kind}_total{own}"] += rate * seconds
                        lines.append(f"{series} {self._counters[series]} {round(now * 1000)}")
                    lines.append(f"container_memory_working_set_bytes{own} {used_bytes} {round(now * 1000)}")
                for bound in (0.01, 0.05, 0.1, math.inf) if pod in self.latencies else ():
                    series = f'request_seconds_bucket{{le="{str(bound).replace("inf", "+Inf")}",{labels}}}'
                    self._counters[series] += sum(each <= bound for each in self.latencies[pod])
                    lines.append(f"{series} {self._counters[series]}")
            return "".join(f"{line}\n" for line in lines)

    def _handler(self):
        kubelet, cluster, verdicts = self, self._cluster, {}

        def admits(token):
            """As a kubelet does, it asks the API server who this is, and whether they may."""
            review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token or "-"}}
            user = cluster.create(review)["status"]["user"].get("username")
            return user and cluster.may(user, verb="get", resource="nodes", subresource="metrics", name="node")

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                token = self.headers.get("Authorization", "").partition(" ")[2]
                verdicts[token] = verdicts.get(token) or admits(token)
                status = 403 if not verdicts[token] else 200 if self.path == "/metrics/cadvisor" else 404
                body = kubelet.page().encode() if status == 200 else b""
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        return Handler
