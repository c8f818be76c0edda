import json

import pytest
from typer.testing import CliRunner

from slotwise.cli.main import build_app
from slotwise.cli.settings import load_settings
from slotwise.controller.errors import InputError
from slotwise.controller.settings.service import ServiceSettings
from slotwise.simulator.scenario import bundled, load_scenario

GOOD = """problem = "slicing"
blocks = 10
[[slices]]
name = "[bold]a"
traffic = [{ users = 4, off_to_on = 0.5, on_to_off = 0.5 }]
"""


def run(*arguments, **variables):
    return CliRunner().invoke(build_app(), ["run", *map(str, arguments)], env=variables, catch_exceptions=False)


@pytest.mark.parametrize("name", bundled())
def test_every_bundled_scenario_runs_with_the_defaults(name):
    result = json.loads(run(name, "--slots", 300, "--json").stdout)
    assert result["slots"] == 300
    assert result["total"]["samples_forwarded"] > 0
    expected = {
        "slicing": {"offered", "served", "lost", "queued", "qos_loss"},
        "edge": {"shortfall", "waste"},
        "quota": {"sla_violations"},
    }
    assert expected[result["problem"]] <= result["tail"].keys()


def test_the_table_shows_the_rule_beside_the_policy_and_names_as_they_were_typed(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(GOOD.replace("\n", "\r\n"), encoding="utf-8-sig")
    shown = run(path, "--slots", 200).stdout
    assert "rule: whole" in shown
    assert "[bold]a" in shown


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    config = tmp_path / "slotwise.toml"
    config.write_text('policy = "random"\nplane = "dynamic"\nseed = 4')
    arguments = ("slicing-paper", "--slots", 10, "--json", "--config", config, "--policy", "rule")
    result = json.loads(run(*arguments, SLOTWISE_POLICY="fixed", SLOTWISE_PLANE="static:1").stdout)
    assert (result["policy"], result["plane"], result["seed"]) == ("rule", "static:1", 4)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (GOOD.replace("blocks = 10", "blocks = "), "line 2"),
        (GOOD.replace("blocks = 10", "blocks = 0"), "blocks: "),
        (GOOD.replace("0.5 }", "1.5 }"), r"slices\[0\].traffic\[0\].on_to_off"),
        (GOOD + "dedline_slots = 3", r"slices\[0\].dedline_slots: unknown key"),
        (GOOD + "min_blocks = 11", "min_blocks add up to 11"),
        (GOOD + "weight = nan", r"slices\[0\].weight"),
        (GOOD + "qos_curve = [{ latency_slots = 3, qos = 1 }, { latency_slots = 2, qos = 0 }]", "qos_curve"),
        (GOOD + GOOD[GOOD.index("[[") :], "two slices are named"),
        (GOOD.replace('"slicing"', '"other"'), "problem: must be"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=range(10),
)
def test_a_malformed_scenario_is_refused_by_field_or_line(tmp_path, text, named):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=named):
        load_scenario(str(tmp_path / "bad.toml"))


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["slicing-paper", "--policy", "sac-paper"], "is for the edge problem"),
        (["slicing-stale", "--policy", "dqn-paper"], "works with two slices"),
        (["slicing-paper", "--policy", "fixed:1/2/3"], "needs 2 whole shares"),
        (["slicing-paper", "--plane", "static:15"], "K from 1 to 14"),
        (["slicing-paper", "--plane", "free"], "not among the planes"),
        (["slicing-paper", "--policy", "rule", "--reward", "joy"], "not among the rewards"),
        (["slicing-paper", "--trace", "one.csv"], "one --trace for each slice"),
    ],
)
def test_a_choice_that_can_not_work_is_refused_with_the_reason(arguments, reason):
    with pytest.raises(InputError, match=reason):
        run(*arguments, "--slots", 5)


def test_a_tilde_in_a_settings_path_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "serve.toml").write_text('state_dir = "~/a"\ntokens_file = "~/b"\nstart_from = ["~/c"]')
    settings = load_settings(ServiceSettings, tmp_path / "serve.toml")
    assert [settings.state_dir, settings.tokens_file, *settings.start_from] == [tmp_path / name for name in "abc"]


@pytest.mark.parametrize("name", ["mine.toml", "."])
def test_saving_a_policy_over_anything_but_a_policy_is_refused_before_the_run(tmp_path, name):
    (tmp_path / "mine.toml").write_text(GOOD)
    with pytest.raises(InputError, match="exists and is not a policy"):
        run("slicing-paper", "--slots", 5, "--save-policy", tmp_path / name)
    assert (tmp_path / "mine.toml").read_text() == GOOD


@pytest.mark.parametrize("scenario", ["slicing-stale", "edge-paper"])
def test_a_run_opens_with_whether_the_policy_is_better_or_worse_than_the_rule(scenario):
    verdict = run(scenario, "--policy", "random", "--slots", 300).stdout.splitlines()[0]
    assert verdict.startswith("Over the whole run") and "is worse; the rule has" in verdict
