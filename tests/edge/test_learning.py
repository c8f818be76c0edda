from contextlib import closing
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

from slotwise.backends.algorithms.actors import LOG_STD_MIDDLE, LOG_STD_RANGE
from slotwise.backends.algorithms.network import Network, split_layers
from slotwise.cli.runs import run_in_process
from slotwise.controller.assembly import build_cell, build_learner
from slotwise.controller.errors import InputError
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario
from support.edge import Taste, judged, scenario, steady
from support.needs import real_trace

LEARNERS = ("sac", "sac-paper", "bayes")
HOURLY_JOB = steady(0.1, 0.2, 0.1, job_factor=3, noise=0.03)


def run(described, slots, traces=(), **backends):
    return run_in_process(described.world(0, traces), Backends(**backends), slots)


def gap(figures):
    return figures["shortfall"] + figures["waste"]


def test_sac_learns_that_bandwidth_follows_cpu_which_the_rule_cannot(tmp_path):
    cpu, path = np.random.default_rng(0).choice([0.1, 0.3], 1501), tmp_path / "demand.csv"
    path.write_text("cpu,memory,bandwidth\n" + "".join(f"{now},0.1,{before}\n" for before, now in pairwise(cpu)))
    described = scenario(HOURLY_JOB, shortfall_cost=5)
    learned, rule = (run(described, 1500, [path], policy=policy)["tail"] for policy in ("sac", "rule"))
    assert learned["guard_decisions"] == 0
    assert gap(learned["resources"]["bandwidth"]) < gap(rule["resources"]["bandwidth"]) / 3


@pytest.mark.parametrize(("policy", "slots"), [("sac-paper", 4000), ("bayes", 2000), ("bayes:relative", 2000)])
def test_a_baseline_learns_a_constant_demand(policy, slots):
    described = scenario(steady(0.2, 0.7, 0.3), reports_next_demand=True)
    assert gap(run(described, slots, policy=policy)["tail"]) < gap(run(described, 400, policy="random")["tail"]) / 3


@pytest.mark.parametrize("policy", LEARNERS)
def test_the_same_seed_gives_the_same_actions(policy):
    described = scenario(HOURLY_JOB)
    first, again, other = (run(described, 650, policy=policy, seed=seed)["history"] for seed in (1, 1, 2))
    assert first == again
    assert first[-1]["resources"] != other[-1]["resources"]


@pytest.mark.parametrize("policy", LEARNERS)
def test_a_restored_trainer_goes_on_exactly_as_the_saved_one(policy):
    world, backends = scenario(HOURLY_JOB).world(0), Backends(policy=policy)
    with closing(Lockstep(world.spec, backends)) as driver:
        simulate(world, driver, 600)
    learner = driver.learner
    rows, rewards = learner.replay.draw(np.random.default_rng(0), (8, 64))
    saved, restored = (driver.cell.learning.trainer() for _ in "ab")
    saved.update(learner.layout.batches(rows, rewards, None))
    restored.restore(saved.state())
    for score in (None, learner.reward.score):
        batches = learner.layout.batches(rows, rewards, score)
        assert saved.update(batches) == restored.update(batches)
    np.testing.assert_equal(restored.state(), saved.state())

    resumed = build_learner(world.spec, backends)
    resumed.restore(learner.state())
    assert learner.updates > 0
    np.testing.assert_equal(resumed.weights().arrays, learner.weights().arrays)


