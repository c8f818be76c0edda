"""An encoding as Gymnasium and a served ONNX model both see it: one vector in, one action for the whole cell out."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from slotwise.controller.core.agent import Agent
from slotwise.controller.core.messages import Floats, Proposal
from slotwise.controller.core.plugins import Context, problem_type
from slotwise.controller.core.spec import MAX_AMOUNT
from slotwise.controller.errors import InputError
from slotwise.controller.settings.backends import Backends

MOST_DECLARED = math.asinh(MAX_AMOUNT)


class Flat:
    def __init__(self, context: Context[Any], name: str) -> None:
        """The vector is the units' rows in turn, each ending with the cell's declared features."""
        self._agent = agent = Agent(replace(context, backends=Backends()), context.encoding(name))
        self.name, self.space = name, agent.space
        self.rows = len(context.problem.spec.unit_names) if self.space.per_unit else 1
        self.inputs = self.rows * agent.inputs
        self.actions = self.rows * (1 if self.space.discrete else self.space.actions)
        # The encoding's bounds don't hold for declared features, which end each part of a row.
        space = self.space
        own = np.arange(self.inputs) % (agent.inputs // space.parts) < space.features // space.parts
        self.low = np.where(own, space.low, -MOST_DECLARED).astype(np.float32)
        self.high = np.where(own, space.high, MOST_DECLARED).astype(np.float32)

    def features(self, observation: Any, blocks: int) -> Floats:
        """A unit that has no choice to make has a row of zeros."""
        self._seen = observation, (inputs := self._agent.prepare(observation, blocks)), blocks
        rows = np.zeros((self.rows, self._agent.inputs), np.float32)
        if len(inputs.rows):
            rows[inputs.units or slice(None)] = inputs.extended
        return rows.ravel().clip(self.low, self.high)

    def allocate(self, action: Any) -> Proposal[Any]:
        """For the latest features."""
        (observation, inputs, blocks), space = self._seen, self.space
        actions = np.asarray(action, float).reshape(self.rows, -1)
        if not space.discrete:
            actions = actions.clip(-1, 1)
        elif np.isin(actions, range(space.actions)).all():
            actions = actions[:, 0].astype(int)
        else:
            raise InputError(f"an action must be a whole number from 0 to {space.actions - 1}; got {action}")
        chosen = actions if inputs.units is None else actions[inputs.units]
        proposal: Proposal[Any] = self._agent.encoding.allocate(observation, inputs, chosen.tolist(), blocks)
        return proposal


def first_fitting(context: Context[Any]) -> Flat:
    """Of the problem's features and actions, the first that can work with the cell."""
    names = list(problem_type(context.problem.spec.problem).encodings) or [""]
    for name in names[:-1]:
        with suppress(InputError):
            return Flat(context, name)
    return Flat(context, names[-1])
