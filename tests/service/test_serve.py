import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from slotwise.cli.settings import load_settings
from slotwise.controller.assembly import build_cell
from slotwise.controller.core.cell import Mode
from slotwise.controller.errors import InputError, SlotwiseError
from slotwise.controller.settings.backends import Backends
from slotwise.controller.settings.judge import JudgeSettings
from slotwise.controller.settings.network import ClientSettings
from slotwise.controller.settings.service import ServiceSettings
from slotwise.controller.storage.archive import read_archive
from slotwise.controller.storage.policy_file import read_policy
from slotwise.simulator.scenario import load_scenario
from support.history import Witness
from support.needs import ROOT
from support.service import alive, eventually, launch


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    with launch(tmp_path_factory.mktemp("default")) as service:
        service.wait_for("learner_ready")
        yield service


@pytest.mark.parametrize(("scenario", "slots"), [("slicing-stale", 1500), ("edge-rightsizing", 600)])
def test_a_run_over_grpc_is_learned_from_and_the_serving_process_never_loads_torch(default, slotwise, scenario, slots):
    def run():
        return json.loads(slotwise("run", scenario, "--connect", default.address, "--slots", slots, "--json"))

    summary = run()
    assert (
        summary["total"]["samples_forwarded"] == default.metric("slotwise_samples_forwarded_total", cell=scenario) > 0
    )
    assert summary["late"] == 0
    assert 0 < summary["p50_us"] <= summary["p99_us"]
    assert default.metric("slotwise_decisions_total", cell=scenario) == slots
    eventually(lambda: run()["policy_version"])
    assert default.metric("slotwise_learner_updates_total", group=scenario) > 0
    learner = default.wait_for("learner_started")["pid"]
    assert "libtorch" in Path(f"/proc/{learner}/maps").read_text()
    assert "libtorch" not in Path(f"/proc/{default.process.pid}/maps").read_text()


def test_a_paced_run_keeps_to_the_clock(ruled, slotwise):
    arguments = ("slicing-paper", "--connect", ruled.address, "--realtime", "--cell", "paced", "--slots", 300)
    summary = json.loads(slotwise("run", *arguments, "--json"))
    assert summary["wall_seconds"] > 0.29
    total = summary["total"]
    assert total["offered"] == total["served"] + total["lost"] + total["queued"]


def test_a_frozen_policy_from_the_simulator_decides_alike_in_process_and_over_grpc(
    start_service, connect, slotwise, tmp_path
):
    file = tmp_path / "policy.safetensors"
    # The default policy starts as the rule, and a short run would leave it so.
    chosen, backends = (
        ("--policy", "dqn-paper", "--plane", "out-of-band"),
        Backends(policy="dqn-paper", plane="out-of-band"),
    )
    slotwise("run", "slicing-paper", *chosen, "--slots", 3000, "--save-policy", file, "--json")
    service = start_service(*chosen, "--start-from", file, "--mode", "frozen")
    world = load_scenario("slicing-paper").world(3)
    remote, local, cold = (
        connect(service).open(world.spec),
        build_cell(world.spec, backends),
        build_cell(world.spec, backends),
    )
    local.load(read_policy(file).weights)
    local.mode = cold.mode = Mode.FROZEN
    allocation, differs = world.fallback(), 0
    for slot in range(1000):
        report = world.step(slot, allocation, 0)
        decision = remote.decide(report)
        assert decision == local.decide(report)
        allocation = decision.allocation
        differs += allocation != cold.decide(report).allocation
    assert differs

    with pytest.raises(InputError, match="holds the slicing policy dqn-paper, but --policy gives dqn"):
        slotwise("run", "slicing-paper", "--start-from", file)


def test_decisions_are_served_before_the_learner_is_up(start_service, connect):
    service = start_service(learner_priority="low")
    learner = service.wait_for("learner_started")["pid"]
    os.kill(learner, signal.SIGSTOP)
    assert Witness(connect(service)).run(20)
    assert service.get("/readyz")[0] == 200
    assert not service.events("learner_ready")
    assert os.sched_getscheduler(learner) == os.SCHED_BATCH
    service.kill()
    eventually(lambda: not alive(learner))


@pytest.mark.parametrize("setting", ["listen", "http"])
def test_a_taken_port_stops_the_service(ruled, start_service, setting):
    taken = {"listen": ruled.address, "http": ruled.http}[setting]
    with pytest.raises(SlotwiseError, match=rf"slotwise: can't .* on {taken}: .*in use") as failed:
        start_service("--policy", "rule", **{setting: taken})
    assert "Traceback" not in str(failed.value)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_each_signal_to_stop_saves_the_cells(start_service, connect, number):
    service = start_service("--policy", "rule", "--plane", "dynamic", wrapper=("env", "--default-signal"))
    Witness(connect(service)).run(7)
    service.process.send_signal(number)
    assert service.process.wait(60) == 0
    newest = max(path for path in service.state_dir.glob("cells/*/*/*") if path.parent.name != "record")
    assert read_archive(newest).facts["progress"]["slots"] == 7


