"""How DQN and SAC act on the slot path, from a snapshot of their weights."""

import random
from collections.abc import Sequence
from typing import Any, Final

import numpy as np
from mypy_extensions import mypyc_attr

from slotwise.backends.algorithms.network import Network
from slotwise.controller.core.messages import Arrays

# The actor gives a mean and a second output for each action. That output's tanh spans this range of log std.
LOG_STD_MIDDLE: Final = -3.0
LOG_STD_RANGE: Final = 4.0


@mypyc_attr(allow_interpreted_subclasses=True)
class EpsilonGreedy:
    def __init__(self, sizes: Sequence[int], rule_updates: int, seed: int) -> None:
        self.q: Network | None = None
        self.epsilon = 1.0
        self._sizes = sizes
        self._rule_updates = rule_updates
        self._random = random.Random(seed)

    def act(self, features: Any, explore: Any) -> Any:
        if self.q is None and (self._rule_updates or explore is False):
            return None
        actions: Any = np.zeros(len(features), int) if self.q is None else self.q(features).argmax(1)
        if explore is not False and self.epsilon:
            for row in range(len(features)):
                if (explore is True or explore[row]) and self._random.random() < self.epsilon:
                    actions[row] = self._random.randrange(self._sizes[-1])
        return actions

    def load(self, weights: Arrays) -> None:
        q, self.epsilon = Network(weights["q"], self._sizes), float(weights["epsilon"][0])
        self.q = q if _trained(weights, self._rule_updates) else None


@mypyc_attr(allow_interpreted_subclasses=True)
class SquashedGaussian:
    """The network takes one part of a row at a time, and gives that part's actions."""

    def __init__(self, sizes: Sequence[int], parts: int, rule_updates: int, seed: int) -> None:
        self.network: Network | None = None
        self._sizes = sizes
        self._actions = parts * sizes[-1] // 2
        self._rule_updates = rule_updates
        self._rng = np.random.default_rng(seed)

    def act(self, features: Any, explore: Any) -> Any:
        if self.network is None:
            return None if self._rule_updates else self._rng.uniform(-1, 1, (len(features), self._actions))
        outputs = self.network(np.asarray(features, np.float32).reshape(-1, self._sizes[0]))
        mean = outputs[:, ::2].reshape(-1, self._actions).astype(float)
        if explore is not False:
            std = np.exp(LOG_STD_MIDDLE + LOG_STD_RANGE * np.tanh(outputs[:, 1::2])).reshape(mean.shape)
            mean += std * self._rng.standard_normal(mean.shape) * (True if explore is True else explore[:, None])
        return np.tanh(mean)

    def load(self, weights: Arrays) -> None:
        network = Network(weights["actor"], self._sizes)
        self.network = network if _trained(weights, self._rule_updates) else None


def _trained(weights: Arrays, rule_updates: int) -> bool:
    return "updates" not in weights or bool(weights["updates"][0] >= rule_updates)
