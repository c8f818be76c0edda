"""Real processes under real faults. Every report and decision is recorded, and the history is checked."""

import itertools
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import grpc
import numpy as np
import pytest

from slotwise.controller.assembly import build_cell
from slotwise.controller.settings.backends import Backends
from slotwise.controller.storage.archive import read_archive
from slotwise.proto.v1 import controller_pb2 as pb
from slotwise.proto.v1.controller_pb2_grpc import ControllerServiceStub
from support.history import Witness, check_state, newest_checkpoints
from support.judge import ScriptedJudge
from support.needs import need, program
from support.relay import Relay
from support.service import alive, eventually

KILLS = int(os.environ.get("FAULT_KILLS", 4))
LEARNING = ("--policy", "dqn-paper", "--plane", "static:1")


def faults(service):
    status, body = service.get("/readyz")
    assert status == 200
    return json.loads(body)["faults"]


def deciding_until(witness, condition):
    """Every report meanwhile must get its decision."""

    def check():
        assert all(witness.step() for _ in range(50))
        return condition()

    return eventually(check)


def learns(witness):
    version = witness.step().policy_version
    return deciding_until(witness, lambda: witness.step().policy_version > version + 1)


def check_history(state_dir, *witnesses):
    assert check_state(state_dir)
    replays = [checkpoint.arrays["replay"] for checkpoint in newest_checkpoints(state_dir)]
    for witness in witnesses:
        witness.check_decisions()
    rows = sum(witness.check_rows(replay) for witness in witnesses for replay in replays)
    assert rows == sum(map(len, replays)) > 0
    return rows


def saved_updates(state_dir):
    return sum(int(checkpoint.arrays["counts"][2]) for checkpoint in newest_checkpoints(state_dir))


@pytest.mark.timeout(240 + 30 * KILLS)
def test_kills_at_random_moments_leave_a_true_history_and_readable_state(start_service, connect):
    """FAULT_KILLS=100 makes it the long run. Checkpoints are so frequent that some kills land in one."""
    rng, settings = random.Random(KILLS), {"checkpoint_seconds": 0.05, "kept_versions": 3, "replay_megabytes": 8}
    service = start_service(*LEARNING, **settings)
    folder, rows, floor = service.state_dir, 0, 0
    with Relay(service.address) as relay:
        client = connect(relay)
        plain = Witness(client, "plain", mischief=0.02)
        delayed = Witness(client, "delayed", first=1_000_000, mischief=0.02, control_delay_slots=2, slot_modulus=10240)
        for kill in range(KILLS):
            eventually(lambda: plain.step() and delayed.step())
            # One kill in four comes while the learner is starting or restoring.
            if not (early := kill > 1 and rng.random() < 0.25):
                learns(plain)
                learns(delayed)
                assert service.metric("slotwise_learner_updates_total") >= floor
            learner = service.wait_for("learner_started", 1 + kill % 2)["pid"]
            victim = service.process.pid if kill % 2 else learner
            killer = threading.Timer(rng.uniform(0, 3 if early else 0.3), os.kill, (victim, signal.SIGKILL))
            killer.start()
            while killer.is_alive() or alive(victim):
                decided = plain.step(), delayed.step()
                assert all(decided) or victim != learner
                time.sleep(0.001)
            eventually(lambda learner=learner: not alive(learner))
            if victim != learner:
                assert plain.step() is None
                floor = saved_updates(folder)
                rows += check_history(folder, plain, delayed) if floor else 0
                service = start_service(*LEARNING, state_dir=folder, **settings)
                relay.target = service.address
        eventually(lambda: plain.step() and delayed.step())
        assert client.reconnects == KILLS // 2
        learns(plain)
        assert service.stop() == 0
        rows += check_history(folder, plain, delayed)
    print(f"{KILLS} kills, {len(plain.decisions) + len(delayed.decisions)} decisions, {rows} checks of a row")


