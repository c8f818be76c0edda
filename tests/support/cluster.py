"""A real kube-apiserver and etcd on loopback. Nothing here reads a kubeconfig, or knows any other cluster."""

import json
import secrets
import socket
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx2
import yaml

from support.certificates import certify
from support.needs import ROOT, program
from support.service import eventually

CHART = ROOT / "deploy/helm/slotwise"
VPA_KIND = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {
        "name": "verticalpodautoscalers.autoscaling.k8s.io",
        "annotations": {"api-approved.kubernetes.io": "unapproved, a test double with no schema"},
    },
    "spec": {
        "group": "autoscaling.k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "VerticalPodAutoscaler", "plural": "verticalpodautoscalers"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}
CLUSTER_WIDE = ("Namespace", "CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "TokenReview")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Cluster:
    """Its methods act as the administrator."""

    def __init__(self, folder):
        self.folder, self.port, token = folder, free_port(), secrets.token_hex(16)
        self.authority = certify(folder, "authority")
        self.certificate = certify(folder, "server", self.authority)
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.http = httpx2.Client(
            base_url=f"https://127.0.0.1:{self.port}",
            verify=ssl.create_default_context(cafile=self.authority[0]),
            headers={"Authorization": f"Bearer {token}"},
            trust_env=False,
            timeout=60,
        )

    def call(self, method, path, body=None, kind="application/json"):
        response = self.http.request(method, path, content=body and json.dumps(body), headers={"Content-Type": kind})
        assert response.is_success, response.text
        return response.json()

    def create(self, manifest, namespace=None):
        version, kind = manifest["apiVersion"], manifest["kind"]
        namespace = manifest.get("metadata", {}).get("namespace", namespace)
        scope = "" if kind in CLUSTER_WIDE or not namespace else f"/namespaces/{namespace}"
        return self.call("POST", f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{kind.lower()}s", manifest)

    def may(self, user, **attributes):
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview"}
        return self.create(review | {"spec": {"user": user, "resourceAttributes": attributes}})["status"]["allowed"]

    def new_namespace(self):
        name = f"shop-{secrets.token_hex(3)}"
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        return name

    def install(self, namespace, **bridge):
        """Installs the chart's bridge, and returns its manifests by kind and a token of its service account."""
        values = {"controllers": False, "image": {"repository": "slotwise"}, "bridge": {"enabled": True, **bridge}}
        command = [program("helm"), "template", "slotwise", CHART, f"--namespace={namespace}", "--values=-"]
        command.append(f"--kubeconfig={self.kubeconfig('none')}")
        rendered = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)
        assert rendered.returncode == 0, rendered.stderr
        made = {each["kind"]: self.create(each, namespace) for each in yaml.safe_load_all(rendered.stdout) if each}
        user = f"system:serviceaccount:{namespace}:slotwise-bridge"
        eventually(lambda: self.may(user, verb="list", resource="pods", namespace=namespace))
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/slotwise-bridge/token"
        return made, self.call("POST", path, {"spec": {}})["status"]["token"]

    def kubeconfig(self, token):
        server = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.authority[0])}
        contents = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (file := self.folder / f"{secrets.token_hex(4)}.kubeconfig").write_text(json.dumps(contents))
        return str(file)


@contextmanager
def running_cluster(folder):
    cluster, signing_key = Cluster(folder), certify(folder, "accounts")[1]
    store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    etcd = {"data-dir": folder / "etcd", "listen-client-urls": store, "advertise-client-urls": store}
    etcd |= {"listen-peer-urls": peers, "initial-advertise-peer-urls": peers, "initial-cluster": f"default={peers}"}
    server = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": cluster.port,
        "endpoint-reconciler-type": "none",
        "tls-cert-file": cluster.certificate[0],
        "tls-private-key-file": cluster.certificate[1],
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": "https://127.0.0.1",
        "service-account-key-file": folder / "accounts.crt",
        "service-account-signing-key-file": signing_key,
        "service-cluster-ip-range": "192.0.2.0/24",
        # No controller runs that would make each namespace's default account.
        "disable-admission-plugins": "ServiceAccount",
    }
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for name, flags in (("etcd", etcd | {"unsafe-no-fsync": "true"}), ("kube-apiserver", server)):
            command = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.kill)

        def is_ready():
            assert process.poll() is None, (folder / "log").read_text()[-2000:]
            with suppress(httpx2.TransportError):
                return cluster.http.get("/readyz").is_success

        with cluster.http:
            eventually(is_ready, 200, 0.2)
            yield cluster
