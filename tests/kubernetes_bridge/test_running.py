"""The whole bridge as a process, against a real API server."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from slotwise.controller.bridge import testbed as interface
from support.bridge import RULE, BridgeProcess
from support.cluster import free_port
from support.kubelet import MIB
from support.needs import program
from support.prometheus import _is_ready as is_ready
from support.prometheus import backfill, workload
from support.service import eventually, start_service  # noqa: F401

FOUND = (1, 2, 1024, 2048)
SLOT = {"slot_seconds": 0.5}


@pytest.fixture
def start_bridge(tmp_path):
    with ExitStack() as stack:
        yield lambda table, *flags: stack.enter_context(BridgeProcess(tmp_path / "bridge", "kubernetes", table, *flags))


def until(shop, bridge, condition):
    eventually(lambda: bridge.saw("bridge_started") and shop.kubelet.sync() and condition(), pause=0.2)


@pytest.mark.parametrize("is_embedded", [True, False])
def test_it_follows_workloads_that_come_and_go_and_restores_them(shop, start_bridge, start_service, is_embedded):  # noqa: F811
    flags = RULE if is_embedded else ("--connect", start_service("--policy", "rule").address)
    bridge = start_bridge(shop.table(**SLOT), *flags)
    eventually(lambda: bridge.saw("no_running_pod_matches"))
    shop.add("web-1")
    until(shop, bridge, lambda: shop.asked("web-1")[0] < 0.5)
    shop.kubelet.load["db-1"] = 1.5, 300 * MIB
    shop.add("db-1", owner="StatefulSet")
    shop.add("web-2")
    shop.remove("web-1")
    # Use is measured against the clock, so the first size can fall a little short, by too little for a second resize.
    until(shop, bridge, lambda: shop.asked("web-2")[0] < 0.5 and shop.asked("db-1")[0] >= 1.35)
    assert 300 <= shop.asked("db-1")[2] < 1024
    summary = bridge.stop()
    assert list(summary["units"]) == ["deployment/web/app", "statefulset/db/app"]
    assert len(bridge.events("cell_reopened")) == 2 and summary["refused_reports"] == 0
    assert shop.asked("web-2") == FOUND and shop.asked("db-1")[:3] == FOUND[:3]


def test_after_a_bridge_was_killed_the_next_puts_back_what_the_first_found(shop, start_bridge):
    killed = start_bridge(shop.table(**SLOT), *RULE)
    eventually(lambda: killed.saw("bridge_started"))
    shop.add("web-1")
    until(shop, killed, lambda: shop.asked("web-1")[0] < 0.5)
    killed.process.kill()
    killed.process.wait()
    bridge = start_bridge(shop.table(**SLOT), *RULE)
    until(shop, bridge, lambda: bridge.saw("cell_reopened"))
    bridge.stop()
    assert shop.asked("web-1") == FOUND


@contextmanager
def scraping(folder, shop):
    """A real Prometheus that scrapes the kubelet's double twice over, as happens with two ServiceMonitors."""
    job = {"scheme": "https", "metrics_path": "/metrics/cadvisor", "authorization": {"credentials": shop.token}}
    job["tls_config"] = {"ca_file": str(shop.cluster.authority[0])}
    job["static_configs"] = [{"targets": [f"127.0.0.1:{shop.kubelet.port}"]}]
    jobs = [job | {"job_name": name} for name in ("one", "two")]
    (folder / "prometheus.yml").write_text(json.dumps({"global": {"scrape_interval": "500ms"}, "scrape_configs": jobs}))
    address = f"127.0.0.1:{free_port()}"
    command = [program("prometheus"), "--config.file=prometheus.yml", f"--web.listen-address={address}"]
    command.append("--storage.tsdb.path=data")
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: is_ready(address), pause=0.2)
            yield f"http://{address}"
        finally:
            server.kill()


def test_usage_and_latency_come_from_a_real_prometheus(shop, tmp_path):
    for name, latencies in (("web-1", [0.005] * 9 + [0.07]), ("db-1", [0.5])):
        shop.add(name)
        shop.kubelet.latencies[name] = latencies
    shop.table()
    service = {"name": "deployment/web/app", "latency_slo_seconds": 0.05, "latency_histogram": "request_seconds"}
    with scraping(tmp_path, shop) as url:
        testbed = shop.open(prometheus=url, services=[service], **SLOT)
        eventually(lambda: shop.read() and len(shop.names()) == 2 and any(shop.report.latency_seconds))
    by_name = dict(zip(shop.names(), shop.report.latency_seconds))
    assert by_name == {"deployment/web/app": pytest.approx(0.095), "deployment/db/app": 0}
    assert shop.report.demand_cpu_cores == pytest.approx([0.1, 0.1], rel=0.05)
    assert shop.report.demand_memory_bytes == [100 * MIB] * 2
    assert sum(testbed.figures()["slo_missed_slots_total"]) >= 1
    with pytest.raises(interface.TestbedError, match="can't reach Prometheus"):
        shop.read()


