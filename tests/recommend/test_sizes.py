"""Sizes and their replay, on synthetic histories."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise.backends.sizing import rules
from slotwise.backends.sizing.batch import Batch
from slotwise.backends.sizing.features import features
from slotwise.backends.sizing.history import UNITS, Resource, Service
from slotwise.cli.recommend.replay import replay
from slotwise.cli.recommend.summary import summarise
from slotwise.controller.errors import InputError

DAY, MIB = 288, 2**20


def service(cpu, memory, name="web", step_seconds=300):
    uses = {"cpu": cpu, "memory": memory}
    return Service(name, step_seconds, {key: Resource(UNITS[key], np.float32(use)) for key, use in uses.items()})


def write(path, header, *columns):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in zip(*columns))]))
    return path


def test_the_replay_is_of_a_size_that_had_not_seen_those_days_and_the_recommendation_of_all(recommend, tmp_path):
    memory = [100] * 3 * DAY + [100, 100, 100, 200] * (DAY // 4)
    columns = range(0, 4 * 86_400, 300), [0.5] * 4 * DAY, [2] * 4 * DAY, memory
    path = write(tmp_path / "web.csv", "time,cpu_cores,cpu_request,memory_mib", *columns)
    summary = json.loads(recommend(path, "--json"))
    cpu, memory = (summary["services"]["web"][name] for name in UNITS)
    assert (cpu["unit"], cpu["request"], cpu["recommended"], cpu["replay"]["fixed"]["saved"]) == ("cores", 2, 0.5, 1.5)
    assert (memory["recommended"], memory["request"]) == (230 * MIB, None)
    expected = {"size": 115 * MIB, "short_steps": 0.25, "shortfall": 85 / 500, "waste": 45 / 500}
    assert {key: memory["replay"]["fixed"][key] for key in expected} == pytest.approx(expected)
    assert memory["replay"]["vpa"]["short_steps"] == memory["replay"]["rule"]["short_steps"] == 1 / DAY
    assert "saved 1.50 cores" in summary["verdict"]
    assert "of memory in 25.00%" in summary["verdict"]


def test_fine_samples_give_cpus_mean_and_memorys_peak_from_a_file_each(recommend, tmp_path):
    seconds, spike = range(0, 3 * 86_400, 60), np.resize([0, 0, 1, 0, 0], 3 * 1440)
    cpu = write(tmp_path / "a.csv", "time,pod,value", seconds, ["db"] * len(spike), spike)
    memory = write(tmp_path / "b.csv", "time,pod,value", seconds, ["db"] * len(spike), 100 + 100 * spike)
    options = "--columns=cpu=value:cores", "--columns=memory=value:MiB", "--json"
    found = json.loads(recommend(cpu, memory, *options))["services"]["db"]
    assert (found["days"], found["cpu"]["recommended"], found["memory"]["recommended"]) == (3, 0.2, 230 * MIB)
    assert (found["cpu"]["peak"], found["memory"]["mean"]) == (1, 120 * MIB)
    with pytest.raises(InputError, match="'db' has its cpu in another file too"):
        recommend(cpu, memory, options[0])


def test_a_history_that_is_too_short_gets_no_size_and_says_why(recommend, tmp_path):
    hour = write(tmp_path / "hour.csv", "time,cpu %", range(0, 3600, 300), [25] * 12)
    sparse = write(tmp_path / "daily.csv", "time,cpu %", range(0, 9 * 86_400, 86_400), [25] * 9)
    untimed = write(tmp_path / "rows.csv", "cpu %", [25] * 600)
    summary = json.loads(recommend(hour, sparse, untimed, "--json", "--html", tmp_path / "report.html"))
    assert "too short to size any" in summary["verdict"]
    for found, reason in zip(summary["services"].values(), ("needs 2 days", "7 samples to learn", "--step-seconds")):
        assert reason in found["too_short"]
        assert (found["cpu"]["unit"], found["cpu"]["peak"], found["cpu"]["recommended"]) == ("share", 0.25, None)
    assert "25.0%" in recommend(untimed, "--step-seconds=300").splitlines()[4].split()[-2]


@settings(max_examples=8, deadline=None)
@given(st.integers(0, 2**16), st.integers(30, 199), st.sampled_from(list(UNITS)))
def test_no_continuous_size_and_no_feature_depends_on_its_own_step_or_a_later_one(seed, step, resource):
    rng = np.random.default_rng(seed)
    use = rng.lognormal(size=(2, 200)) * [[1], [1e9]] * rng.choice([1, 1, 1, 0, np.nan], 200)
    changed = np.where(np.arange(200) < step, use, 1e10)
    answers = []
    for each in (use, changed):
        batch = Batch([service(*each, step_seconds=3600)])
        seen = features(batch, resource, np.arange(1, 201))
        answers.append([rules.vpa(batch, resource, 1), rules.rule(batch, resource, 1), seen.values, seen.reference])
    for before, after in zip(*answers):
        assert np.isfinite(before).all()
        assert (before[:, :step] == after[:, :step]).all()
        assert (before[:, step:] != after[:, step:]).any()


def test_a_services_figures_dont_depend_on_the_length_of_anothers_history():
    rng = np.random.default_rng(0)
    short, long = (service(*rng.lognormal(size=(2, days * DAY)) * [[1], [1e9]], name=f"{days}") for days in (2, 5))
    assert replay([short, long])["2"] == replay([short])["2"]


def test_steps_in_which_a_job_doesnt_run_dont_lower_vpas_percentile():
    running = np.where(np.arange(4 * DAY) % DAY < 15, 1, np.nan)
    assert replay([service(running, running * 1e9)])["web"]["cpu"].sizes["vpa"] == pytest.approx(1.15, rel=0.03)


def test_the_model_learns_a_nightly_job_from_many_services_and_is_not_tried_on_few():
    rng, steps = np.random.default_rng(0), np.arange(12 * DAY)
    services = []
    for number in range(12):
        job = np.log(4) * ((steps + rng.integers(DAY)) % DAY < 6)
        use = np.exp(job + rng.normal(0, 0.05, (2, len(steps)))) * [[0.5], [1e9]] * rng.lognormal()
        services.append(service(*use, name=str(number)))
    cpu, memory = (total["replay"] for total in summarise(services, replay(services), [])["totals"])
    assert cpu["model"]["shortfall"] < cpu["rule"]["shortfall"] / 2
    assert cpu["model"]["waste"] < 0.2
    assert memory["model"]["short_steps"] < 0.002
    assert memory["model"]["waste"] < memory["rule"]["waste"] / 2
    assert "model" not in replay(services[:2])["0"]["cpu"].scores
