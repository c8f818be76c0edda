"""Compose, the image, the systemd unit and the xApp descriptor, as far as they can be checked with no engine."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from configparser import ConfigParser
from importlib.metadata import version
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from support import pods
from support.hosts import Host
from support.needs import ROOT, program
from support.service import eventually

DEPLOY = ROOT / "deploy"
SECRETS = {"SLOTWISE_TOKEN": "a-token-of-the-users-own", "GRAFANA_PASSWORD": "the-users-own"}
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
IMAGE_ENVIRONMENT = dict(re.findall(r"(SLOTWISE_\w+)=(\S+)", DOCKERFILE))


def compose(variables):
    command = [program("docker-compose"), "--env-file", os.devnull, "--profile=llm", "config", "--format=json"]
    return subprocess.run(command, cwd=DEPLOY, env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    done = compose(SECRETS)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_compose_publishes_on_loopback_only(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert not any("network_mode" in service for service in services.values())
    assert services["mathstral"]["profiles"] == ["llm"]


@pytest.mark.parametrize("name", SECRETS)
def test_compose_has_no_password_of_its_own(name):
    done = compose(SECRETS | {name: ""})
    assert done.returncode and name in done.stderr


def test_grafana_is_provisioned_from_the_files_that_compose_mounts(services):
    mounts = {each["target"]: Path(each["source"]) for each in services["grafana"]["volumes"]}
    provisioning = mounts["/etc/grafana/provisioning"]
    (provider,) = yaml.safe_load((provisioning / "dashboards/slotwise.yml").read_text())["providers"]
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert str(home.parent) == provider["options"]["path"] and (mounts[str(home.parent)] / home.name).exists()
    (source,) = yaml.safe_load((provisioning / "datasources/prometheus.yml").read_text())["datasources"]
    scraping = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["global"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    assert source["jsonData"]["timeInterval"] == scraping["scrape_interval"]


def test_composes_exact_commands_run_and_its_simulators_get_decisions(services, tmp_path):
    controller = services["controller"]
    job = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"][0]
    with (
        Host(tmp_path, {"controller": "127.0.0.1"}) as host,
        pods.start(host, controller["command"], IMAGE_ENVIRONMENT | controller["environment"]),
    ):
        host.run(sys.executable, *controller["healthcheck"]["test"][2:], check=True, env={"PATH": os.environ["PATH"]})
        for name, cell in (("slicing-simulator", "slicing-stale"), ("edge-simulator", "edge-paper")):
            command = [*host.enter, sys.executable, "-m", "slotwise.cli", *services[name]["command"]]
            decided = re.compile(rf'^slotwise_decisions_total{{cell="{cell}"\S+ [1-9]', re.MULTILINE)
            with subprocess.Popen(command, env=os.environ | services[name]["environment"]) as simulator:
                try:
                    target = job["static_configs"][0]["targets"][0]
                    eventually(lambda: decided.search(pods.get(host, target, "/metrics")), pause=0.5)  # noqa: B023
                finally:
                    simulator.kill()


def test_the_image_is_not_root_and_refuses_to_listen_with_no_credentials(tmp_path):
    assert re.findall(r"^USER (.*)", DOCKERFILE.rpartition("\nFROM ")[2], re.MULTILINE) == ["10001:10001"]
    with Host(tmp_path) as host:
        done = pods.slotwise(host, *json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)[1]))
    assert done.returncode == 1 and "needs TLS" in done.stderr


def test_the_image_is_built_from_the_packages_sources_and_nothing_else():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {*project["tool"]["setuptools"]["package-dir"].values(), project["project"]["readme"]}
    patterns = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert patterns[0] == "*"
    let_in = {pattern[1:] for pattern in patterns if pattern.startswith("!")}
    assert let_in == needed | {"LICENSE", "constraints.txt", "pyproject.toml", "setup.py"}


def test_systemd_accepts_the_unit_and_its_command_serves_on_loopback(tmp_path):
    text = (DEPLOY / "systemd/slotwise.service").read_text()
    unit = ConfigParser()
    unit.read_string(text)
    installed, *arguments = shlex.split(unit["Service"]["ExecStart"])
    # systemd-analyze wants the program to exist. It only warns of a key that it doesn't know.
    copy = tmp_path / "slotwise.service"
    copy.write_text(text.replace(installed, str(Path(sys.executable).with_name("slotwise"))))
    done = subprocess.run([program("systemd-analyze"), "verify", copy], capture_output=True, text=True)
    assert done.returncode == 0 and "slotwise.service" not in done.stdout + done.stderr, done.stderr
    with Host(tmp_path) as host, pods.start(host, arguments, {"SLOTWISE_POLICY": "rule"}) as service:
        assert (service.address, service.http) == ("127.0.0.1:50051", "127.0.0.1:9464")
        assert service.stop() == 0
    assert (tmp_path / "var/lib" / unit["Service"]["StateDirectory"]).is_dir()


def test_the_xapps_command_serves_its_health_paths_and_decides_over_tls(tmp_path):
    descriptor = json.loads((DEPLOY / "xapp/config-file.json").read_text())
    (container,) = descriptor["containers"]
    assert descriptor["version"] == container["image"]["tag"] == version("slotwise")
    patch = yaml.safe_load((DEPLOY / "xapp/secrets-patch.yaml").read_text())
    whole = {"apiVersion": "apps/v1", "kind": "Deployment", "spec": patch["spec"] | {"selector": {}}}
    kubernetes_validate.validate(whole, "1.36", strict=True)
    pod = patch["spec"]["template"]["spec"]
    assert pod["containers"][0]["name"] == container["name"]
    ports = {port["name"]: port["port"] for port in descriptor["messaging"]["ports"]}
    # The onboarder always makes a Service of the ports with such a name, and Kubernetes refuses one with no port.
    assert any("rmr" in name for name in ports)
    with Host(tmp_path / "pod") as host:
        stored = pods.secrets(tmp_path, "localhost")
        pods.mount(host, pod, stored)
        with pods.start(host, container["args"], IMAGE_ENVIRONMENT | {"SLOTWISE_POLICY": "rule"}):
            for probe in (descriptor[name]["httpGet"] for name in ("livenessProbe", "readinessProbe")):
                assert '"ready": true' in pods.get(host, f"localhost:{probe['port']}", probe["path"])
            reach = (f"--connect=localhost:{ports['grpc']}", "--tls-ca=/run/slotwise/tls/ca.crt")
            pods.run_scenario(host, "slicing-stale", "--slots=20", *reach, token=pods.callers_token(stored))
            assert 'source="rule"} 20' in pods.get(host, f"localhost:{ports['http']}", "/ric/v1/metrics")


def test_secrets_are_private_and_never_overwritten(tmp_path):
    pods.secrets(tmp_path, "localhost")
    made = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert not any(path.stat().st_mode & 0o077 for path in made)
    with pytest.raises(subprocess.CalledProcessError):
        pods.secrets(tmp_path, "localhost")
    assert made == {path: path.read_bytes() for path in made}
