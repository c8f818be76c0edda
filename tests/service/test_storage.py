import contextlib
import errno
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import SafetensorError

from slotwise.cli.transitions import transitions
from slotwise.controller import RewardFunction
from slotwise.controller.assembly import build_cell
from slotwise.controller.errors import InputError
from slotwise.controller.learner.hosted import HostedPolicy
from slotwise.controller.settings.backends import Backends
from slotwise.controller.settings.service import LearningSettings
from slotwise.controller.storage import archive as archives
from slotwise.controller.storage.archive import Archive, DamagedError, NewerError, read_archive
from slotwise.controller.storage.archive_folder import ArchiveFolder
from slotwise.controller.storage.policy_file import read_policy
from slotwise.controller.storage.transition_log import read_log
from slotwise.controller.transport.wire import write_spec
from slotwise.proto.v1.controller_pb2 import MODE_SHADOW
from slotwise.proto.v1.learner_pb2 import Join
from slotwise.simulator.scenario import load_scenario
from support.history import check_state, marked_spec, newest_checkpoints
from support.service import eventually
from support.slicing import PAPER_LAYOUT

FORMAT_1 = Path(__file__).parent / "format-1"


def numbered(number):
    return Archive("test", {"number": number}, {"values": np.arange(8.0) * number, "scalar": np.array(number)})


def newest_number(kept):
    return kept.newest(lambda archive: archive.facts["number"])


def hosted(folder, **settings):
    join = Join(cell=write_spec(marked_spec()), policy="dqn-paper", row_width=PAPER_LAYOUT.width)
    return HostedPolicy(join, 0, folder, LearningSettings(**settings))


def learn(policy, rows=300):
    policy.learner.feed(np.random.default_rng(0).random((rows, PAPER_LAYOUT.width), np.float32).tobytes())
    while policy.learner.train():
        pass


@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), cut=st.booleans())
def test_any_flipped_bit_or_cut_is_noticed(tmp_path_factory, place, bit, cut):
    contents, path = bytearray(numbered(3).encode()), tmp_path_factory.getbasetemp() / "flipped"
    index = int(place * len(contents))
    contents[index] ^= 1 << bit
    path.write_bytes(contents[:index] if cut else contents)
    with pytest.raises((DamagedError, NewerError)):
        read_archive(path)


def test_old_checkpoints_are_pruned(tmp_path):
    kept = ArchiveFolder(tmp_path / "a/b", keep=2)
    for number in range(5):
        kept.add(numbered(number))
    assert len(list(kept.folder.iterdir())) == 2
    assert newest_number(kept) == 4


@pytest.mark.parametrize("damaged", [1, 2])
def test_a_damaged_checkpoint_is_set_aside_never_deleted_and_the_last_good_one_is_used(tmp_path, damaged):
    kept = ArchiveFolder(tmp_path, keep=2)
    for number in (1, 2):
        kept.add(numbered(number))
    kept.path(damaged).write_bytes(b"rot")
    assert newest_number(kept) == 3 - damaged
    for number in range(3, 9):
        kept.add(numbered(number))
    assert [path.read_bytes() for path in tmp_path.glob("*.damaged")] == [b"rot"]


def test_a_checkpoint_from_a_newer_release_is_never_overwritten(tmp_path, monkeypatch):
    kept = ArchiveFolder(tmp_path, keep=2)
    kept.add(numbered(1))
    with monkeypatch.context() as patch:
        patch.setattr(archives, "FORMAT", archives.FORMAT + 1)
        kept.add(numbered(2))
    newer = kept.path(2).read_bytes()
    assert newest_number(kept) == 1
    for number in range(3, 9):
        kept.add(numbered(number))
    assert kept.path(2).read_bytes() == newer
    with pytest.raises(InputError, match="newer release"):
        read_policy(kept.path(2))


