"""The plane `spare`: learning gets the blocks that the users are not expected to need."""

import random
from collections.abc import Callable, Mapping
from typing import Any

from slotwise.controller.core.messages import A, Proposal
from slotwise.controller.core.plugins import Context
from slotwise.controller.core.problem import AnyProblem

# Learning gets at least this share of the blocks, spare or not, so that it can't starve.
FLOOR_SHARE = 0.0005


class Spare:
    in_band = True
    queue_samples = 256

    def __init__(self, context: Context[AnyProblem]) -> None:
        self._problem = context.problem
        self._random = random.Random(context.seed).random
        self._owed_blocks = 0.0
        self._usefulness = 1.0

    def share(self, observation: Any, wanted_blocks: int, propose: Callable[[int], Proposal[A]]) -> tuple[A, int]:
        problem = self._problem
        proposal = propose(problem.blocks)
        if not wanted_blocks:
            return proposal.allocation, 0
        self._owed_blocks += FLOOR_SHARE * problem.blocks
        forced = min(int(self._owed_blocks), wanted_blocks) if self._owed_blocks >= 1 else 0
        allocation, learning_blocks = problem.cede(observation, proposal, wanted_blocks, forced)
        self._owed_blocks = min(max(self._owed_blocks - learning_blocks, -50.0), problem.blocks)
        return allocation, learning_blocks

    def admit(self, usefulness: float, queue_fill: float) -> float:
        self._usefulness += (usefulness - self._usefulness) / 1024
        even = min(2 * (1 - queue_fill), 1.0) ** 2
        chance = 1.0 if even == 1 else min(even * usefulness / self._usefulness, 1.0)
        return even / chance if self._random() < chance else 0.0

    def progress(self) -> dict[str, float]:
        return {}

    def resume(self, progress: Mapping[str, float]) -> None:
        pass
