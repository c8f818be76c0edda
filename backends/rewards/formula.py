"""The reward `formula`: the problem's own equation."""

from collections.abc import Mapping

from slotwise.controller.core.messages import Arrays, Floats
from slotwise.controller.core.plugins import Context
from slotwise.controller.core.problem import AnyProblem
from slotwise.controller.core.samples import Layout


class Formula:
    fault = ""
    ready = True

    def __init__(self, context: Context[AnyProblem]) -> None:
        self.score = context.problem.formula

    def label(self, rows: Floats, layout: Layout) -> tuple[Floats, Floats]:
        return rows, self.score(layout.outcomes(rows)).sum(axis=-1)

    def figures(self) -> Mapping[str, float]:
        return {}

    def state(self) -> Arrays:
        return {}

    def restore(self, state: Arrays) -> None:
        pass

    def close(self) -> None:
        pass