def test_the_last_checkpoint_of_an_earlier_format_is_never_pruned(tmp_path, monkeypatch):
    kept = ArchiveFolder(tmp_path, keep=2)
    with monkeypatch.context() as patch:
        patch.setattr(archives, "FORMAT", 1)
        kept.add(numbered(1))
        kept.add(numbered(2))
    for number in range(3, 9):
        kept.add(numbered(number))
    assert kept.numbers() == [2, 7, 8]


def test_a_checkpoint_that_does_not_fit_is_never_overwritten(tmp_path):
    policy = hosted(tmp_path)
    learn(policy)
    misfit = Archive("learner", {}, policy.learner.state() | {"replay": np.zeros((3, 5), np.float32)})
    ArchiveFolder(tmp_path / "checkpoints", keep=2).add(misfit)
    fresh = hosted(tmp_path, kept_checkpoints=2)
    assert np.array_equal(fresh.learner.state()["trainer/q"], hosted(tmp_path / "cold").learner.state()["trainer/q"])
    for _ in range(4):
        learn(fresh)
        fresh.save()
    assert [read_archive(path).arrays["replay"].shape for path in tmp_path.rglob("*.misfit")] == [(3, 5)]


def test_a_restart_resumes_weights_optimiser_and_replay(tmp_path):
    policy = hosted(tmp_path)
    learn(policy)
    policy.save()
    before, after = policy.learner.state(), hosted(tmp_path).learner.state()
    assert policy.learner.updates
    assert before.keys() == after.keys()
    assert all(np.array_equal(before[name], after[name]) for name in before)


def test_a_policy_that_fails_to_join_lets_go_of_its_reward(tmp_path, monkeypatch):
    closed = []
    monkeypatch.setattr(RewardFunction, "close", lambda reward: closed.append(reward))
    join = Join(cell=write_spec(marked_spec()), policy="dqn-paper", row_width=PAPER_LAYOUT.width, weights=b"rot")
    with pytest.raises(SafetensorError):
        HostedPolicy(join, 1, tmp_path, LearningSettings())
    assert len(closed) == 1


def test_replay_keeps_its_newest_rows_within_its_share_of_memory(tmp_path):
    policy = hosted(tmp_path)
    policy.learner.feed(np.arange(5000 * PAPER_LAYOUT.width, dtype=np.float32).tobytes())
    newest = policy.learner.replay.contents()[-3000:]
    policy.fit_replay(newest.nbytes)
    assert np.array_equal(policy.learner.replay.contents(), newest)


def test_replay_that_shrank_grows_back_when_there_is_room_again(tmp_path):
    policy, rows = hosted(tmp_path), np.ones((5000, PAPER_LAYOUT.width), np.float32).tobytes()
    for budget_bytes, expected in ((0, 2048), (1e9, 7048)):
        policy.fit_replay(budget_bytes)
        policy.learner.feed(rows)
        assert policy.learner.replay.size == expected


class Crash(BaseException):
    """Stands in for the death of the process: nothing tidies up after it."""


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), Crash()])
def test_every_step_of_a_checkpoint_write_can_fail(tmp_path, failure):
    steps = [(Path, "mkdir"), (Path, "open"), (os, "open"), (os, "fsync"), (Path, "replace"), (Path, "unlink")]
    failed_steps = set()

    def failing(name, real, countdown):
        def step(*arguments, **named):
            if next(countdown) == 0:
                failed_steps.add(name)
                if name == "fsync" and not isinstance(arguments[0], int):
                    # Only a part of the contents reached the disk.
                    arguments[0].truncate(100)
                raise failure
            return real(*arguments, **named)

        return step

    for earlier_saves in (0, 2):
        for nth in itertools.count():
            folder = tmp_path / f"{earlier_saves}-{nth}"
            policy = hosted(folder / "policy", kept_checkpoints=2, kept_versions=2)
            for _ in range(earlier_saves):
                policy.learner.rows += 1
                policy.learner.version += 1
                policy.save()
            policy.learner.rows += 1
            policy.learner.version += 1
            countdown = itertools.count(nth, -1)
            with pytest.MonkeyPatch.context() as patch, contextlib.suppress(type(failure)):
                for owner, name in steps:
                    patch.setattr(owner, name, failing(name, getattr(owner, name), countdown))
                policy.save()

            check_state(folder)
            assert hosted(folder / "policy").learner.rows in (earlier_saves, earlier_saves + 1)
            policy.save()
            assert hosted(folder / "policy").learner.rows == earlier_saves + 1
            assert not list(folder.rglob("*.partial"))
            if next(countdown) >= 0:
                break
    assert failed_steps == {name for _, name in steps}


