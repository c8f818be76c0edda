import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from typer.testing import CliRunner

from slotwise.backends.rewards.label_store import SAMPLE, Asker, Label, LabelStore, read_labels
from slotwise.cli.main import build_app
from slotwise.controller.errors import InputError
from support.rewards import LAYOUT, rows

# Made by release 0.1.0 on edge-paper, with the scripted judge.
FORMAT_1, FORMAT_1_INTENT = Path(__file__).parent / "format-1", "keep 30% memory headroom"
ASKER = Asker("edge", "m", "m", "goal", "frame")
# Prints each label that it was able to store, and at the end how many errors it had.
WRITER = """
import resource, sys
from pathlib import Path
from slotwise.backends.rewards import label_store
label_store.BACKOFF_SECONDS, label_store.LOCK_WAIT_SECONDS = 0, 60
folder, name, count, most_bytes = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_FSIZE, (int(most_bytes), -1))
store, asker = label_store.LabelStore(Path(folder), 10**6), label_store.Asker("edge", "m", "m", "goal", "frame")
for index in range(int(count)):
    if index == int(count) - 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    errors = store.errors
    store.add(asker, "sample", label_store.Label(f"{name}{index}", b"", 0.5, "why " * 200))
    if store.errors == errors:
        print(f"{name}{index}", flush=True)
"""


def writer(folder, name, count, most_bytes=-1):
    arguments = [sys.executable, "-c", WRITER, *map(str, (folder, name, count, most_bytes))]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def stored(folder):
    return {label["question"] for label in read_labels(folder, None, "", 10**6)}


def test_labels_are_reused_after_a_restart_but_only_for_the_same_model_and_prompt(judge, make_reward):
    first = make_reward()
    scores = first.label(rows(10), LAYOUT)[1]
    first.close()
    judge.seed = 1
    again = make_reward()
    calls = judge.calls
    assert (again.label(rows(10), LAYOUT)[1] == scores).all() and judge.calls == calls
    for change in ({"llm_model": "other"}, {"intent": "thrift"}, {"llm_prompt": "Judge: $outcome"}):
        other = make_reward(**change)
        other.label(rows(10), LAYOUT)
        assert other.figures()["llm_store_hits_total"] == 0


