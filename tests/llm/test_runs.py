"""Whole simulations with the scripted judge."""

import json
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from slotwise.cli.runs import run_in_process
from slotwise.controller.errors import SlotwiseError
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.scenario import load_scenario
from support.intents import INTENT, SCENARIOS, run_edge, run_quotas, run_slices
from support.slicing import history


def test_llm_moves_the_policy_to_the_intent_with_a_call_for_about_one_step_in_a_hundred(judge):
    learned = run_edge("edge-paper", Backends(reward="llm", llm_url=judge.url, intent=INTENT), 12_000)
    rule = run_edge("edge-paper", Backends(policy="rule"), 1000)
    assert learned["memory"]["requests"] == pytest.approx(1.3, abs=0.1) and learned["cpu"] < 1.08
    assert learned["headroom_score"] > 85 > 65 > rule["headroom_score"]
    assert judge.calls <= 130


def test_headroom_for_one_service_goes_to_that_one_alone(judge):
    backends = Backends(reward="llm", llm_url=judge.url, intent="30% memory headroom for db only")
    memory = run_edge(SCENARIOS / "node.toml", backends, 4000)["memory"]
    assert 1.25 <= memory.pop("db") <= 1.4 and max(memory.values()) < 1.1 and judge.calls <= 300


@pytest.mark.parametrize(
    ("run", "scenario", "slots", "figure"), [(run_slices, "link", 60_000, "lost"), (run_quotas, "cell", 6000, "missed")]
)
def test_a_protected_slice_loses_far_less_than_its_like(run, scenario, slots, figure, judge):
    backends = Backends(reward="llm", llm_url=judge.url, intent="Protect video first")
    losses = run(SCENARIOS / f"{scenario}.toml", backends, slots)[figure]
    assert losses["video"] < losses["voice"] / 4 and judge.calls <= 300


def test_a_run_whose_judge_fails_the_last_check_fails_and_saves_no_policy(judge, tmp_path):
    judge.script.extend(["good"] * 20)
    judge.behaviour = "random"
    backends = Backends(reward="llm", plane="out-of-band", llm_url=judge.url)
    with pytest.raises(SlotwiseError, match="stopped agreeing"):
        run_in_process(load_scenario("edge-paper").world(0), backends, 300, save_policy=tmp_path / "policy")
    assert not (tmp_path / "policy").exists()


@pytest.mark.parametrize("reward", ["llm", "llm-direct"])
@pytest.mark.parametrize(
    ("scenario", "policy", "slots"),
    [("slicing-paper", "dqn-paper", 600), ("slicing-stale", "dqn", 1300), ("edge-paper", "sac", 200)],
)
def test_both_rewards_train_on_both_problems(reward, scenario, policy, slots, judge):
    backends = Backends(policy=policy, plane="out-of-band", reward=reward, llm_url=judge.url)
    total = run_in_process(load_scenario(scenario).world(0), backends, slots)["total"]
    assert total["updates"] > 0 and total["llm_calls"] == judge.calls
    assert judge.calls < 80 if reward == "llm" else judge.calls > 0.9 * slots


def test_a_judge_that_rewards_the_worst_cannot_take_a_service_past_the_hard_limits(judge):
    judge.behaviour = "inverted"
    world = load_scenario("edge-rightsizing").world(0)
    backends = Backends(reward="llm", llm_url=judge.url, llm_min_agreement=0)
    with closing(Lockstep(world.spec, backends)) as driver:
        decisions = [decision.allocation for _, decision in history(world, driver.decide, 1000)]
        assert driver.learner.updates > 100
    given = np.array([[each.cpu_cores, each.memory_bytes, each.bandwidth_bps] for each in decisions])
    assert (given.sum(axis=2) <= np.array(world.spec.capacity) * (1 + 1e-9)).all()
    assert (given >= np.array([service.floors for service in world.spec.services]).T * (1 - 1e-9)).all()


def test_the_command_says_why_a_judge_was_refused_and_labels_shows_its_answers(judge):
    def slotwise(*arguments):
        return subprocess.run([sys.executable, "-m", "slotwise.cli", *arguments], capture_output=True, text=True)

    judge.behaviour = "constant"
    run = slotwise("run", "edge-paper", "--slots", "1", "--reward", "llm", "--llm-url", judge.url)
    assert run.returncode == 1 and "failed its test" in run.stderr and "Traceback" not in run.stderr
    assert json.loads(slotwise("labels", "1", "--json").stdout)["reasoning"] == "Looks fine to me."