def test_a_state_folder_of_format_1_opens_whole(start_service, connect, tmp_path):
    """The folder was written by the first release, after 400 slots of `Witness` and `slotwise mode shadow`."""
    folder = shutil.copytree(FORMAT_1, tmp_path / "state")
    kinds = {read_archive(path).kind for path in folder.rglob("*.safetensors")}
    assert kinds == {"record", "cell", "learner", "policy"}
    assert len(list(transitions(read_log(folder)))) == 399
    version, rows, updates = newest_checkpoints(folder)[0].arrays["counts"]
    assert read_policy(next(folder.glob("policies/*/versions/*"))).weights.version == version

    service = start_service("--policy", "dqn-paper", "--plane", "dynamic", state_dir=folder)
    status = connect(service).open(marked_spec()).status
    assert (status.policy_version, status.mode) == (version, MODE_SHADOW)
    assert service.metric("slotwise_plane_slots") == 400
    assert eventually(lambda: service.metric("slotwise_learner_replay_rows")) == rows
    assert service.metric("slotwise_learner_updates_total") == updates > 0
    check_state(folder)


def test_an_edge_nodes_normalisers_and_forecasts_outlast_a_restart(start_service, connect):
    world, service = load_scenario("edge-rightsizing").world(0), start_service("--policy", "rule")
    before, recalled, cold = (build_cell(world.spec, Backends(policy="rule")) for _ in range(3))
    remote, allocation = connect(service).open(world.spec), world.fallback()
    for slot in range(100):
        report = world.step(slot, allocation, 0)
        allocation = before.decide(report).allocation
        assert remote.decide(report).allocation == allocation

    service.stop()
    remote = connect(start_service("--policy", "rule", state_dir=service.state_dir)).open(world.spec)
    recalled.problem.recall(before.problem.memory())
    for slot in range(100, 120):
        report = world.step(slot, allocation, 0)
        allocation = remote.decide(report).allocation
        assert allocation == recalled.decide(report).allocation != cold.decide(report).allocation


def test_percentiles_history_is_part_of_an_edge_nodes_memory_which_also_opens_without_it():
    world = load_scenario("edge-rightsizing").world(0)
    before, recalled, partly = (build_cell(world.spec, Backends(policy="percentile")) for _ in range(3))
    for slot in range(100):
        before.decide(world.step(slot, world.fallback(), 0))
    memory, report = before.problem.memory(), world.step(100, world.fallback(), 0)
    recalled.problem.recall(memory)
    partly.problem.recall({key: array for key, array in memory.items() if not key.startswith("vpa")})
    assert recalled.decide(report).allocation == before.decide(report).allocation != partly.decide(report).allocation


def test_a_slices_traffic_averages_outlast_a_restart(start_service, connect):
    world, service = load_scenario("slicing-stale").world(0), start_service("--policy", "rule")
    local, remote = build_cell(world.spec, Backends(policy="rule")), connect(service).open(world.spec)
    cold = local.problem.memory()["averages"]
    for slot in range(100):
        report = world.step(slot, world.fallback(), 0)
        assert remote.decide(report).allocation == local.decide(report).allocation
    service.stop()

    client = connect(start_service("--policy", "rule", state_dir=service.state_dir))
    # Closing saves what the new service holds.
    client.close_cell(client.open(world.spec))
    saved = [path for path in service.state_dir.glob("cells/*/*/*.safetensors") if path.parent.name != "record"]
    averages = read_archive(max(saved)).arrays["memory/averages"]
    assert averages.tolist() == local.problem.memory()["averages"].tolist() != cold.tolist()