def test_a_service_starts_from_its_history_and_keeps_room_for_a_peak_that_the_bridge_never_saw(
    shop, start_bridge, tmp_path
):
    seconds = int(time.time()) - 300 * np.arange(3 * 288, 0, -1)
    nightly = np.where(np.arange(len(seconds)) % 288 == 100, 600, 100) * MIB
    backfill(tmp_path, workload(shop.namespace, "db", seconds, 0.1, nightly))
    shop.add("db-0", owner="StatefulSet")
    shop.add("new-0", owner="StatefulSet")
    shop.table()
    with scraping(tmp_path, shop) as url:
        bridge = start_bridge(shop.table(prometheus=url, **SLOT), *RULE)
        until(shop, bridge, lambda: shop.asked("new-0")[2] < 1024 and shop.asked("db-0")[2] < 1024)
        assert shop.asked("new-0")[2] == pytest.approx(110, abs=1)
        assert shop.asked("db-0")[2] == pytest.approx(660, abs=1)
        assert bridge.events("sizing_from_history")[0]["method"] == "rule"
        bridge.stop()


def test_a_pod_grows_but_does_not_shrink_while_its_history_is_out_of_date(shop, tmp_path, monkeypatch):
    shop.add("web-1")
    shop.table()
    with scraping(tmp_path, shop) as url:
        monkeypatch.setattr("slotwise.backends.testbeds.kubernetes.recommendations.VALID_SECONDS", 0)
        shop.open(prometheus=url, **SLOT)
        eventually(lambda: shop.read() and shop.names() == ["deployment/web/app"])
        shop.decide(1.5, 200)
        assert shop.asked("web-1")[::2] == (1.5, 1024)


@pytest.mark.parametrize(
    ("values", "more"),
    [
        ({"file": {"selector": "", "prometheus": "http://prometheus:9090"}}, set()),
        ({"file": {"selector": ""}, "dryRun": False}, {("patch", "pods/resize"), ("get", "nodes/metrics")}),
    ],
)
def test_the_chart_grants_what_the_bridge_uses_and_no_more(cluster, values, more):
    namespace = cluster.new_namespace()
    made, _ = cluster.install(namespace, **values)
    rules = [rule for kind in ("Role", "ClusterRole") if kind in made for rule in made[kind]["rules"]]
    granted = {(verb, resource) for rule in rules for verb in rule["verbs"] for resource in rule["resources"]}
    assert granted == more | {("list", name) for name in ("pods", "horizontalpodautoscalers", "verticalpodautoscalers")}
    user = f"system:serviceaccount:{namespace}:slotwise-bridge"
    assert not cluster.may(user, verb="patch", resource="pods", namespace=namespace)
    assert not cluster.may(user, verb="list", resource="pods", namespace="default")


def test_the_charts_exact_command_runs_as_its_service_account_and_by_default_changes_nothing(shop, tmp_path):
    shop.add("web-1")
    file = {"selector": "slotwise=on", "kubelet_port": shop.kubelet.port, **SLOT}
    made, token = shop.cluster.install(shop.namespace, file=file, settings={"policy": "rule", "listen": "127.0.0.1:0"})
    (container,) = made["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    mounted = {f"slotwise/settings/{name}": text for name, text in made["ConfigMap"]["data"].items()}
    account = "secrets/kubernetes.io/serviceaccount"
    mounted |= {f"{account}/token": token, f"{account}/ca.crt": shop.cluster.authority[0].read_text()}
    for path, text in mounted.items():
        (tmp_path / "run" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "run" / path).write_text(text)
    (tmp_path / "lib").mkdir()
    # The pod's volumes and its cluster's address, in a mount namespace of its own. Only the metrics' port differs.
    script = 'mount -n --bind run /run && mount -n --bind lib /var/lib && exec "$@"'
    command = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, "sh", "env"]
    command += ["KUBERNETES_SERVICE_HOST=127.0.0.1", f"KUBERNETES_SERVICE_PORT={shop.cluster.port}"]
    command += ["SLOTWISE_HTTP=127.0.0.1:0", sys.executable, "-m", "slotwise.cli", *container["args"]]
    done = subprocess.run([*command, "--seconds=6", "--json"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)["units"]["deployment/web/app"]
    assert 0.1 <= figures["applied_cpu_cores"] < 0.6 and figures["resizes_total"] >= 1
    assert shop.asked("web-1") == FOUND and token not in done.stderr
