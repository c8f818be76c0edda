"""A slicing policy that gives blocks in proportion to each slice's weight, backlog and expected arrivals."""

from slotwise.controller import Context, Proposal, SlicingObservation, apportion


class Proportional:
    def __init__(self, context: Context) -> None:
        self._weights = [part.weight for part in context.problem.spec.slices]

    def act(self, observation: SlicingObservation, blocks: int, explore: bool) -> Proposal[list[int]]:
        """The cell sees to the floors and the minimum shares."""
        wanted = [part.waiting + part.forecast + 1e-3 for part in observation.slices]
        return Proposal(apportion(blocks, [weight * amount for weight, amount in zip(self._weights, wanted)]))
