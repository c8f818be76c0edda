"""Wall time until the last 10 s of `slicing-paper` lose under 0.1%, learning out of band: the median of five seeds.

The default policy is left out, since it starts as the rule. Stable-Baselines3's DQN trains on Slotwise's
Gymnasium environment, with the settings and the reward scaling that `dqn-paper` was tuned to, at
the better of two update ratios.
"""

import json
import statistics
import time
from collections import deque
from typing import Any

import gymnasium
import stable_baselines3

from benchmarks import peers
from slotwise.backends.policies.papers import PAPER_DQN
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.scenario import load_scenario

SECOND_SLOTS = 1000
MOST_SLOTS = 200_000


class Goal:
    """Reads a world's queues once a simulated second."""

    def __init__(self) -> None:
        self._readings = deque([(0.0, 0.0)], maxlen=11)

    def reached(self, world: Any) -> bool:
        queues = world.link.queues
        self._readings.append((sum(queue.lost for queue in queues), sum(queue.offered for queue in queues)))
        (lost_then, offered_then), (lost, offered) = self._readings[0], self._readings[-1]
        return len(self._readings) == 11 and lost - lost_then < 0.001 * (offered - offered_then)


def ours(policy: str, seed: int) -> float:
    world, goal = load_scenario("slicing-paper").world(seed), Goal()
    driver, allocation = Lockstep(world.spec, Backends(policy=policy, plane="out-of-band", seed=seed)), world.fallback()
    began = time.perf_counter()
    for slot in range(1, MOST_SLOTS):
        allocation = driver.decide(world.step(slot, allocation, 0)).allocation
        if slot % SECOND_SLOTS == 0 and goal.reached(world):
            return time.perf_counter() - began
    return float("inf")


def theirs(every: int, seed: int) -> float:
    env, goal = gymnasium.make("slotwise.simulator.gym:Slicing-v0", episode_slots=MOST_SLOTS + 1).unwrapped, Goal()
    model = peers.dqn(
        stable_baselines3,
        batch=8 * every,
        every=every,
        env=gymnasium.wrappers.TransformReward(env, lambda qos: (qos - env.world.spec.blocks) * PAPER_DQN.reward_scale),
        seed=seed,
        gamma=PAPER_DQN.gamma,
        learning_rate=PAPER_DQN.first_learning_rate,
        target_update_interval=800,
        exploration_fraction=8000 / MOST_SLOTS,
        exploration_final_eps=PAPER_DQN.last_epsilon,
    )
    began = time.perf_counter()
    model.learn(MOST_SLOTS, lambda *_: bool(model.num_timesteps % SECOND_SLOTS) or not goal.reached(env.world))
    return time.perf_counter() - began


def main() -> None:
    def median(run: Any, choice: Any) -> float:
        return round(statistics.median(run(choice, seed) for seed in range(5)), 3)

    result = {"dqn-paper_seconds": median(ours, "dqn-paper")}
    print(json.dumps(result | {"sb3_seconds": min(median(theirs, every) for every in (8, 32))}))


if __name__ == "__main__":
    main()
