import re
import subprocess
import tomllib
from contextlib import ExitStack
from importlib.metadata import version

import kubernetes_validate
import pytest
import yaml

from support import pods
from support.hosts import Host
from support.needs import ROOT, program
from support.service import eventually

CHART, ALERTS = ROOT / "deploy/helm/slotwise", ROOT / "deploy/prometheus/alerts.yml"
IMAGE = "--set=image.repository=registry.example.org/slotwise"
EVERYTHING = (
    "--set=monitoring.serviceMonitor=true,monitoring.labels.release=mine",
    f"--set-file=monitoring.alerts={ALERTS}",
    "--set=controller.settings.max_cells=50,learner.storage.className=fast,image.pullSecrets[0].name=a",
)


def helm(*arguments):
    return subprocess.run([program("helm"), *map(str, arguments)], capture_output=True, text=True)


def render(*flags):
    done = helm("template", "slotwise", CHART, "--namespace=ran", IMAGE, *flags)
    assert done.returncode == 0, done.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(done.stdout) if each}


def test_helm_lints_the_chart_whose_version_is_the_packages():
    done = helm("lint", "--strict", CHART, IMAGE, *EVERYTHING)
    assert done.returncode == 0, done.stdout
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version("slotwise")


@pytest.mark.parametrize(("kubernetes", "flags"), [("1.27", ()), ("1.36", EVERYTHING)])
def test_the_manifests_fit_the_schemas_of_kubernetes(kubernetes, flags):
    own = [each for each in render(*flags).values() if not each["apiVersion"].startswith("monitoring.coreos.com")]
    assert len(own) == 6
    for manifest in own:
        kubernetes_validate.validate(manifest, kubernetes, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(own[0] | {"misspelt": 1}, kubernetes, strict=True)


def test_the_monitor_finds_every_pod_and_no_service_spreads_a_cell_over_controllers():
    made = render(*EVERYTHING)
    monitor = made["ServiceMonitor", "slotwise"]["spec"]
    for name in ("slotwise-controller", "slotwise-learner"):
        service, pod = made["Service", name], made["StatefulSet", name]["spec"]["template"]
        assert service["spec"]["clusterIP"] == "None"
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
        assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert service["metadata"]["labels"][monitor["jobLabel"]] == "slotwise"
        ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
        assert {port["targetPort"]: port["port"] for port in service["spec"]["ports"]} == ports
        assert monitor["endpoints"][0]["port"] in ports
    assert made["PrometheusRule", "slotwise"]["spec"] == yaml.safe_load(ALERTS.read_text())
    assert tomllib.loads(made["ConfigMap", "slotwise-controller"]["data"]["settings.toml"]) == {"max_cells": 50}


@pytest.mark.parametrize(
    ("flag", "reason"),
    [
        ("--set=image.repository=", "set image.repository"),
        ("--set=learner.settings.llm_api_key=abc", "put it in the Secret"),
        ("--set=learner.replicas=2", "replicas"),
        ("--set=controller.replica=3", "replica"),
    ],
)
def test_values_that_would_do_harm_are_refused(flag, reason):
    done = helm("template", "slotwise", CHART, IMAGE, flag)
    assert done.returncode and reason in done.stderr


def environment(container, pod_name, stored):
    for variable in container["env"]:
        source = variable.get("valueFrom", {})
        if secret := source.get("secretKeyRef"):
            if secret["key"] in stored[secret["name"]] or not secret.get("optional"):
                yield variable["name"], stored[secret["name"]][secret["key"]]
        elif source:
            assert source == {"fieldRef": {"fieldPath": "metadata.name"}}
            yield variable["name"], pod_name
        else:
            yield variable["name"], variable["value"]


def test_the_charts_exact_commands_run_as_two_controllers_and_a_learner_over_tls(tmp_path):
    # As in a values file, where Helm makes every number a float.
    (tmp_path / "values.yaml").write_text("controller: {settings: {max_units: 2000000}}")
    made = render("--values", tmp_path / "values.yaml")
    stored = pods.secrets(tmp_path, "*.slotwise-controller.ran.svc", "slotwise-learner.ran.svc")
    stored |= {name: each["data"] for (kind, name), each in made.items() if kind == "ConfigMap"}
    names = {f"slotwise-controller-{index}.slotwise-controller.ran.svc": f"192.0.2.{10 + index}" for index in (0, 1)}
    names["slotwise-learner.ran.svc"] = "192.0.2.1"

    with ExitStack() as stack:
        # The callers run on the learner's host, which has a link to each controller's.
        hub, running = stack.enter_context(Host(tmp_path / "learner", names)), []
        hub.run(program("ip"), "address", "add", names["slotwise-learner.ran.svc"], "dev", "lo", check=True)
        for name, address in reversed(names.items()):
            pod_name, host = name.split(".")[0], hub
            if "controller" in name:
                host = stack.enter_context(Host(tmp_path / pod_name, names, beside=hub))
                hub.wire(names["slotwise-learner.ran.svc"], host, address)
            pod = made["StatefulSet", pod_name.rstrip("-01")]["spec"]["template"]["spec"]
            (container,) = pod["containers"]
            assert container["command"] == ["slotwise"]
            pods.mount(host, pod, stored)
            variables = dict(environment(container, pod_name, stored))
            running.append(stack.enter_context(pods.start(host, container["args"], variables)))
            ports = {port["name"]: port["containerPort"] for port in container["ports"]}
            for probe in (container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "readiness", "liveness")):
                assert '"ready": true' in pods.get(hub, f"{name}:{ports[probe['port']]}", probe["path"])

        tls, controllers = "--tls-ca=/run/slotwise/tls/ca.crt", list(names)[:2]
        for name in controllers:
            reach = (f"--connect={name}:50051", tls)
            summary = pods.run_scenario(hub, "slicing-stale", "--slots=6000", *reach, token=pods.callers_token(stored))
            assert summary["late"] == 0
        for name in controllers:
            trained = re.compile(r"^slotwise_learner_updates_total\S+ [1-9]", re.MULTILINE)
            eventually(lambda: trained.search(pods.get(hub, f"{name}:9464", "/metrics")), pause=0.5)  # noqa: B023
        # Both cells have the same id, and a policy each.
        assert "slotwise_learner_policies 2" in pods.get(hub, "slotwise-learner.ran.svc:9465", "/metrics")
        assert "send a token" in pods.slotwise(hub, "status", *reach).stderr
        admin = stored["slotwise-tokens"]["admin-token"]
        assert pods.slotwise(hub, "mode", "shadow", *reach, token=admin).returncode == 0
        assert [process.stop() for process in reversed(running)] == [0, 0, 0]
    assert list((tmp_path / "learner/var/lib/slotwise").rglob("*.safetensors"))
