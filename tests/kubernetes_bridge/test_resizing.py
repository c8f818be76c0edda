"""The testbed against a real API server, with decisions that the tests make."""

import math
import socket
import time

import pytest

from slotwise.controller.errors import InputError
from support.bridge import example, plug_in
from support.certificates import certify
from support.cluster import VPA_KIND
from support.kubelet import MERGE, MIB
from support.service import eventually
from support.shop import BURSTABLE, GUARANTEED

FOUND = (1, 2, 1024, 2048)


def test_replicas_are_one_service_that_demands_what_the_busiest_does_and_they_are_resized_and_restored(shop):
    shop.kubelet.load["web-2"] = 0.3, 200 * MIB
    for name in ("web-1", "web-2"):
        shop.add(name)
    shop.add("other-1", chosen=False)
    testbed = shop.open()
    assert shop.names() == ["deployment/web/app"]
    assert shop.report.demand_cpu_cores == [pytest.approx(0.3, rel=0.05)]
    assert (shop.report.demand_memory_bytes, shop.report.applied_cpu_cores) == ([200 * MIB], [1])
    report = shop.decide(0.35, 256)
    assert [shop.asked(name) for name in ("web-1", "web-2", "other-1")] == [(0.35, 2, 256, 2048)] * 2 + [FOUND]
    assert (report.applied_cpu_cores, report.applied_memory_bytes) == ([0.35], [256 * MIB])
    assert testbed.figures()["freed_cpu_cores"] == [pytest.approx(1.3)]
    testbed.restore()
    assert shop.asked("web-1") == shop.asked("web-2") == FOUND


