"""Slicing baselines that ignore the traffic: `fixed` and `random`."""

import random
import re
from itertools import pairwise

from slotwise.controller.core.messages import Proposal
from slotwise.controller.core.plugins import Context
from slotwise.controller.errors import InputError
from slotwise.controller.problems.slicing.observation import SlicingObservation
from slotwise.controller.problems.slicing.problem import Blocks, Slicing
from slotwise.controller.problems.slicing.rule import apportion


class FixedSplit:
    """Equal shares, or those that follow the name, as in `fixed:6/9`."""

    baseline = True

    def __init__(self, context: Context[Slicing]) -> None:
        count, argument = len(context.problem.units), context.argument
        shares = argument.split("/") if argument else ["1"] * count
        whole = all(re.fullmatch(r"[0-9]{1,9}", share) for share in shares)
        if not whole or len(shares) != count or not any(map(int, shares)):
            example = "/".join(["1"] * count)
            raise InputError(f"policy fixed:{argument} needs {count} whole shares, not all 0, as in fixed:{example}")
        self._shares = [int(share) for share in shares]

    def act(self, observation: SlicingObservation, blocks: int, explore: bool) -> Proposal[Blocks]:
        return Proposal(apportion(blocks, self._shares))


class RandomSplit:
    """Every way to divide the blocks is equally likely."""

    baseline = True

    def __init__(self, context: Context[Slicing]) -> None:
        self._cuts = len(context.problem.units) - 1
        self._random = random.Random(context.seed)

    def act(self, observation: SlicingObservation, blocks: int, explore: bool) -> Proposal[Blocks]:
        places = blocks + self._cuts
        cuts = sorted(self._random.sample(range(places), self._cuts))
        return Proposal([end - start - 1 for start, end in pairwise([-1, *cuts, places])])
