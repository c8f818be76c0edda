"""The policy `rule`: the problem's own plain rule, for any problem."""

from typing import Any

from slotwise.controller.core.messages import Proposal
from slotwise.controller.core.plugins import Context
from slotwise.controller.core.problem import AnyProblem


class Rule:
    baseline = True

    def __init__(self, context: Context[AnyProblem]) -> None:
        self._problem = context.problem

    def act(self, observation: Any, blocks: int, explore: bool) -> Proposal[Any]:
        return self._problem.rule(observation, blocks)
