"""The two rewards as a learner sees them: in lock-step, and as in a service."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load, save

from slotwise.backends.rewards.budget import Budget
from slotwise.backends.rewards.label_store import read_labels
from slotwise.backends.rewards.llm_direct import MOST_WAITING_ROWS
from slotwise.backends.rewards.questions import Questions
from slotwise.backends.rewards.reward_model import RewardModel
from slotwise.controller.problems.edge import wording
from support.intents import INTENT
from support.judge import edge_merit
from support.rewards import LAYOUT, outcomes, rows, teach
from support.service import eventually

NO_ROWS = rows(0)


QUESTIONS = Questions(wording, "service", ())


def model_rows(made):
    """Of one nameless unit, on a node of 64 cores, 256 GB and 136 Mbit/s."""
    return np.column_stack([made[:, : LAYOUT.outcome], np.tile([64, 256, 136, 0, 0, 0], (len(made), 1))]).astype("f")


def test_the_model_comes_closer_to_the_judges_taste_than_the_judges_own_noise(make_reward):
    reward = make_reward("llm", intent=INTENT, llm_label_share=0.03)
    unseen = rows(200, seed=99)
    truth = np.array([edge_merit(row[:3] / row[3:6], 0.3) for row in unseen]) / 100
    assert np.abs(teach(reward) - truth).mean() < 0.04
    assert 0.02 < reward.figures()["reward_model_error"] < 0.08
    memory = np.linspace(1, 2, 101)
    best = memory[reward.score(outcomes([[1, ratio, 1] for ratio in memory])).argmax()]
    assert best == pytest.approx(1.3, abs=0.08)


def test_questions_go_to_recent_outcomes_that_the_ensemble_disputes(make_reward, tmp_path):
    reward = make_reward("llm", intent=INTENT, llm_label_share=0.01)
    teach(reward, turns=8)
    mixed = rows(1024, seed=50)
    # One outcome in 32 is of a kind that the judge was never asked about: a lot of CPU.
    mixed[::32, 0], mixed[::32, 3] = np.linspace(0.3, 0.38, 32), 0.125
    before = reward.figures()["llm_labels_total"]
    reward.label(mixed, LAYOUT)
    asked = read_labels(tmp_path, None, "sample", int(reward.figures()["llm_labels_total"] - before))
    assert sum("cpu: needed 12.5," in label["question"] for label in asked) >= len(asked) / 4 >= 2


def test_the_members_agree_where_labels_are_dense_and_part_in_the_gap_between():
    rng = np.random.default_rng(0)
    memory = np.concatenate([rng.uniform(1, 1.1, 100), rng.uniform(1.7, 1.8, 100)])
    labels = np.array([edge_merit([1, ratio, 1], 0.3) for ratio in memory]) / 100 + rng.normal(0, 0.05, 200)
    model = RewardModel(QUESTIONS.features, model_rows(outcomes([[1, ratio, 1] for ratio in memory])), labels)
    dense, gap = model.disagreement(model_rows(outcomes([[1, 1.05, 1], [1, 1.35, 1]])))
    assert gap > 2 * dense


def test_a_few_wild_labels_do_not_bend_the_model():
    given_outcomes = model_rows(rows(300))
    truth = np.array([edge_merit(row[:3] / row[3:6], 0.3) for row in given_outcomes], float) / 100
    labels = np.where(np.arange(300) % 20, truth, 1 - truth.round())
    assert np.abs(RewardModel(QUESTIONS.features, given_outcomes, labels).score(given_outcomes) - truth).mean() < 0.015


@given(st.lists(st.tuples(*[st.sampled_from([0, 1e-9, 0.01, 0.3, 1])] * 7), min_size=1, max_size=30))
def test_any_labels_give_finite_scores_near_their_range(labels):
    labels = np.array(labels)
    made = model_rows(outcomes(np.ones((len(labels), 3))))
    made[:, :6] = labels[:, :6]
    model = RewardModel(QUESTIONS.features, made, labels[:, 6])
    asked = np.vstack([made, model_rows(rows(20))])
    assert (np.abs(model.score(asked) - 0.5) <= 0.551).all() and np.isfinite(model.disagreement(asked)).all()
    assert all(map(wording.describe, made))


def test_a_second_simulation_gets_the_same_model_from_the_store_for_the_price_of_the_test(judge, make_reward):
    earlier = make_reward("llm")
    first = teach(earlier)
    earlier.close()
    again = make_reward("llm")
    calls = judge.calls
    assert (teach(again) == first).all() and judge.calls == calls


def test_a_checkpoint_brings_the_model_back_unless_the_intent_has_changed(make_reward, tmp_path):
    old = make_reward("llm", intent=INTENT, llm_label_share=0.03)
    teach(old)
    old.close()
    state = load(save(old.state()))
    for intent, kept in ((INTENT, True), ("thrift", False)):
        new = make_reward("llm", intent=intent, state_dir=tmp_path / intent, lockstep=False)
        new.restore(state)
        eventually(lambda new=new: new.label(rows(64), LAYOUT) and new.ready)
        assert (len(new.state()["labels"]) >= len(state["labels"])) == kept
        exact, roomy = new.score(outcomes([[1, 1, 1], [1, 1.3, 1]]))
        assert (roomy > exact) == kept


def test_llm_direct_refuses_a_replay_that_was_scored_for_another_intent(make_reward):
    state = make_reward(intent="thrift").state()
    make_reward(intent="thrift").restore(state)
    with pytest.raises(ValueError, match="another reward, model, prompt or intent"):
        make_reward().restore(state)


def test_a_row_of_several_units_gets_their_sum_or_nothing(judge, make_reward):
    judge.noise = 0
    reward, both = make_reward(llm_concurrency=1), outcomes([[1, 1, 1], [1, 2, 1]]).ravel()
    judge.script.extend(["good", "cut-off"])
    kept, scores = reward.label(np.array([[*both, 1], [*both, 2]], np.float32), replace(LAYOUT, units=2))
    assert kept[:, -1].tolist() == [2] and scores == pytest.approx([0.95 + 0.35])


def test_a_simulation_keeps_to_its_budget(judge, make_reward):
    reward = make_reward("llm", llm_call_budget=100, llm_label_share=1)
    teach(reward)
    assert 60 < judge.calls <= 100 and reward.ready
    direct = make_reward(llm_call_budget=100, llm_model="another")
    direct.label(rows(200), LAYOUT)
    assert direct.figures()["llm_calls_total"] <= 100 and "llm_call_budget = 100" in direct.fault


@given(st.lists(st.floats(0, 900), max_size=60))
def test_no_hour_holds_more_calls_than_the_budget(pauses):
    now, spent = 0.0, []
    budget = Budget(100, hourly=True, clock=lambda: now)
    for pause in pauses:
        now += pause
        while budget.left() >= 1:
            budget.spend(1)
            spent.append(now)
    assert all(later - earlier >= 3600 - 1e-6 for earlier, later in zip(spent, spent[100:]))
    assert len(spent) >= now * 50 / 3600 - 1


def test_a_services_cells_share_one_test_one_budget_and_one_limit_on_concurrency(judge, make_reward):
    judge.delay_seconds = 0.01
    settings = {"lockstep": False, "llm_call_budget": 200, "llm_concurrency": 3, "llm_label_share": 1}
    rewards = [make_reward("llm", **settings) for _ in range(100)]
    seeds = iter(range(10**6))
    eventually(lambda: all(each.label(rows(8, next(seeds)), LAYOUT) and each.ready for each in rewards))
    eventually(lambda: rewards[0].label(rows(8, next(seeds)), LAYOUT) and judge.calls >= 70)
    assert judge.calls <= 105 and judge.most_at_once <= 3
    for reward in rewards:
        reward.close()
    late = make_reward("llm", **settings)
    assert late.ready and late.figures()["llm_calls_total"] >= 70


@pytest.mark.parametrize("name", ["llm", "llm-direct"])
def test_in_a_service_no_method_waits_for_a_judge_that_hangs_and_figures_start_at_zero(name, judge, make_reward):
    judge.behaviour = "hang"
    reward = make_reward(name, lockstep=False, llm_timeout_seconds=3600)
    eventually(lambda: judge.at_once)
    reward.label(rows(5000), LAYOUT)
    reward.restore(reward.state())
    figures = dict(reward.figures())
    assert figures.pop("llm_samples_dropped_total") == (5000 - MOST_WAITING_ROWS) * (name == "llm-direct")
    assert figures.pop("llm_calls_total") and not any(figures.values()) and not reward.ready
    assert {"llm_tokens_total:kind=prompt", "llm_failures_total:cause=timeout", "reward_model_error"} <= set(figures)
    reward.close()
    assert judge.at_once


def test_in_a_service_a_row_returns_to_its_own_cell_with_its_label(judge, make_reward):
    judge.noise = 0
    one, other = (make_reward(lockstep=False) for _ in range(2))
    given_row = rows(1)
    back = [one.label(given_row, LAYOUT)]
    eventually(
        lambda: len(other.label(NO_ROWS, LAYOUT)[0]) or back.append(one.label(NO_ROWS, LAYOUT)) or len(back[-1][0])
    )
    kept, scores = back[-1]
    assert kept.tolist() == given_row.tolist()
    assert scores == pytest.approx([edge_merit(given_row[0, :3] / given_row[0, 3:6], 0) / 100], abs=0.011)


def test_in_a_service_a_row_waits_for_its_label_only_so_long(judge, make_reward):
    reward = make_reward(lockstep=False, llm_wait_seconds=0.1)
    eventually(lambda: reward.ready)
    judge.delay_seconds = 0.2
    reward.label(rows(50), LAYOUT)
    eventually(lambda: reward.figures()["llm_samples_dropped_total"] == 50)
    assert len(reward.label(NO_ROWS, LAYOUT)[0]) == 0 and reward.figures()["llm_labels_total"] <= 4


def test_a_service_that_lost_its_checkpoint_starts_from_the_stored_labels(make_reward):
    simulated = make_reward("llm", llm_label_share=0.03)
    teach(simulated)
    simulated.close()
    served = make_reward("llm", lockstep=False)
    eventually(lambda: served.label(rows(64), LAYOUT) and served.ready)
    assert len(served.state()["labels"]) >= simulated.figures()["llm_labels_total"] > 100