def test_the_history_check_catches_a_core_that_joins_across_gaps():
    class Embedded:
        def open(self, spec):
            self.spec, self.cell = spec, build_cell(spec, Backends(policy="dqn-paper", plane="out-of-band"))
            return self

        def decide(self, report, deadline_seconds):
            # The fault: the core is told that every report is the next.
            return self.cell.decide(replace(report, slot=next(slots)))

    slots = itertools.count()
    witness = Witness(Embedded(), mischief=0.1)
    witness.run(100)
    rows = witness.cell.cell.learning.layout.decode(witness.cell.cell.experience.collect())
    with pytest.raises(AssertionError):
        witness.check_rows(np.pad(rows, ((0, 0), (0, 1))))


def test_a_kill_loses_nothing_that_was_learned_before_the_last_interval(start_service, connect):
    service = start_service(*LEARNING, checkpoint_seconds=0.2)
    witness = Witness(connect(service))
    learns(witness)
    version, updates = witness.step().policy_version, service.metric("slotwise_learner_updates_total")

    def saved():
        # A file may be pruned between the listing and the reading.
        with suppress(FileNotFoundError):
            cells = [read_archive(path).facts for path in service.state_dir.glob("cells/*/*/*.safetensors")]
            return saved_updates(service.state_dir) >= updates and any(c.get("version", 0) >= version for c in cells)

    # Nothing but the clock prompts these checkpoints.
    eventually(saved)
    service.kill()
    service = start_service(*LEARNING, state_dir=service.state_dir)
    assert Witness(connect(service)).step().policy_version >= version
    assert eventually(lambda: service.metric("slotwise_learner_updates_total")) >= updates


def test_sigterm_drains_and_saves_every_paid_sample(start_service, connect):
    service = start_service("--policy", "dqn-paper", "--plane", "dynamic", exchange_seconds=1)
    witness = Witness(connect(service))
    service.wait_for("policy_joined")
    witness.run(300)
    forwarded = service.metric("slotwise_samples_forwarded_total")
    assert not newest_checkpoints(service.state_dir)
    assert service.stop() == 0
    assert not alive(service.wait_for("learner_started")["pid"])
    assert check_history(service.state_dir, witness) == forwarded
    assert all(json.loads(line)["level"] == "info" for line in service.lines)


def test_a_stopped_learner_is_replaced_and_does_not_outlive_a_killed_service(start_service, connect):
    service = start_service(*LEARNING, learner_timeout_seconds=4)
    witness = Witness(connect(service))
    learns(witness)
    stopped = service.events("learner_started")[-1]["pid"]
    os.kill(stopped, signal.SIGSTOP)
    deciding_until(witness, lambda: "learner" in faults(service) and not alive(stopped))
    learns(witness)
    assert not faults(service)
    witness.check_decisions()

    stopped = service.events("learner_started")[-1]["pid"]
    os.kill(stopped, signal.SIGSTOP)
    service.kill()
    eventually(lambda: not alive(stopped))


def test_a_learner_that_hangs_ends_itself_and_says_where():
    script = "Watchdog(Health(dict, 1), 0).beat(); import time; time.sleep(100)"
    imports = "from slotwise.controller.learner.server import Health, Watchdog"
    ended = subprocess.run([sys.executable, "-c", f"{imports}; {script}"], capture_output=True, text=True)
    assert ended.returncode == 1
    assert ended.stderr.startswith("Timeout")


def test_a_learner_that_keeps_dying_is_restarted_ever_more_slowly(start_service):
    service = start_service(*LEARNING)
    for count in (1, 2, 3):
        os.kill(service.wait_for("learner_started", count)["pid"], signal.SIGKILL)
    assert [service.wait_for("learner_lost", count)["retry_seconds"] for count in (1, 2, 3)] == [0.25, 0.5, 1]


