"""DQN and SAC on arrays alone, in a task that needs bootstrapping."""

from dataclasses import replace

import numpy as np
import pytest

from slotwise.backends.algorithms.actors import EpsilonGreedy, SquashedGaussian
from slotwise.backends.algorithms.dqn import Dqn
from slotwise.backends.algorithms.sac import Sac
from slotwise.backends.algorithms.settings import DqnSettings, SacSettings
from slotwise.controller import Layout

STATES = np.eye(3, dtype=np.float32)


def delayed_reward(state, invests):
    """Investing costs 0.2 in each of two steps, and then pays 3. Not investing pays 0.2, and starts over."""
    reward = np.where(state == 2, 3.0, np.where(invests, -0.2, 0.2))
    return reward.astype(np.float32), np.where(invests & (state < 2), state + 1, 0)


def dqn(gamma, seed):
    sizes = (3, 32, 2)
    trainer = Dqn(sizes, replace(DqnSettings(), gamma=gamma, target_every_updates=25), seed)
    return trainer, EpsilonGreedy(sizes, 0, seed), lambda rng, shape: rng.integers(2, size=shape)


def sac(gamma, seed):
    settings = SacSettings(gamma=gamma, tau=0.05, actor_learning_rate=1e-3, critic_learning_rate=3e-3, first_alpha=0.05)
    trainer = Sac((3, 32, 2), (4, 32, 32, 1), 1, settings, seed)
    return trainer, SquashedGaussian((3, 32, 2), 1, 0, seed), lambda rng, shape: rng.uniform(-1, 1, shape)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("gamma", "invests"), [(0.9, True), (0.0, False)])
@pytest.mark.parametrize("algorithm", [dqn, sac])
def test_an_algorithm_finds_a_delayed_reward_only_with_a_discount(algorithm, gamma, invests, seed):
    (trainer, actor, draw_actions), rng = algorithm(gamma, seed), np.random.default_rng(seed)
    shape = (1000, 64)
    state, action = rng.integers(3, size=shape), draw_actions(rng, shape)
    reward, next_state = delayed_reward(state, action > 0)
    rows = np.dstack([STATES[state], action, STATES[next_state], np.ones(shape)]).astype(np.float32)
    trainer.update(Layout(3, 1, 1, 0, 3).batches(rows, reward, None))
    actor.load(trainer.weights())
    assert (actor.act(STATES[:2], False).ravel() > 0).tolist() == [invests, invests]


@pytest.mark.parametrize("algorithm", [dqn, sac])
def test_an_actor_explores_only_in_the_rows_where_it_may(algorithm):
    trainer, actor, _ = algorithm(0.9, 0)
    actor.load(trainer.weights())
    rows, may = STATES[[0] * 200], np.arange(200) < 100
    changed = (actor.act(rows, may) != actor.act(rows, False)).ravel()
    assert changed[:100].sum() > 30 and not changed[100:].any()
