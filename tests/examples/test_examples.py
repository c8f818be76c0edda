import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.examples import EXAMPLES, install, run
from support.needs import ROOT, need, program
from support.service import launch

SLOTWISE = (sys.executable, "-m", "slotwise.cli")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    with launch(folder, "--policy", "rule", "--local-socket", folder / "socket") as started:
        yield started


def assert_was_served(service, cell, output):
    assert int(re.match(r"(\d+) of 200 slots decided in time", output)[1]) > 0
    assert service.metric("slotwise_report_errors_total", cell=cell) == 0
    video, control = (
        service.metric("slotwise_slice_applied_blocks_total", cell=cell, slice=name) for name in ("video", "control")
    )
    assert video != control, "only the even fallback was applied"


def test_the_python_client_applies_the_services_decisions(service):
    assert_was_served(service, "python-example", run(sys.executable, EXAMPLES / "client.py", service.address))


def test_the_cpp_client_builds_from_the_proto_files_alone_and_applies_decisions(service, tmp_path):
    for name in ("g++", "protoc", "grpc_cpp_plugin"):
        program(name)
    need(subprocess.run([program("pkg-config"), "grpc++"]).returncode == 0, "needs libgrpc++-dev")
    shutil.copytree(ROOT / "proto", tmp_path / "proto", ignore=shutil.ignore_patterns("*.py", "*.pyi", "__pycache__"))
    run(program("make"), "-C", EXAMPLES / "cpp", f"PROTO={tmp_path}/proto", f"BUILD={tmp_path}/build", "CXXFLAGS=-O0")
    for address in (service.address, f"local:{service.state_dir}/socket"):
        assert_was_served(service, "cpp-example", run(tmp_path / "build/client", address))


def test_the_grpcurl_calls_get_a_decision_for_the_slice_with_the_backlog(service):
    path = f"{Path(program('grpcurl')).parent}{os.pathsep}{os.environ['PATH']}"
    output = run("sh", EXAMPLES / "grpcurl.sh", service.address, PATH=path)
    health, opened, decided, closed = json.loads("[" + re.sub(r"^(\{\}|\})\n(?=\{)", r"\1,", output, flags=re.M) + "]")
    assert (health, opened["status"]["policy"], closed) == ({"status": "SERVING"}, "rule", {})
    assert decided["decisions"][0]["slicing"]["blocks"][0] >= 15


def test_the_embedded_example_learns_without_importing_grpc():
    script = f"import runpy, sys; runpy.run_path({str(EXAMPLES / 'embedded.py')!r}); assert 'grpc' not in sys.modules"
    assert int(re.match(r"policy version (\d+)", run(sys.executable, "-c", script))[1]) > 0


def test_a_third_party_problem_runs_and_is_compared(tmp_path):
    found, scenario = install("problem", tmp_path), EXAMPLES / "problem/pools.toml"
    total = json.loads(run(*SLOTWISE, "run", scenario, "--json", **found))["total"]
    assert total["rule_decisions"] == 10_000
    assert 1 < total["waiting_jobs"] < 20
    assert "waiting_jobs" in run(*SLOTWISE, "run", scenario, "--slots", 100, **found)
    compare = ["compare", scenario, "--slots", 400, "--seeds", 1, "--jobs", 1, "--out", tmp_path / "report"]
    assert "waiting_jobs: the rule has" in run(*SLOTWISE, *compare, **found)


def test_the_public_import_has_every_name_that_it_lists_and_loads_no_torch():
    script = "import sys; from slotwise.controller import *; Client, Embedded, QuotaSpec; print('torch' in sys.modules)"
    assert run(sys.executable, "-c", script) == "False\n"
    assert re.fullmatch(r"slotwise \d+\.\d+\.\d+\n", run(*SLOTWISE, "--version"))


def test_a_third_party_policy_is_found_by_its_entry_point(tmp_path):
    command = [*SLOTWISE, "run", "slicing-paper", "--slots", 2000, "--json", "--policy", "proportional"]
    summary = json.loads(run(*command, **install("policy", tmp_path)))
    assert summary["policy"] == "proportional"
    assert summary["total"]["policy_decisions"] == 2000
    assert summary["total"]["lost"] == 0


def test_the_stable_baselines_example_trains_and_plays_an_episode():
    lost, offered = map(int, re.findall(r"\d+", run(sys.executable, EXAMPLES / "train_sb3.py", 500)))
    assert lost < offered == pytest.approx(2000 * 14.1, rel=0.05)