def test_decisions_and_learning_go_on_with_a_full_or_read_only_disk(start_service, connect, tmp_path):
    private = [program("unshare"), "--mount"]
    need(subprocess.run([*private, "true"], capture_output=True).returncode == 0, "needs a mount namespace, as root")
    mount = [*private, "sh", "-c", 'mount -t tmpfs -o size=32m disk "$0" && exec "$@"', str(tmp_path)]
    settings = {"checkpoint_seconds": 0.1, "kept_versions": 2, "transition_log_megabytes": 1}
    service = start_service(*LEARNING, state_dir=tmp_path, wrapper=mount, **settings)
    disk = Path(f"/proc/{service.process.pid}/root{tmp_path}")
    witness = Witness(connect(service), mischief=0.02)

    def remount(options):
        command = ["nsenter", "--mount", "--target", str(service.process.pid), "mount", "-o", f"remount,{options}"]
        # It is refused while a file is being written.
        eventually(lambda: subprocess.run([*command, tmp_path], capture_output=True).returncode == 0)

    def fill():
        with suppress(OSError), (disk / "ballast").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(2**20))

    deciding_until(witness, lambda: service.metric("slotwise_learner_checkpoints_total"))
    deciding_until(witness, lambda: fill() or "No space left" in faults(service).get("storage", ""))
    learns(witness)
    (disk / "ballast").unlink()
    deciding_until(witness, lambda: not faults(service))

    remount("ro")
    deciding_until(witness, lambda: "Read-only" in faults(service).get("storage", ""))
    assert service.metric("slotwise_fault", part="storage") == 1
    assert Witness(connect(service), "opened meanwhile").step()
    learns(witness)
    check_history(disk, witness)
    saved = service.metric("slotwise_learner_checkpoints_total")
    remount("rw")
    deciding_until(
        witness, lambda: not faults(service) and service.metric("slotwise_learner_checkpoints_total") > saved
    )
    assert not service.events("learner_lost")


def test_with_a_dead_llm_decisions_go_on_nothing_is_trained_and_health_says_why(start_service, connect):
    with ScriptedJudge() as judge:
        judge.stop()
        llm = {"reward": "llm", "llm_url": judge.url, "llm_timeout_seconds": 1, "llm_api_key": "key-for-tests-only"}
        service = start_service(*LEARNING, **llm)
        witness = Witness(connect(service))
        assert judge.url in deciding_until(witness, lambda: faults(service).get("reward"))
        assert service.metric("slotwise_fault", part="reward") == service.metric("slotwise_reward_fault") == 1
        assert service.metric("slotwise_llm_failures_total") > 0
        assert service.metric("slotwise_learner_updates_total") == 0
        judge.start()
        deciding_until(witness, lambda: not faults(service) and service.metric("slotwise_llm_labels_total"))
    witness.check_decisions()
    assert "key-for-tests" not in "".join(service.lines)


def test_a_cut_link_to_a_remote_learner_stops_only_the_learning(start_service, connect):
    learner = start_service(command="learner")
    with Relay(learner.address) as relay:
        service = start_service(*LEARNING, "--learner", relay.address, learner_timeout_seconds=2)
        witness = Witness(connect(service), mischief=0.02)
        learns(witness)
        relay.cut = True
        deciding_until(witness, lambda: "learner" in faults(service))
        assert service.metric("slotwise_learner_up") == 0
        relay.cut = False
        learns(witness)
    assert not service.events("learner_started")
    assert learner.stop() == 0
    check_history(learner.state_dir, witness)


def test_a_learner_with_another_reward_is_refused_with_the_reason(start_service, connect):
    learner = start_service(command="learner")
    service = start_service(*LEARNING, "--learner", learner.address, "--reward", "llm")
    witness = Witness(connect(service))
    assert "the learner's reward is formula" in deciding_until(witness, lambda: faults(service).get("learner"))


def test_a_client_that_never_reads_holds_up_only_itself(ruled, connect):
    request, sent = pb.DecideRequest(reports=[pb.Report(cell_id="x" * 100_000)]), []

    def requests():
        while len(sent) < 5000:
            sent.append(time.monotonic())
            yield request

    witness = Witness(connect(ruled), "reader")
    with grpc.insecure_channel(ruled.address) as channel:
        deaf = ControllerServiceStub(channel).DecideStream(requests())
        deciding_until(witness, lambda: sent and time.monotonic() - sent[-1] > 0.5)
        assert len(sent) < 5000
        assert deaf.is_active()
    witness.check_decisions()
