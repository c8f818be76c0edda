"""Stable-Baselines3 and SBX, set up as Slotwise's trainers are, and an environment that costs them nothing."""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

# Their best here too: on two cores, more threads only slow such small networks.
torch.set_num_threads(1)


class Empty(gymnasium.Env):
    def __init__(self, inputs: int, actions: gymnasium.Space) -> None:
        self.observation_space, self.action_space = Box(0, 1, (inputs,)), actions
        self._inputs = np.full(inputs, 0.5, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._inputs, {}

    def step(self, action: Any) -> Any:
        return self._inputs, 1.0, False, False, {}


def dqn(library: Any, batch: int = 64, every: int = 8, env: Any = None, **more: Any) -> Any:
    """`library` is the module stable_baselines3 or sbx."""
    # SBX's Q-network takes one width for both layers, so it gets the smaller one.
    network = {"net_arch": [32] if library.__name__ == "sbx" else [64, 32]}
    settings = {"batch_size": batch, "train_freq": every, "learning_starts": 256, "buffer_size": 100_000}
    return library.DQN("MlpPolicy", env or Empty(13, Discrete(3)), policy_kwargs=network, **settings, **more)


def sac(library: Any) -> Any:
    settings = {"batch_size": 64, "learning_starts": 256, "buffer_size": 100_000}
    return library.SAC("MlpPolicy", Empty(8, Box(-1, 1, (3,))), policy_kwargs={"net_arch": [64, 64]}, **settings)
