import json

import pytest

from slotwise.cli.experiments import trial as trials
from slotwise.cli.experiments.store import RUNS, Store
from slotwise.cli.experiments.trial import Trial
from slotwise.controller.errors import InputError
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.scenario import load_scenario

SCENARIO = load_scenario("slicing-stale")
JUDGED = {"reward": "llm", "llm_url": "http://127.0.0.1:1/v1"}


def key(scenario=SCENARIO, slots=1000, traces=(), **settings):
    return Trial("any", scenario, Backends(**settings), slots, traces).key()


def test_whatever_changes_a_result_changes_its_key(tmp_path, monkeypatch):
    busier = SCENARIO.model_dump()
    busier["slices"][1]["traffic"][0]["users"] += 1
    keys = [key(), key(type(SCENARIO).model_validate(busier)), key(slots=1001), key(seed=1)]
    keys += [key(policy="fixed"), key(plane="dynamic"), key(**JUDGED)]
    keys += [key(**JUDGED, **more) for more in ({"intent": "waste less"}, {"llm_model": "x"}, {"llm_label_share": 0.5})]
    trace = tmp_path / "trace.csv"
    for contents in ("1,2", "1,23"):
        trace.write_text(contents)
        keys.append(key(traces=(trace,)))
    monkeypatch.setattr(trials, "code_digest", lambda: "another release")
    assert len({*keys, key()}) == len(keys) + 1


def test_what_changes_no_result_keeps_the_key(tmp_path):
    assert key() == key(llm_model="other", intent="unused with the formula")
    assert key(**JUDGED) == key(**JUDGED, llm_api_key="secret", llm_concurrency=9, state_dir=tmp_path)
    for name in "ab":
        (tmp_path / name).write_text("the same trace")
    assert key(traces=(tmp_path / "a",)) == key(traces=(tmp_path / "b",))


def test_a_result_from_a_newer_release_is_refused_and_kept(tmp_path):
    store, path = Store(tmp_path), tmp_path / RUNS / "abc.json"
    store.put("abc", {"slots": 1})
    assert store.get("abc") == {"slots": 1}
    path.write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="has format 2"):
        store.get("abc")
    assert path.exists()


def test_a_users_own_file_is_never_overwritten(tmp_path):
    (tmp_path / "runs.csv").write_text("mine")
    with pytest.raises(InputError, match="that Slotwise did not write"):
        Store(tmp_path)
    with pytest.raises(InputError, match="can't keep results in"):
        Store(tmp_path / "runs.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