@pytest.mark.parametrize("reward", ["formula", "llm"])
def test_a_learner_of_format_1_keeps_its_actor_and_its_replay_and_goes_on(reward):
    """The file is what the release saved after 200 slots of this world."""
    saved, world = dict(np.load(Path(__file__).with_name("learner-format-1.npz"))), scenario(HOURLY_JOB).world(0)
    driver = (
        Lockstep(world.spec, Backends()) if reward == "formula" else judged(world.spec, Taste((1, 1, 1), scores=True))
    )
    driver.learner.restore(saved)
    policy, replay = driver.cell.learning, driver.learner.replay.contents()
    old, new = (
        rows[:, : 3 * size].reshape(-1, size) for rows, size in ((saved["replay"], 12), (replay, policy.inputs // 3))
    )
    expected = Network(saved["trainer/published"], (12, 32, 32, 2))(old)
    assert abs(expected[:, 0]).max() > 0.01
    for weights in (driver.learner.weights().arrays, policy.migrate({"actor": saved["trainer/published"]})):
        np.testing.assert_allclose(Network(weights["actor"], policy.actor_sizes)(new), expected, atol=1e-5)
    np.testing.assert_array_equal(policy.layout.outcomes(replay)[:, 0], saved["replay"][:, 39:56])
    assert policy.shape == (36, 3, 1, 17, 6)
    simulate(world, driver, 128)
    assert driver.learner.updates > saved["counts"][2]


def test_sac_makes_critic_steps_and_its_actor_waits_for_them():
    world = scenario(HOURLY_JOB).world(0)
    driver = Lockstep(world.spec, Backends())
    first = driver.learner.state()
    simulate(world, driver, 192)
    early = driver.learner.state()
    assert (early["trainer/critics"][0] != first["trainer/critics"][0]).any()
    assert (early["trainer/actor"] == first["trainer/actor"]).all()


def forward(flat, sizes, values):
    for index, layer in enumerate(split_layers(flat, sizes)):
        values = (values.relu() if index else values) @ layer[..., :-1, :] + layer[..., -1:, :]
    return values


def test_the_written_out_gradients_are_those_of_autograd():
    policy = build_cell(scenario(HOURLY_JOB).world(0).spec, Backends(policy="sac-paper")).learning
    trainer, preset, layout = policy.trainer(), policy.settings, policy.layout
    rng = np.random.default_rng(1)
    trainer.actor.adopt(rng.normal(0, 0.15, trainer.actor.flat.shape).astype(np.float32))
    trainer.targets.adopt(rng.normal(0, 0.15, trainer.targets.flat.shape).astype(np.float32))
    actor, critics = (torch.tensor(net.snapshot(), requires_grad=True) for net in (trainer.actor, trainer.critics))
    targets = torch.tensor(trainer.targets.snapshot())
    batches = layout.batches(rng.random((1, 64, layout.width), np.float32), rng.random((1, 64), np.float32), None)
    now, later = torch.tensor(np.random.default_rng([0, 0]).standard_normal((2, 64, 3), np.float32))
    trainer.update(batches)

    def draw(state, noise):
        outputs = forward(actor, policy.actor_sizes, state)
        normal = torch.distributions.Normal(
            outputs[:, ::2], torch.exp(LOG_STD_MIDDLE + LOG_STD_RANGE * outputs[:, 1::2].tanh())
        )
        raw = normal.mean + normal.stddev * noise
        log_pi = normal.log_prob(raw) - torch.log(1 - raw.tanh() ** 2 + 1e-6)
        return raw.tanh(), log_pi.sum(1)

    def values(flat, state, action):
        return forward(flat, policy.critic_sizes, torch.cat([state, action], 1))[..., 0]

    parts = (batches.observation, batches.action, batches.reward, batches.follow_up, batches.weight)
    state, done, reward, successor, weight = (torch.tensor(part[0]) for part in parts)
    action, log_pi = draw(successor, later)
    goal = reward + preset.gamma * (values(targets, successor, action).amin(0) - preset.first_alpha * log_pi)
    (weight * (values(critics, state, done) - goal.detach()) ** 2 / 2).mean(1).sum().backward()
    action, log_pi = draw(state, now)
    updated = torch.tensor(trainer.critics.snapshot())
    (weight * (preset.first_alpha * log_pi - values(updated, state, action).amin(0))).mean().backward()
    np.testing.assert_allclose(trainer.critics.gradient, critics.grad, atol=1e-5, rtol=1e-3)
    np.testing.assert_allclose(trainer.actor.gradient, actor.grad, atol=1e-4, rtol=1e-3)
    assert actor.grad.abs().max() > 0.01


@pytest.mark.parametrize("known", [True, False])
def test_before_it_learns_sac_decides_as_the_rule_does(known):
    described = scenario(HOURLY_JOB, steady(0.5, 0.5, 0.5, noise=0.3), reports_next_demand=known)
    learned, rule = (run(described, 60, policy=policy, plane="out-of-band")["total"] for policy in ("sac", "rule"))
    assert learned["resources"] == rule["resources"]


def test_on_known_demand_sac_stays_close_to_exact_and_pays_for_its_samples():
    total = run(load_scenario("edge-paper"), 2000)["total"]
    assert gap(total) < 0.03
    assert total["violations"] == total["fallbacks"] == 0
    # A block carries many samples, so every second slot pays for two.
    assert 2 * total["learning_blocks"] >= total["samples_forwarded"] > 1500


@pytest.mark.parametrize(("known", "scores"), [(True, True), (True, False), (False, True)])
def test_another_reward_moves_sac_to_its_taste_and_the_guard_lets_it(known, scores):
    world = scenario(steady(0.2, 0.3, 0.1, noise=0.1), reports_next_demand=known).world(0)
    result = simulate(world, judged(world.spec, Taste((1, 1.3, 1), noise=0.05, scores=scores)), 3000)
    cpu, memory, _ = (row["allocation"] / row["demand"] for row in result.tail["resources"].values())
    assert memory == pytest.approx(1.3, abs=0.08)
    assert cpu < 1.12
    assert result.total["fallbacks"] == 0


def test_a_reward_that_starves_services_is_overruled():
    world = scenario(steady(0.2, 0.3, 0.1, noise=0.1)).world(0)
    result = simulate(world, judged(world.spec, Taste((0.3, 0.3, 0.3), scores=True)), 1500)
    assert result.total["fallbacks"] >= 1
    assert result.tail["shortfall"] < 0.05


def test_a_known_demand_is_met_whatever_the_reward_wants():
    world = scenario(steady(0.2, 0.3, 0.1, noise=0.1), reports_next_demand=True).world(0)
    assert simulate(world, judged(world.spec, Taste((0.3, 0.3, 0.3), scores=True)), 600).total["shortfall"] == 0


def test_a_wasteful_policy_is_replaced_by_the_rule():
    world = scenario(steady(0.1, 0.1, 0.1), reports_next_demand=True).world(0)
    with closing(Lockstep(world.spec, Backends())) as driver:
        weights = driver.learner.weights().arrays
        weights["actor"][-2] = weights["updates"][0] = 1
        driver.cell.load(driver.learner.adopt(weights))
        driver.learner = None
        result = simulate(world, driver, 400)
    assert result.total["fallbacks"] == 1
    assert result.tail["waste"] == 0


def test_on_a_real_trace_sac_earns_more_than_the_rule_and_the_rule_more_than_percentile():
    traces, described = [real_trace("bitbrains_rnd_2013-8_vm35.csv")], load_scenario("edge-rightsizing")
    learned, rule, usual = (run(described, 8617, traces, policy=name)["tail"] for name in ("sac", "rule", "percentile"))
    assert learned["reward"] > rule["reward"] > usual["reward"]


def test_an_unknown_kind_of_bayes_is_refused():
    with pytest.raises(InputError, match="use bayes or bayes:relative"):
        run(scenario(HOURLY_JOB), 1, policy="bayes:fast")


def test_a_policy_from_other_services_history_sizes_a_new_one_better_than_the_rule_on_its_first_day(tmp_path):
    def history(name, seed, size, steps):
        cpu, path = size * np.random.default_rng(seed).choice([1, 3], steps + 1), tmp_path / f"{name}.csv"
        path.write_text("cpu,memory,bandwidth\n" + "".join(f"{now},0.1,{before}\n" for before, now in pairwise(cpu)))
        return path

    described, saved = scenario(HOURLY_JOB, shortfall_cost=5), tmp_path / "policy.safetensors"
    old = described.world(0, [history("a", 1, 0.1, 1500), history("b", 2, 0.02, 1500)])
    run_in_process(old, Backends(), 1500, save_policy=saved)
    new = [history("c", 3, 0.05, 288)]
    started = run_in_process(described.world(0, new), Backends(), 288, start_from=saved)["total"]
    rule = run(described, 288, new, policy="rule")["total"]
    assert gap(started["resources"]["bandwidth"]) < 0.6 * gap(rule["resources"]["bandwidth"])
