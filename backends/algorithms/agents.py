"""The two algorithms as policies: give one an encoding and settings."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mypy_extensions import mypyc_attr

from slotwise.backends.algorithms.actors import EpsilonGreedy, SquashedGaussian
from slotwise.backends.algorithms.network import parameter_count
from slotwise.backends.algorithms.settings import DqnSettings, SacSettings
from slotwise.controller.core.agent import Agent
from slotwise.controller.core.extras import CONTEXT_COLUMNS, NAME_INPUTS, TIME_INPUTS
from slotwise.controller.core.messages import Arrays
from slotwise.controller.core.plugins import Context, Trainer


@mypyc_attr(allow_interpreted_subclasses=True)
class DqnAgent(Agent):
    def __init__(self, context: Context[Any], encoding: Any, settings: DqnSettings) -> None:
        super().__init__(context, encoding)
        self.settings = settings
        self.sizes: tuple[int, ...] = (self.inputs, *settings.hidden, self.space.actions)
        self.actor = EpsilonGreedy(self.sizes, settings.rule_updates, context.seed)

    @property
    def is_rule(self) -> bool:
        return self.actor.q is None and self.settings.rule_updates > 0

    def trainer(self) -> Trainer:
        from slotwise.backends.algorithms.dqn import Dqn

        return Dqn(self.sizes, self.settings, self.seed)

    def migrate(self, arrays: Arrays) -> Arrays:
        return fit_context(self, arrays, dict.fromkeys(("q", "target"), (self.sizes, self.space.parts)))


@mypyc_attr(allow_interpreted_subclasses=True)
class SacAgent(Agent):
    def __init__(self, context: Context[Any], encoding: Any, settings: SacSettings) -> None:
        super().__init__(context, encoding)
        self.settings = settings
        parts, actions = self.space.parts, self.space.actions
        self.actor_sizes: tuple[int, ...] = (self.inputs // parts, *settings.actor_hidden, 2 * actions // parts)
        self.critic_sizes: tuple[int, ...] = (self.inputs + actions, *settings.hidden, 1)
        self.actor = SquashedGaussian(self.actor_sizes, parts, settings.rule_updates, context.seed)

    @property
    def is_rule(self) -> bool:
        return self.actor.network is None and self.settings.rule_updates > 0

    def trainer(self) -> Trainer:
        from slotwise.backends.algorithms.sac import Sac

        return Sac(self.actor_sizes, self.critic_sizes, self.space.actions, self.settings, self.seed)

    def migrate(self, arrays: Arrays) -> Arrays:
        actor, critic = (self.actor_sizes, 1), (self.critic_sizes, self.space.parts)
        return fit_context(self, arrays, {"actor": actor, "published": actor, "critics": critic, "targets": critic})


def fit_context(agent: Agent, arrays: Arrays, networks: Mapping[str, tuple[Sequence[int], int]]) -> Arrays:
    """Adds or removes the inputs for names and time, which a policy has under any reward but the formula.

    `networks` gives each array's layer sizes, and the parts of a row that it takes. New inputs start with no effect.
    """
    space, layout = agent.space, agent.layout
    more, plain = NAME_INPUTS * space.per_unit + TIME_INPUTS, agent.inputs // space.parts - agent.extras.context_inputs
    inputs = np.flatnonzero(np.tile(np.arange(plain + more) >= plain, space.parts))
    fitted = dict(arrays)
    for key, array in arrays.items():
        if (name := key.removeprefix("trainer/")) in networks:
            sizes, parts = networks[name]
            places = inputs[: more * parts, None] * sizes[1] + np.arange(sizes[1])
            fitted[key] = _resized(array, places.ravel(), parameter_count(sizes))
        elif key == "replay" and agent.extras.context_inputs:
            start, width = layout.observation + layout.action, layout.outcome + layout.context
            ends = start + width * np.arange(1, layout.units + 1)
            columns = (ends[:, None] + np.arange(-len(CONTEXT_COLUMNS), 0)).ravel()
            fitted[key] = _resized(array, np.concatenate([inputs, columns, inputs + ends[-1]]), layout.width + 1)
    return fitted


def _resized(array: Any, places: Any, size: int) -> Any:
    """With zeros put in at these places of the last axis, or those places taken out, if that gives the size."""
    if array.ndim and array.shape[-1] + len(places) == size:
        return np.insert(array, places - np.arange(len(places)), 0, axis=-1)
    return np.delete(array, places, axis=-1) if array.ndim and array.shape[-1] - len(places) == size else array