def test_every_qos_class_is_kept_and_no_memory_limit_is_lowered(shop):
    shop.add("guaranteed-1", GUARANTEED, owner="StatefulSet")
    shop.add("nearly-1", {"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"cpu": "2", "memory": "1Gi"}})
    shop.add("unlimited-1", {"requests": {"cpu": "1"}})
    shop.add("besteffort-1", {})
    shop.kubelet.allocatable["cpu"] = 16
    testbed, names = shop.open(), ("guaranteed-1", "nearly-1", "unlimited-1", "besteffort-1")
    none = (0, math.inf)
    shop.decide(0.03, 200)
    assert list(map(shop.asked, names)) == [
        (0.1, 0.1, 1024, 1024),
        (0.03, 2, 200, 1024),
        (0.03, math.inf, *none),
        none * 2,
    ]
    shop.decide(2, 2048)
    assert list(map(shop.asked, names)) == [(2, 2, 2048, 2048), (2, 2.5, 2048, 2560), (2, math.inf, *none), none * 2]
    assert sum(testbed.figures()["refused_resizes_total"]) == 0
    testbed.restore()
    assert list(map(shop.asked, names[:2])) == [(1, 1, 2048, 2048), (1, 2, 1024, 2560)]


def test_when_asked_to_it_lowers_a_memory_limit_to_the_highest_working_set_and_room(shop):
    shop.kubelet.load["db-1"] = 0.1, 400 * MIB
    shop.add("db-1", GUARANTEED)
    shop.open(lowers_memory_limits_after_seconds=0)
    shop.kubelet.load["db-1"] = 0.1, 100 * MIB
    shop.read()
    shop.decide(1, 64)
    assert shop.asked("db-1")[2:] == (532, 532)


def test_a_sidecar_is_resized_but_not_what_would_restart_nor_a_job(shop):
    sidecar = {"name": "proxy", "image": "none", "restartPolicy": "Always", "resources": BURSTABLE}
    policy = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    shop.add("web-1", spec={"initContainers": [sidecar]}, resizePolicy=policy)
    shop.add("batch-1", owner="Job")
    shop.open()
    shop.decide(0.5, 512)
    assert (shop.asked("web-1"), shop.asked("web-1", "proxy")) == ((0.5, 2, 1024, 2048), (0.5, 2, 512, 2048))
    assert shop.asked("batch-1") == FOUND


def test_a_container_that_is_always_throttled_demands_more_than_it_uses_and_growth_is_capped(shop):
    shop.kubelet.load["web-1"] = 3, 100 * MIB
    shop.add("web-1", {"limits": {"cpu": "200m", "memory": "1Gi"}})
    shop.open()
    assert shop.report.demand_cpu_cores == [pytest.approx(0.4, rel=0.2)]
    shop.decide(3, 1024)
    assert shop.asked("web-1")[:2] == (0.8, 0.8)


def test_an_infeasible_resize_is_withdrawn_and_half_as_much_growth_is_tried(shop):
    shop.add("web-1")
    testbed = shop.open()
    assert shop.decide(6, 1024).applied_cpu_cores == [1]
    shop.decide(6, 1024)
    assert shop.asked("web-1") == FOUND
    assert shop.decide(6, 1024).applied_cpu_cores == [3.5]
    assert testbed.figures()["withdrawn_resizes_total"] == [1]


@pytest.mark.parametrize(("deferred_seconds", "in_the_end"), [(300, 2), (0, 1.5)])
def test_a_deferred_resize_is_not_reported_as_applied_and_waits_until_it_fits_or_is_overdue(
    shop, deferred_seconds, in_the_end
):
    shop.add("web-1")
    shop.add("neighbour-1", {"requests": {"cpu": "2500m"}}, chosen=False)
    shop.open(deferred_seconds=deferred_seconds)
    assert shop.decide(2, 1024).applied_cpu_cores == [1]
    assert shop.decide(2, 1024).applied_cpu_cores == [1]
    shop.remove("neighbour-1")
    assert shop.decide(2, 1024).applied_cpu_cores == [in_the_end]


def test_a_resize_that_a_limit_range_refuses_is_not_tried_again_at_once_and_stops_no_other(shop, caplog):
    shop.add("web-1")
    shop.add("small-1", {"requests": {"cpu": "100m", "memory": "1Gi"}, "limits": {"cpu": "200m", "memory": "2Gi"}})
    limits = {"metadata": {"name": "most"}, "spec": {"limits": [{"type": "Container", "max": {"cpu": "2"}}]}}
    shop.cluster.create({"apiVersion": "v1", "kind": "LimitRange", **limits}, shop.namespace)
    testbed = shop.open()
    for _ in range(3):
        shop.decide(3, 1024)
    assert (shop.asked("web-1"), shop.asked("small-1")[0]) == (FOUND, 0.8)
    assert dict(zip(shop.names(), testbed.figures()["refused_resizes_total"]))["deployment/web/app"] == 1
    assert "maximum cpu usage" in str([record.args for record in caplog.records])


def test_memory_is_raised_after_an_oom_kill_at_once_for_all_replicas_and_stays_raised(shop):
    for name in ("web-1", "web-2"):
        shop.add(name, GUARANTEED)
    testbed = shop.open(grow_seconds=3600, lowers_memory_limits_after_seconds=0)
    shop.decide(0.5, 1024)
    shop.kubelet.load["web-1"] = 0.1, 1100 * MIB
    assert shop.read().demand_memory_bytes == [1024 * MIB]
    shop.decide(0.5, 1024)
    assert shop.asked("web-1")[2:] == shop.asked("web-2")[2:] == (1229, 1229)
    shop.kubelet.load["web-1"] = 0.1, 100 * MIB
    shop.add("web-3", GUARANTEED)
    for _ in range(3):
        shop.decide(0.5, 128)
    assert min(shop.asked(f"web-{index}")[3] for index in (1, 2, 3)) >= 1229
    assert testbed.figures()["oom_kills_total"] == [1]


def test_a_container_that_is_killed_before_any_sample_is_raised_until_it_lives(shop):
    shop.kubelet.load["web-1"] = 0.1, 250 * MIB
    shop.add("web-1", {"limits": {"cpu": "1", "memory": "128Mi"}})
    shop.open()
    # A kill's time is given in whole seconds.
    time.sleep(1)
    shop.decide(1, 0)
    assert shop.asked("web-1")[3] == 228
    shop.decide(1, 0)
    assert shop.asked("web-1")[3] == 328
    eventually(lambda: shop.read().demand_memory_bytes == [250 * MIB])


def test_resizes_are_limited_by_size_by_pod_and_by_slot_and_growth_goes_first(shop):
    shop.add("big-1")
    shop.add("small-1", {"requests": {"cpu": "200m", "memory": "1Gi"}})
    shop.open(grow_seconds=3600, resizes_per_slot=1)
    shop.decide(0.5, 1000)
    assert (shop.asked("big-1"), shop.asked("small-1")[::2]) == (FOUND, (0.5, 1024))
    shop.decide(0.5, 1000)
    shop.decide(0.9, 1000)
    assert (shop.asked("big-1")[::2], shop.asked("small-1")[::2]) == ((0.5, 1024), (0.5, 1024))


def test_a_pod_shrinks_only_to_the_highest_decision_of_shrink_seconds(shop):
    shop.add("web-1")
    shop.open(shrink_seconds=3600)
    shop.decide(0.2, 1024)
    assert shop.asked("web-1") == FOUND
    with pytest.MonkeyPatch.context() as patch:
        for later, cores in ((3000, 0.5), (3700, 0.2)):
            patch.setattr(time, "time", lambda later=later: time.time_ns() / 1e9 + later)
            shop.testbed.apply(shop.allocation(cores, 1024), 0)
    assert shop.asked("web-1")[0] == 0.5


def autoscaler(kind, name, **spec):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
    if kind == "HPA":
        made = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
        spec |= {"scaleTargetRef": target, "maxReplicas": 3}
    else:
        made, spec["targetRef"] = {"apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler"}, target
    return made | {"metadata": {"name": name}, "spec": spec}


def test_what_a_vpa_or_an_hpa_manages_is_left_alone_resource_by_resource(shop):
    shop.cluster.create(VPA_KIND)
    eventually(lambda: shop.cluster.http.get("/apis/autoscaling.k8s.io/v1/verticalpodautoscalers").is_success)
    target = {"type": "AverageValue", "averageValue": "5"}
    by_queue = [{"type": "External", "external": {"metric": {"name": "queue"}, "target": target}}]
    by_memory = {"name": "memory", "container": "app", "target": target}
    memory_only = {"containerPolicies": [{"containerName": "*", "controlledResources": ["memory"]}]}
    cases = {
        "a": (autoscaler("HPA", "a"), (1, 512)),
        "b": (autoscaler("HPA", "b", metrics=by_queue), (0.5, 512)),
        "c": (
            autoscaler("HPA", "c", metrics=[{"type": "ContainerResource", "containerResource": by_memory}]),
            (0.5, 1024),
        ),
        "d": (autoscaler("VPA", "d"), (1, 1024)),
        "e": (autoscaler("VPA", "e", updatePolicy={"updateMode": "Off"}), (0.5, 512)),
        "f": (autoscaler("VPA", "f", resourcePolicy=memory_only), (0.5, 1024)),
    }
    for name, (manifest, _) in cases.items():
        shop.add(f"{name}-1")
        shop.cluster.create(manifest, shop.namespace)
    shop.open()
    report = shop.decide(0.5, 512)
    assert {name: shop.asked(f"{name}-1")[::2] for name in cases} == {name: case[1] for name, case in cases.items()}
    assert (report.applied_cpu_cores[0], report.demand_cpu_cores[0]) == (0, 0)


def test_what_an_hpa_takes_over_or_that_loses_its_label_is_put_back(shop):
    shop.add("a-1")
    shop.add("b-1")
    shop.open()
    shop.decide(0.5, 512)
    shop.cluster.create(autoscaler("HPA", "a"), shop.namespace)
    shop.cluster.call("PATCH", f"{shop.pods}/b-1", {"metadata": {"labels": {"slotwise": None}}}, MERGE)
    shop.read()
    shop.decide(0.5, 512)
    assert (shop.asked("a-1"), shop.asked("b-1")) == ((1, 2, 512, 2048), FOUND)


def test_a_decision_for_a_pod_does_not_reach_a_new_one_of_its_name(shop):
    shop.add("db-0", owner="StatefulSet")
    testbed = shop.open()
    shop.remove("db-0")
    shop.add("db-0", GUARANTEED | {"requests": {"cpu": "900m"}}, owner="StatefulSet")
    testbed.apply(shop.allocation(0.5, 512), 0)
    assert shop.asked("db-0") == (0.9, 1, 1024, 1024)


def test_a_dry_run_scores_the_sizes_that_it_proposes(shop):
    shop.kubelet.load["web-1"] = 0.5, 100 * MIB
    shop.add("web-1")
    testbed = shop.open(dry_run=True, shrink_seconds=900)
    waste = testbed.figures()["cpu_waste_seconds_total"]
    testbed.propose(shop.allocation(0.2, 128))
    report = shop.read()
    assert (report.applied_cpu_cores, report.applied_memory_bytes) == ([0.2], [128 * MIB])
    assert testbed.figures()["cpu_shortfall_seconds_total"][0] > 0
    assert testbed.figures()["cpu_waste_seconds_total"] == waste
    assert shop.asked("web-1") == FOUND


def test_what_can_not_work_is_refused_at_the_start_with_its_cause(shop, tmp_path):
    (broken := tmp_path / "broken").write_text("users: [{token: hunter2")
    unused = shop.enter_context(socket.socket())
    unused.bind(("127.0.0.1", 0))
    shop.add("web-1")
    table = example("kubernetes") | shop.table(prometheus=f"http://127.0.0.1:{unused.getsockname()[1]}")
    for changes, reason in [
        ({}, "can't reach Prometheus"),
        ({"prometheus": "", "services": [], "kubelet_ca": str(certify(tmp_path, "other")[0])}, "set kubelet_ca"),
        ({"namespace": "default"}, "HTTP 403.*cannot list resource"),
        ({"selector": "a in b"}, "HTTP 400"),
        ({"kubeconfig": shop.cluster.kubeconfig("hunter2")}, "HTTP 401"),
        ({"kubeconfig": str(broken)}, "broken is not a kubeconfig$"),
        ({"kubeconfig": str(tmp_path / "none")}, "can't use .*none"),
        ({"context": "other"}, "other"),
        ({"prometheus": ""}, "to measure latency, set prometheus"),
        ({"cpu_cores": 0.01}, "floors"),
    ]:
        with pytest.raises(InputError, match=reason):
            plug_in("kubernetes", table | changes)
