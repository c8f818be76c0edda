"""A learning policy made of an encoding, which knows the problem, and an algorithm, which knows only arrays."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from mypy_extensions import mypyc_attr

from slotwise.controller.core.encoding import Space
from slotwise.controller.core.extras import EXACT, Extras
from slotwise.controller.core.messages import Arrays, Inputs, Proposal, Step
from slotwise.controller.core.plugins import Context
from slotwise.controller.core.samples import Layout


class Actor(Protocol):
    """The half of an algorithm that runs on the slot path: no torch, no I/O."""

    def act(self, features: Any, explore: Any, /) -> Any:
        """From an array or lists [row, feature] to an array with each row's action; None while it has no weights.

        `explore` is True or False, or an array [row] of those.
        """

    def load(self, weights: Arrays, /) -> None:
        """Act on these weights from now on. Raise ValueError or KeyError if they don't fit."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Agent:
    """A subclass sets `actor`, whose rows have `inputs` features, and adds the method `trainer`."""

    def __init__(self, context: Context[Any], encoding: Any, on_policy: bool = False) -> None:
        spec = context.problem.spec
        self.actor: Any = None
        self.encoding = encoding
        self.seed = context.seed
        self.space: Space = encoding.space
        space = self.space
        self.horizon_slots = space.horizon_slots
        self.extras = extras = Extras(spec, space.per_unit, context.backends.reward != "formula")
        self.inputs: int = space.features + space.parts * (extras.declared_inputs + extras.context_inputs)
        self.outcome_columns: tuple[str, ...] = (*context.problem.outcome_columns, *extras.columns)
        self.layout = Layout(
            self.inputs,
            1 if space.discrete else space.actions,
            space.outcomes if space.per_unit else len(spec.unit_names),
            len(context.problem.outcome_columns),
            self.inputs + space.hindsight + on_policy,
            len(extras.columns),
        )
        # Without the inputs that depend on the reward, so that another reward goes on from the same weights.
        plain = self.inputs - space.parts * extras.context_inputs
        layout = self.layout
        self.shape: tuple[int, ...] = (plain, layout.action, layout.units, layout.outcome, plain + space.hindsight)
        self._extended = bool(extras.columns)
        self.on_policy = on_policy

    def act(self, observation: Any, blocks: int, explore: bool) -> Proposal[Any]:
        inputs = self.prepare(observation, blocks)
        actions = act_together(self.actor, [inputs], [explore])[0]
        proposal: Proposal[Any] = self.encoding.allocate(observation, inputs, actions, blocks)
        return proposal

    def prepare(self, observation: Any, blocks: int) -> Inputs:
        inputs: Inputs = self.encoding.features(observation, blocks)
        if self._extended and len(inputs.rows):
            units: Any = (inputs.units or range(len(inputs.rows))) if self.space.per_unit else [None]
            inputs.extended = [self._extend(list(row), observation, unit) for row, unit in zip(inputs.rows, units)]
        return inputs

    def sample(self, steps: Sequence[Step[Any, Any]]) -> list[list[float]]:
        step, rows = steps[0], []
        for unit, features, action, outcomes, next_features, hindsight, whose in self.encoding.transitions(steps):
            row = self._extend(features, step.before, unit) + action
            for index, outcome in enumerate(outcomes):
                row += outcome
                if self._extended:
                    of = whose[index] if whose else index if unit is None else unit
                    row += self.extras.outcome(step.after.features, of, step.decision.apply_slot)
            row += self._extend(next_features, step.after, unit)
            row += hindsight
            if self.on_policy:
                row.append(step.decision.policy_version % EXACT)
            rows.append(row)
        return rows

    def load(self, weights: Arrays) -> None:
        self.actor.load(weights)

    def _extend(self, row: list[Any], observation: Any, unit: int | None) -> list[Any]:
        """Each part of a row ends with the extra inputs."""
        if not self._extended:
            return row
        more, size = self.extras.inputs(observation.features, unit), len(row) // self.space.parts
        return [value for start in range(0, len(row), size) for value in (*row[start : start + size], *more)]


def act_together(actor: Any, inputs: list[Inputs], explore: list[bool]) -> list[Any]:
    """One pass for the rows of cells that share weights. Returns each cell's actions, as lists, or None."""
    rows: Any = inputs[0].extended
    mask: Any = explore[0]
    if len(inputs) > 1:
        rows = [row for each in inputs for row in each.extended]
    if any(explore):
        masks: list[bool] = []
        for each, may in zip(inputs, explore):
            masks += each.may_explore if may and each.may_explore is not None else [may] * len(each.rows)
        mask = True if all(masks) else np.array(masks) if any(masks) else False
    actions = actor.act(rows, mask) if len(rows) else None
    if actions is None:
        return [None] * len(inputs)
    listed, start, parts = actions.tolist(), 0, []
    for each in inputs:
        parts.append(listed[start : start + len(each.rows)])
        start += len(each.rows)
    return parts
