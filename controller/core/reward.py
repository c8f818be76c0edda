"""A reward that is a function of one outcome, whose columns it reads by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from slotwise.controller.core.extras import name_key
from slotwise.controller.core.messages import Arrays, Floats
from slotwise.controller.core.plugins import Context
from slotwise.controller.core.samples import Layout


class RewardFunction:
    """Subclass it, and write `reward`. As it is, it is the problem's own formula."""

    fault = ""
    ready = True
    reads_context = True

    def __init__(self, context: Context[Any]) -> None:
        self.context = context

    def reward(self, outcome: Mapping[str, Any]) -> Any:
        """From arrays of one shape to the rewards, in that shape.

        The keys are the problem's outcome columns, the cell's declared features, `unit` (the name of the slice or
        service), `hour`, and `formula`, which is the problem's own reward.
        """
        return outcome["formula"]

    def score(self, outcomes: Floats, /) -> Floats:
        problem = self.context.problem
        named: dict[str, Any] = {name: outcomes[..., index] for index, name in enumerate(self.context.columns)}
        named["formula"] = problem.formula(outcomes[..., : len(problem.outcome_columns)])
        if "unit" in named:
            names = {name_key(name): name for spec in self.context.cells.values() for name in spec.unit_names}
            keys, places = np.unique(named["unit"], return_inverse=True)
            named["unit"] = np.array([names.get(int(key), "") for key in keys], str)[places]
        return np.asarray(self.reward(named), np.float32)

    def label(self, rows: Floats, layout: Layout) -> tuple[Floats, Floats]:
        return rows, self.score(layout.outcomes(rows, with_context=True)).sum(axis=-1)

    def figures(self) -> Mapping[str, float]:
        return {}

    def state(self) -> Arrays:
        return {}

    def restore(self, state: Arrays) -> None:
        pass

    def close(self) -> None:
        pass
