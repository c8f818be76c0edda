import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import DQN, SAC

from slotwise.controller.errors import InputError
from slotwise.simulator.scenario import load_scenario


def make(name, **options):
    return gymnasium.make(f"slotwise.simulator.gym:{name}-v0", **options)


def play(env, act, seed=3):
    inputs, info = env.reset(seed=seed)
    rewards = []
    while not info:
        inputs, reward, ended, cut, info = env.step(act(inputs))
        assert inputs in env.observation_space and not ended and cut == bool(info)
        rewards.append(reward)
    return rewards, info["figures"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Slicing", {}),
        ("Slicing", {"scenario": "slicing-stale", "actions": "shares"}),
        ("Edge", {"actions": "absolute"}),
        ("Edge", {"scenario": "edge-rightsizing"}),
    ],
)
def test_every_environment_passes_gymnasiums_checker_and_keeps_to_its_spaces(name, options):
    env = make(name, episode_slots=200, **options)
    check_env(env.unwrapped)
    assert len(play(env, lambda _: env.action_space.sample())[0]) == 200


def test_the_default_is_the_papers_setting_with_three_moves_and_thirteen_inputs():
    env = make("Slicing")
    assert (env.action_space, env.observation_space.shape) == (gymnasium.spaces.Discrete(3), (13,))
    first = round(15 * env.reset(seed=0)[0][5])
    assert [round(15 * env.step(action)[0][5]) - first for action in (0, 0, 1, 2)] == [1, 2, 2, 1]


def test_the_reward_is_the_qos_of_the_packets_served_and_a_lost_packet_earns_nothing():
    rewards, figures = play(make("Slicing", episode_slots=600), lambda _: 0)
    assert figures["lost"] > 1000
    assert sum(rewards) == figures["served"]


def test_a_seed_gives_the_traffic_of_the_simulator_with_that_seed():
    world = load_scenario("slicing-paper").world(3)
    world.step(0, [8, 7], 0)
    start = world.counts()
    for slot in range(300):
        world.step(slot + 1, [8, 7], 0)
    assert play(make("Slicing", episode_slots=300), lambda _: 1)[1] == world.figures(start, world.counts(), 300)


def test_an_action_applies_after_the_control_delay():
    env = make("Slicing", scenario="slicing-stale", actions="shares").unwrapped
    env.reset(seed=0)
    firsts = []
    for _ in range(6):
        env.step(np.array([1, -1, -1], np.float32))
        firsts.append(env.observation.slices[0].applied)
    assert firsts == [7, 7, 7, 7, 22, 22]


def test_on_the_edge_meeting_the_demand_earns_the_whole_award_and_anything_else_less():
    env = make("Edge", episode_slots=100)
    exact, more, less = (play(env, lambda _, a=a: np.full(env.action_space.shape, a)) for a in (0, 0.3, -0.3))
    assert np.mean(exact[0]) > max(np.mean(more[0]), np.mean(less[0]))
    assert more[1]["waste"] > 0.2 and less[1]["shortfall"] > 0.2


@pytest.mark.parametrize(("name", "algorithm"), [("Slicing", DQN), ("Edge", SAC)])
def test_stable_baselines_trains_on_it(name, algorithm):
    torch.set_num_threads(1)
    env = make(name, episode_slots=100)
    model = algorithm("MlpPolicy", env, buffer_size=1000, train_freq=4, policy_kwargs={"net_arch": [16]}, seed=0)
    before = model.policy.parameters_to_vector()
    after = model.learn(400).policy.parameters_to_vector()
    assert np.isfinite(after).all() and (after != before).any()
    assert len(model.ep_info_buffer) == 4


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("Slicing", {"scenario": "slicing-stale", "actions": "move"}, "with two slices"),
        ("Slicing", {"scenario": "edge-paper"}, "slicing problem"),
        ("Edge", {"actions": "move"}, "'relative' or 'absolute'"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_the_reason(name, options, reason):
    with pytest.raises(InputError, match=reason):
        make(name, **options)


@pytest.mark.parametrize(("scenario", "actions"), [("slicing-paper", "move"), ("slicing-stale", "shares")])
def test_the_default_actions_are_the_first_that_fit_the_cell(scenario, actions):
    assert make("Slicing", scenario=scenario).unwrapped.actions == actions
