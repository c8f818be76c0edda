"""A slicing policy that gives blocks in proportion to each slice's weight, backlog and expected arrivals."""

from slotwise.controller.core.messages import Proposal
from slotwise.controller.core.plugins import Context
from slotwise.controller.problems.slicing.observation import SlicingObservation
from slotwise.controller.problems.slicing.problem import Slicing
from slotwise.controller.problems.slicing.rule import apportion


class Proportional:
    def __init__(self, context: Context[Slicing]) -> None:
        self._weights = [part.weight for part in context.problem.spec.slices]

    def act(self, observation: SlicingObservation, blocks: int, explore: bool) -> Proposal[list[int]]:
        """The cell's guard sees to the floors."""
        wanted = [part.waiting + part.forecast + 1e-3 for part in observation.slices]
        return Proposal(apportion(blocks, [weight * amount for weight, amount in zip(self._weights, wanted)]))
