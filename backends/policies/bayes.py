"""The policy `bayes`: Bayesian optimisation of the reward as a black box, the second paper's baseline.

As in the paper, it searches for the best shares of the node. `bayes:relative` searches for the best multiples of the
expected demand instead. The Gaussian process is fitted in the learner; the slot path only plays its suggestions.
"""

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np

from slotwise.controller.core.messages import Arrays, Proposal, Step
from slotwise.controller.core.plugins import Context, Trainer
from slotwise.controller.core.samples import Layout
from slotwise.controller.errors import InputError, needs_extra
from slotwise.controller.problems.edge.node import TINY, Shares
from slotwise.controller.problems.edge.outcome import COLUMNS
from slotwise.controller.problems.edge.problem import Edge, EdgeObservation
from slotwise.controller.problems.edge.spec import EdgeAllocation

# Points of the unit cube. The first is the best known, and the others are worth a try.
SUGGESTIONS = 16
GREATEST_MULTIPLE = 3.0


class Bayes:
    layout = Layout(observation=0, action=3, units=1, outcome=len(COLUMNS), follow_up=0)
    horizon_slots = 0
    baseline = True

    def __init__(self, context: Context[Edge]) -> None:
        if context.argument not in ("", "relative"):
            raise InputError(f"there is no policy bayes:{context.argument}; use bayes or bayes:relative")
        with needs_extra("bayes", "policy bayes"):
            # Only to refuse at start-up: importing it takes a second, and is left to the learner.
            if not find_spec("sklearn"):
                raise ModuleNotFoundError(name="scikit-learn")
        self._problem, self._seed = context.problem, context.seed
        self._relative = bool(context.argument)
        self._rng = np.random.default_rng(context.seed)
        self._points: Shares | None = None

    def act(self, observation: EdgeObservation, blocks: int, explore: bool) -> Proposal[EdgeAllocation]:
        node, level = self._problem.node, observation.outlook.level
        if self._points is None:
            points = self._rng.random(level.shape)
        else:
            points = self._points[self._rng.integers(SUGGESTIONS if explore else 1, size=len(level))]
        scale = GREATEST_MULTIPLE * np.maximum(level, node.least) if self._relative else 1.0
        return Proposal(node.within(points * scale, blocks), scale)

    def sample(self, steps: Sequence[Step[EdgeObservation, EdgeAllocation]]) -> list[list[float]]:
        step = steps[0]
        points = np.minimum(step.after.granted / (step.memo + TINY), 1)
        rows: list[list[float]] = np.concatenate([points, self._problem.outcomes(step.after)], 1).tolist()
        return rows

    def load(self, weights: Arrays) -> None:
        self._points = weights["points"].astype(float).reshape(SUGGESTIONS, 3)

    def trainer(self) -> Trainer:
        from slotwise.backends.policies.bayes_trainer import GaussianSearch

        return GaussianSearch(SUGGESTIONS, len(self._problem.units), self._seed)
