"""The policies that learn, their safety, and Gymnasium."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pytest import approx

from slotwise.backends.policies.quota_trainers import CAUTION, advantages
from slotwise.controller import Backends, Batches, Proposal, QuotaAllocation, RewardFunction
from slotwise.controller.assembly import build_cell, build_problem
from slotwise.controller.core import plugins
from slotwise.controller.core.messages import NO_BUDGET
from slotwise.controller.problems.quota.encodings import FIRST_HOLD_TRIALS, Bids
from slotwise.controller.problems.quota.outcome import formula
from slotwise.simulator.scenario import load_scenario
from support.quota import by_slice, cell, controlled, tcp, urgent

BULK = tcp("bulk", 8)
RIVALS = cell(
    tcp("gold", 2, slas=[{"rate_mbps": 55, "weight": 2}]), tcp("tin", 2, slas=[{"rate_mbps": 55}]), BULK, slot_seconds=1
)


def install(monkeypatch, group, plugin):
    monkeypatch.setitem(plugins.installed(group), "mine", SimpleNamespace(load=lambda: plugin))


@pytest.mark.parametrize("policy", ["dqn", "sac"])
def test_before_it_has_learned_a_policy_is_the_rule(policy):
    scenario = load_scenario("quota-shifting").model_copy(update={"seconds": 10})
    ours, rule = (controlled(scenario, name, plane="out-of-band")[0].total for name in (policy, "rule"))
    assert ours["slices"] == rule["slices"]


@pytest.mark.parametrize("policy", ["dqn", "sac"])
def test_while_learning_it_misses_about_as_few_windows_as_the_rule_and_a_seed_gives_one_result(policy):
    scenario = load_scenario("quota-shifting").model_copy(update={"seconds": 300, "slot_seconds": 1.0})
    ours, again, rule = (controlled(scenario, name)[0].total for name in (policy, policy, "rule"))
    assert ours == again
    assert ours["updates"] > 200
    assert ours["slices"] != rule["slices"]
    assert ours["sla_violations"] <= 1.1 * rule["sla_violations"] + 0.005
    assert ours["fallbacks"] == ours["policy_failures"] == 0


@pytest.mark.parametrize("policy", ["dqn", "sac"])
def test_it_learns_to_keep_the_sla_that_the_reward_cares_for_whatever_the_weights(policy, monkeypatch):
    class LightFirst(RewardFunction):
        def reward(self, outcome):
            return -outcome["missed"] * np.where(outcome["weight"] == 1, 1.0, 0.1)

    install(monkeypatch, "rewards", LightFirst)
    scenario = RIVALS.model_copy(update={"seconds": 1000})
    assert by_slice(controlled(RIVALS)[0].tail, "sla_violations") == [0, 1, 0]
    gold, tin, _ = by_slice(controlled(scenario, policy, reward="mine")[0].tail, "sla_violations")
    assert tin < 0.2 < 0.8 < gold


def gains(missed, applied, bids, at_rule=0.4):
    outcomes = np.tile(np.float32([2, missed, 0.3, 0.2]), (1, len(bids), 1, 1))
    hindsight = np.tile(np.float32([applied, at_rule, 6]), (1, len(bids), 1))
    batches = Batches(None, None, outcomes, hindsight, None, None, formula)
    return advantages(batches, np.float32([bids]))[0] + CAUTION * np.square(bids)


@pytest.mark.parametrize("applied", [-0.2, 0.4, 0.7])
def test_if_the_rules_curve_is_right_its_own_bid_is_best_whatever_was_applied(applied):
    bids, chance = np.linspace(-1, 1, 21), 1 / (1 + np.exp(6 * applied))
    expected = chance * gains(1, applied, bids) + (1 - chance) * gains(0, applied, bids)
    assert bids[expected.argmax()] == approx(0)


def test_a_miss_speaks_for_a_higher_bid_and_a_kept_window_against_it():
    (after_a_miss,), (after_none,) = gains(1, 0.4, [0.3]), gains(0, 0.4, [0.3])
    assert after_a_miss > 0.3 > 0 > after_none


def test_a_slice_that_misses_under_a_lowered_bid_gets_the_rules_quota_back_for_ever_longer():
    world = RIVALS.world(0)
    problem, quota, kept = build_problem(world.spec), world.fallback(), []
    bids = Bids(problem)
    for slot in range(240):
        seen = problem.observe(world.step(slot, quota, 0), [], True)
        proposal = bids.allocate(seen, bids.features(seen, 50), [[-1.0], [0.0]], 50)
        quota = problem.commit(seen, proposal, NO_BUDGET, True)[0]
        kept.append(proposal.allocation.min_share[0] > 0.5)
    starts = np.flatnonzero(np.diff(kept) & ~np.array(kept[1:]))
    assert sum(kept) > 220
    assert len(starts) >= 3
    assert (np.diff(starts, 2) >= FIRST_HOLD_TRIALS).all()


def test_it_explores_only_where_every_sla_has_room():
    def may_explore(scenario):
        return controlled(scenario, "dqn")[1].turn.inputs.may_explore

    assert may_explore(cell(urgent(mbps=1), BULK, seconds=40, slot_seconds=1)) == [True]
    assert may_explore(RIVALS) == [False, False]


def test_the_safety_monitor_takes_the_cell_from_a_policy_that_starves_an_sla(monkeypatch):
    class Starves:
        def __init__(self, context):
            pass

        def act(self, observation, blocks, explore):
            return Proposal(QuotaAllocation([0.02, 0.9], [0.05, 1.0], [0.0, 0.0]))

    install(monkeypatch, "quota_policies", Starves)
    result, served = controlled(cell(urgent(), BULK, seconds=40), "mine")
    assert not served.safety.policy_trusted
    assert result.total["sla_violations"] < 0.2
    assert result.tail["sla_violations"] == 0


def test_overload_is_not_blamed_on_the_policy():
    result, _ = controlled(RIVALS.model_copy(update={"seconds": 200}), "dqn")
    assert result.total["sla_violations"] > 0.3
    assert result.total["fallbacks"] == 0


def test_a_cell_without_slas_is_left_to_its_scheduler():
    result, served = controlled(cell(BULK, seconds=2), "dqn")
    assert served.last_decision.allocation == QuotaAllocation([0.02], [1], [0])
    assert result.total["policy_failures"] == 0


def test_cells_of_any_size_and_slot_can_share_a_policy():
    shapes = {build_cell(each.cell_spec(), Backends()).policy.shape for each in (RIVALS, load_scenario("quota-sla"))}
    assert len(shapes) == 1


@pytest.mark.parametrize("actions", ["shares", "bids", "levels"])
def test_the_gymnasium_environment_follows_its_interface(actions):
    check_env(gymnasium.make("slotwise.simulator.gym:Quota-v0", actions=actions).unwrapped, skip_render_check=True)


def test_in_gymnasium_bids_of_zero_are_the_rule_and_no_quota_is_punished():
    def episode(actions, value):
        env = gymnasium.make("slotwise.simulator.gym:Quota-v0", actions=actions, episode_slots=199)
        env.reset(seed=0)
        steps = [env.step(np.full(4, value, np.float32)) for _ in range(199)]
        return np.mean([step[1] for step in steps]), steps[-1][-1]["figures"]["sla_violations"]

    rule = controlled(load_scenario("quota-sla").model_copy(update={"seconds": 20}))[0].total["sla_violations"]
    (_, by_bids), (reward, unprotected) = episode("bids", 0), episode("shares", -1)
    assert by_bids == approx(rule)
    assert -reward == approx(unprotected, abs=0.1)
    assert unprotected > 0.3