def test_under_nohup_a_hangup_does_not_stop_the_service(start_service, connect):
    service = start_service("--policy", "rule", wrapper=("env", "--ignore-signal=HUP"))
    service.process.send_signal(signal.SIGHUP)
    assert Witness(connect(service)).run(50)
    assert not service.events("draining")


def test_a_failing_policy_fails_the_run_and_shows_in_status_log_and_metrics(start_service, slotwise, tmp_path):
    (tmp_path / "broken.py").write_text("class Policy:\n def __init__(s, c): pass\n def act(s, *a): return 1 / 0\n")
    (tmp_path / "broken-1.dist-info").mkdir()
    (tmp_path / "broken-1.dist-info/METADATA").write_text("Name: broken\nVersion: 1\n")
    (tmp_path / "broken-1.dist-info/entry_points.txt").write_text("[slotwise.slicing_policies]\nbad = broken:Policy")
    service = start_service("--policy", "bad,rule", wrapper=("env", f"PYTHONPATH={tmp_path}"))
    with pytest.raises(SlotwiseError, match=r"ZeroDivisionError.*broken.py:3"):
        slotwise("run", "slicing-paper", "--connect", service.address, "--slots", 50)
    assert "ZeroDivisionError" in slotwise("status", "--connect", service.address)
    assert "ZeroDivisionError" in service.wait_for("cell_notice")["notice"]
    assert service.metric("slotwise_cell_notices") == 1


def test_two_services_cannot_share_a_folder(ruled, start_service):
    with pytest.raises(SlotwiseError, match="another service or learner is using"):
        start_service("--policy", "rule", state_dir=ruled.state_dir)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--policy", "dqm"], "'dqm' is not installed"),
        (["--plane", "static:many"], "static"),
        (["--reward", "lmm"], "not among the rewards"),
        (["--reward", "llm"], "--llm-url"),
        (["--intent", "favour voice"], "intent"),
        (["--listen", "50051"], "listen: must be HOST:PORT"),
        (["--start-from", __file__], "is not Slotwise's"),
    ],
)
def test_a_wrong_setting_stops_the_service_before_it_listens(slotwise, flags, words):
    with pytest.raises(InputError, match=words):
        slotwise("serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", *flags)


def test_settings_come_from_flags_then_variables_then_the_file(tmp_path, monkeypatch):
    file = tmp_path / "serve.toml"
    file.write_text("max_cells = 1\nmax_streams = 1\nseed = 1\n")
    monkeypatch.setenv("SLOTWISE_MAX_STREAMS", "2")
    monkeypatch.setenv("SLOTWISE_SEED", "2")
    monkeypatch.setenv("SLOTWISE_START_FROM", "a:b")
    settings = load_settings(ServiceSettings, file, seed=3)
    assert (settings.max_cells, settings.max_streams, settings.seed) == (1, 2, 3)
    assert settings.start_from == (Path("a"), Path("b"))
    assert (settings.listen, settings.http) == ("127.0.0.1:50051", "127.0.0.1:9464")
    for line, words in [("max_cell = 1", "max_cell: unknown key"), ("lockstep = true", "never waits")]:
        file.write_text(line)
        with pytest.raises(InputError, match=words):
            load_settings(ServiceSettings, file)


def test_every_setting_is_documented():
    page = (ROOT / "docs/configuration.md").read_text()
    names = {*ServiceSettings.model_fields, *ClientSettings.model_fields} - set(JudgeSettings.model_fields)
    assert [name for name in names - {"lockstep"} if f"`{name}`" not in page] == []


def test_flags_that_do_not_go_with_connect_are_refused(slotwise):
    with pytest.raises(InputError, match="give --policy, --intent to `slotwise serve`"):
        slotwise("run", "slicing-paper", "--connect", "127.0.0.1:1", "--policy", "rule", "--intent", "x")
    with pytest.raises(InputError, match="--realtime can only be used with --connect"):
        slotwise("run", "slicing-paper", "--realtime")


def test_a_run_says_so_when_no_service_is_there():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        command = [sys.executable, "-m", "slotwise.cli", "run", "slicing-paper", "--connect", address]
        ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 1
    assert f"slotwise: no answer from {address}" in ended.stderr
    assert "Traceback" not in ended.stderr