def test_the_store_keeps_only_the_newest_labels_and_their_prompts(tmp_path):
    with closing(LabelStore(tmp_path, 100)) as store:
        for index in range(250):
            store.add(Asker("edge", "m", "m", str(index // 50), ""), SAMPLE, Label(str(index), b"", 0.5, ""))
    assert stored(tmp_path) == {str(index) for index in range(150, 250)}
    with closing(sqlite3.connect(store.path)) as db:
        assert db.execute("SELECT count(*) FROM askers").fetchone() == (2,)


def test_two_processes_write_at_once_and_one_that_is_killed_loses_nothing(tmp_path):
    with writer(tmp_path, "a", 50_000) as killed, writer(tmp_path, "b", 300) as spared:
        written = [killed.stdout.readline().strip() for _ in range(300)]
        killed.kill()
        assert len(others := spared.stdout.read().split()) == 300
    assert stored(tmp_path) >= {*written, *others}


def test_a_full_disk_loses_no_earlier_label_and_writing_resumes_when_there_is_room(tmp_path):
    with writer(tmp_path, "a", 300, most_bytes=100_000) as cramped:
        written = cramped.stdout.read().split()
    assert cramped.returncode == 0 and 1 < len(written) < 200 and written[-1] == "a299"
    assert stored(tmp_path) >= set(written)


def test_a_reward_works_with_no_store_and_says_so(make_reward, tmp_path, caplog):
    (tmp_path / "file").touch()
    reward = make_reward(state_dir=tmp_path / "file")
    assert len(reward.label(rows(5), LAYOUT)[0]) == 5
    assert reward.figures()["llm_store_errors_total"] > 0 and "labels are not being kept" in caplog.text


def test_a_damaged_store_is_set_aside_and_a_new_one_begun(tmp_path):
    (tmp_path / "labels.sqlite").write_bytes(b"rubbish" * 1000)
    with closing(LabelStore(tmp_path, 100)) as store:
        assert store.find(ASKER, "q") is None
        store.settle(store.add(ASKER, SAMPLE, Label("q", b"", 0.25, "")), vouched=True)
        assert store.find(ASKER, "q") == 0.25
    assert [path.read_bytes() for path in tmp_path.glob("*.damaged-*")] == [b"rubbish" * 1000]


def test_a_store_of_format_1_opens_whole_and_none_of_its_labels_counts_as_vouched_for(make_reward, tmp_path):
    shutil.copy(FORMAT_1 / "labels.sqlite", tmp_path)
    released = read_labels(tmp_path, None, "", 1000)
    assert (tmp_path / "labels.sqlite").read_bytes() == (FORMAT_1 / "labels.sqlite").read_bytes()
    assert [label["kind"] for label in released].count("sample") == 3
    reward = make_reward(intent=FORMAT_1_INTENT)
    reward.label(rows(3), LAYOUT)
    reward.close()
    migrated = read_labels(tmp_path, None, "", 1000)
    assert migrated[: len(released)] == released and not any(label["vouched"] for label in released)
    assert {label["unit"] for label in migrated if label["vouched"]} == {"requests"}


def test_both_rewards_go_on_from_checkpoints_of_format_1(make_reward):
    make_reward(intent=FORMAT_1_INTENT).restore(load_file(FORMAT_1 / "llm-direct.safetensors"))
    released, reward = load_file(FORMAT_1 / "llm.safetensors"), make_reward("llm", intent=FORMAT_1_INTENT)
    reward.restore(released)
    reward.label(rows(64), LAYOUT)
    kept = np.delete(reward.state()["labels"], np.s_[LAYOUT.outcome : -1], axis=1)
    assert {*map(tuple, kept)} > {*map(tuple, released["labels"])}


def test_a_store_from_a_newer_release_is_left_as_it_is(tmp_path):
    with closing(sqlite3.connect(tmp_path / "labels.sqlite")) as db:
        db.execute("PRAGMA user_version = 3")
    before = (tmp_path / "labels.sqlite").read_bytes()
    with closing(LabelStore(tmp_path, 100)) as store:
        store.add(ASKER, SAMPLE, Label("q", b"", 0.5, ""))
    assert store.path.read_bytes() == before
    with pytest.raises(InputError, match="newer release"):
        stored(tmp_path)


def test_the_labels_command_shows_the_reasoning_and_the_very_prompt_of_any_label(judge, make_reward, tmp_path):
    def labels(*arguments):
        return CliRunner().invoke(build_app(), ["labels", *arguments], catch_exceptions=False).stdout

    with pytest.raises(InputError, match="no labels in"):
        labels("--state-dir", tmp_path)
    reward = make_reward(llm_concurrency=1, intent="thrift")
    judge.script.append("prose")
    reward.label(rows(2), LAYOUT)
    newest = json.loads(labels("--state-dir", tmp_path, "--last", "1", "--json"))
    assert newest["prompt"] == judge.requests[-1][1]["messages"][0]["content"]
    assert (newest["cell"], newest["unit"], newest["slot"]) == ("cell", "requests", 2**24 + 1)
    shown = labels(str(newest["id"]), "--state-dir", tmp_path)
    assert "reasoning: By the script" in shown and 'goal: "thrift"' in shown
    (tmp_path / "service.toml").write_text(f'state_dir = "{tmp_path}"\nmax_cells = 3\n')
    dropped = labels("--config", tmp_path / "service.toml", "--search", "DROPPED")
    assert "no score" in dropped and "I would give it a seven." in dropped and "By the script" not in dropped
    with pytest.raises(InputError, match="no such label"):
        labels("9999", "--state-dir", tmp_path)
