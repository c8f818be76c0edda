"""A namespace of a real API server, with the chart's RBAC, a test double of the kubelet, and pods to resize."""

from contextlib import ExitStack, closing

from slotwise.controller.problems.edge.spec import EdgeAllocation
from support.bridge import plug_in
from support.kubelet import MIB, Kubelet, amount, containers
from support.service import eventually

BURSTABLE = {"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"cpu": "2", "memory": "2Gi"}}
GUARANTEED = {"limits": {"cpu": "1", "memory": "1Gi"}}
AT_ONCE = {"slot_seconds": 0.05, "grow_seconds": 0, "shrink_seconds": 0}


class Shop(ExitStack):
    def __init__(self, cluster):
        super().__init__()
        self.cluster, self.namespace = cluster, cluster.new_namespace()
        self.pods = f"/api/v1/namespaces/{self.namespace}/pods"
        self.kubelet = self.enter_context(Kubelet(cluster, self.namespace))
        self.token = None

    def add(self, name, resources=BURSTABLE, *, owner="ReplicaSet", chosen=True, spec=(), **container):
        """`web-1` is a pod of the workload `web`."""
        workload = name.rpartition("-")[0] + "-5d4f" * (owner == "ReplicaSet")
        metadata = {
            "name": name,
            "labels": {"pod-template-hash": "5d4f", "slotwise": "on" if chosen else "off"},
            "ownerReferences": [
                {"apiVersion": "apps/v1", "kind": owner, "name": workload, "uid": "0", "controller": True}
            ],
        }
        spec = {"containers": [{"name": "app", "image": "none", "resources": resources, **container}], **dict(spec)}
        self.cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}, self.namespace)
        self.kubelet.sync()

    def remove(self, name):
        self.cluster.call("DELETE", f"{self.pods}/{name}")
        self.kubelet.sync()

    def asked(self, name, container="app"):
        """The CPU request and limit in cores, then those of memory in MiB."""
        pod = self.cluster.call("GET", f"{self.pods}/{name}")
        (resources,) = (each["resources"] for each in containers(pod) if each["name"] == container)
        units = (("cpu", 1), ("memory", MIB))
        return tuple(amount(resources, side, kind) / unit for kind, unit in units for side in ("requests", "limits"))

    def table(self, dry_run=False, **changes):
        """The bridge's file, with the credentials that the chart gives it."""
        table = {"namespace": self.namespace, "selector": "slotwise=on", "kubelet_port": self.kubelet.port}
        self.token = self.token or self.cluster.install(self.namespace, dryRun=dry_run, file=table)[1]
        return table | AT_ONCE | {"kubeconfig": self.cluster.kubeconfig(self.token)} | changes

    def open(self, **changes):
        """The testbed, after its first report."""
        self.testbed = self.enter_context(closing(plug_in("kubernetes", self.table(**changes))))
        self.read()
        return self.testbed

    def read(self):
        self.kubelet.sync()
        self.report = eventually(self.testbed.read, pause=0)
        return self.report

    def allocation(self, cores, mebibytes):
        count = len(self.testbed.spec.services)
        return EdgeAllocation([cores] * count, [mebibytes * MIB] * count, [0.0] * count)

    def decide(self, cores, mebibytes):
        """The same for every service. The next report comes when the kubelet has done what it can."""
        self.testbed.apply(self.allocation(cores, mebibytes), 0)
        self.kubelet.sync()
        return self.read()

    def names(self):
        return [part.name for part in self.testbed.spec.services]
