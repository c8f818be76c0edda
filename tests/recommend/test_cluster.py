"""`recommend --prometheus` against a real server, which holds an invented cluster's last three days."""

import json

import numpy as np
import pytest
from kubernetes_validate import validate

from slotwise.controller.errors import InputError
from support.prometheus import backfill, serving

END, UNTIL, DAY, MIB = 1_700_006_400, "2023-11-15T00:00Z", 86_400, 2**20
ODD = 'x"} or up{a="<script>\x1b[2J'


def pod(
    name, owner, cores, mebibytes, days=(3, 0), every=60, lag=0, namespace="shop", container="app", cluster="a", **sizes
):
    """Steady use from so many days ago to so many. `sizes` has requests and limits, each as (cores, MiB)."""
    seconds = np.arange(END - int(days[0] * DAY), END - int(days[1] * DAY) + 1, every) - lag
    labels = {"cluster": cluster, "namespace": namespace, "pod": name}
    own, few = labels | {"container": container}, seconds[:: -3600 // every][::-1]
    # The container restarts half way, so its counter does.
    spent = (seconds - seconds[0]) % (1.5 * DAY + 7) * cores
    yield "container_cpu_usage_seconds_total", own, seconds, spent
    for each, factor in ((own, 1), (labels, 9), (labels | {"container": "POD"}, 9))[: 3 if owner else 1]:
        yield "container_memory_working_set_bytes", each, seconds, np.full(len(seconds), factor * mebibytes * MIB)
    if owner:
        yield owned("pod", labels, owner, few)
    for field, (cpu, memory) in sizes.items():
        for resource, size in (("cpu", cpu), ("memory", memory * MIB)):
            yield f"kube_pod_container_resource_{field}", own | {"resource": resource}, few, [size] * len(few)


def owned(kind, labels, owner, seconds):
    owner = dict(zip(("owner_kind", "owner_name"), owner.split("/")), owner_is_controller="true")
    return f"kube_{kind}_owner", labels | owner, seconds, [1] * len(seconds)


def cluster():
    shop = {"cluster": "a", "namespace": "shop"}
    yield from pod("web-old-1", "ReplicaSet/web-old", 0.2, 300, days=(3, 0.5), requests=(4, 4096))
    yield from pod("web-new-1", "ReplicaSet/web-new", 0.2, 200, days=(0.5, 0), requests=(1, 1024))
    yield from pod("web-new-2", "ReplicaSet/web-new", 0.1, 100, days=(1, 0), requests=(1, 1024))
    yield from pod("web-new-1", None, 0.02, 20, days=(0.5, 0), container="log")
    yield owned("replicaset", shop | {"replicaset": "web-old"}, "Deployment/web", [END - 2 * DAY])
    yield owned("replicaset", shop | {"replicaset": "web-new"}, "Deployment/web", [END])
    yield from pod("db-0", "StatefulSet/db", 0.5, 500, every=300, lag=17, requests=(2, 512), limits=(2, 512))
    yield from pod("api-0", "StatefulSet/api", 0.3, 90, requests=(1, 64), limits=(2, 100))
    killed = shop | {"pod": "api-0", "container": "app", "reason": "OOMKilled"}
    yield "kube_pod_container_status_last_terminated_reason", killed, [END], [1]
    scaler = shop | {"horizontalpodautoscaler": "h"}
    target = {"scaletargetref_kind": "StatefulSet", "scaletargetref_name": "api"}
    yield "kube_horizontalpodautoscaler_info", scaler | target, [END], [1]
    metric = {"metric_name": "cpu", "metric_target_type": "utilization"}
    yield "kube_horizontalpodautoscaler_spec_target_metric", scaler | metric, [END], [70]
    for day in (3, 2, 1):
        yield from pod(f"sync-{day}-x", f"Job/sync-{day}", 1, 40, days=(day - 0.4, day - 0.5), requests=(2, 64))
        yield owned("job", shop | {"job_name": f"sync-{day}"}, "CronJob/sync", [END - day * DAY])
    yield from pod("gone-0", "StatefulSet/gone", 1, 10, days=(3, 2))
    yield from pod("lone", "DaemonSet/..", 0.1, 100, namespace=ODD)
    yield from pod("web-new-1", None, 50, 9000, days=(0.1, 0), cluster="b")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    backfill(folder, cluster())
    # Far fewer than one query over the whole history would load.
    with serving(folder, "--query.max-samples=2500") as url:
        yield "--prometheus", url, "--until", UNTIL


@pytest.fixture(scope="module")
def results(recommend, server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    outputs = "--json", "--patches", folder / "patches", "--html", folder / "report.html"
    summary = json.loads(recommend(*server, "--label", "cluster=a", *outputs))
    patches = {path.name: json.loads(path.read_text()) for path in (folder / "patches").iterdir()}
    return summary, patches, (folder / "report.html").read_text()


def test_a_workloads_pods_are_one_service_across_a_rollout_and_each_container_is_its_own(results):
    services = results[0]["services"]
    shop = ["CronJob/sync/app", "Deployment/web/app", "Deployment/web/log", "StatefulSet/api/app", "StatefulSet/db/app"]
    assert list(services) == [*(f"shop/{name}" for name in shop), f"{ODD}/DaemonSet/../app"]
    web = services["shop/Deployment/web/app"]
    assert web["replicas"] == pytest.approx(2, abs=0.02)
    assert (web["cpu"]["request"], web["cpu"]["recommended"]) == (1, 0.2)
    assert (web["memory"]["request"], web["memory"]["recommended"]) == (1024 * MIB, 345 * MIB)
    assert web["cpu"]["vpa"] == pytest.approx(0.23, rel=0.03)
    assert web["cpu"]["replay"]["fixed"]["saved"] == pytest.approx(0.8)
    assert "needs 2 days" in services["shop/Deployment/web/log"]["too_short"]


def test_scrapes_five_minutes_apart_still_give_a_rate(results):
    assert results[0]["services"]["shop/StatefulSet/db/app"]["cpu"]["recommended"] == 0.5


def test_patches_keep_guaranteed_pods_and_autoscalers_as_they_are_and_raise_memory_after_a_kill(results):
    changes = {}
    for name, patch in results[1].items():
        template = patch["spec"].get("jobTemplate", patch)["spec"]["template"]
        changes[name] = template["spec"]["containers"][0]["resources"]
        # With what the cluster's object would add to it, a patch must be a valid one.
        needed = {"schedule": "@daily"} if patch["kind"] == "CronJob" else {"selector": {}}
        validate(patch | {"spec": patch["spec"] | needed}, "1.34", strict=True)
    assert changes == {
        "shop_deployment_web_app.json": {"requests": {"cpu": "200m", "memory": "345Mi"}},
        "shop_cronjob_sync_app.json": {"requests": {"cpu": "1000m", "memory": "46Mi"}},
        "shop_statefulset_db_app.json": {"requests": {"memory": "575Mi"}, "limits": {"memory": "575Mi"}},
        "shop_statefulset_api_app.json": {"requests": {"memory": "190Mi"}, "limits": {"memory": "190Mi"}},
    }


def test_the_report_opens_with_its_verdict_and_labels_stay_text(results, recommend, server):
    summary, _, page = results
    assert page.partition("<p>")[2].startswith(summary["verdict"])
    assert "would have saved" in summary["verdict"]
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    shown = recommend(*server, "--namespace", ODD)
    assert shown.startswith("On days that they had not seen") and "shop/" not in shown
    assert "\\x1b[2J/DaemonSet" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], r"holds the clusters \['a', 'b'\]; choose one with --label"),
        (["--namespace", "s.*"], "no container_memory_working_set_bytes"),
        (["--label", "a b=c"], "--label takes NAME=VALUE"),
        (["--until", "noon"], "--until takes a time"),
        (["--patches", "/"], "new or empty folder"),
        (["--columns", "cpu=a"], "only be used with files"),
        (["use.csv"], "either files or --prometheus"),
    ],
)
def test_what_cant_be_answered_is_refused_with_the_cause(recommend, server, arguments, message):
    with pytest.raises(InputError, match=message):
        recommend(*server, *arguments)
