"""The plane `dynamic`, from "The Cost of Learning": ever rarer learning slots, divided greedily."""

import math
from collections.abc import Mapping
from typing import Any, Final

from mypy_extensions import mypyc_attr

from slotwise.backends.planes.fixed import OutOfBand
from slotwise.controller.core.messages import NO_BUDGET, Budget
from slotwise.controller.core.plugins import Context
from slotwise.controller.core.problem import AnyProblem

# Table I.
FIRST_RHO: Final = 0.2
LAST_RHO: Final = 0.01
SIGMA: Final = 8e-4
H: Final = 1000


@mypyc_attr(allow_interpreted_subclasses=True)
class Dynamic(OutOfBand):
    def __init__(self, context: Context[AnyProblem]) -> None:
        super().__init__(context)
        self.in_band = True
        self._sample_blocks = math.ceil(context.problem.spec.sample_price_blocks or 1)
        self._slots = 0

    @property
    def rho(self) -> float:
        """Eq. 13."""
        return max(LAST_RHO, FIRST_RHO - self._slots // H * SIGMA)

    def budget(self, observation: Any, wanted_blocks: int, granted_blocks: int) -> Budget:
        learning_slot = wanted_blocks and self._random() < self.rho
        self._slots += 1
        if not learning_slot:
            return NO_BUDGET
        # One sample goes ahead of all claims, or one block where a sample has no set price. Otherwise a long queue
        # takes every learning slot, and the policy that let it fill never improves.
        return Budget(most=wanted_blocks, least=min(self._sample_blocks, wanted_blocks), learning_slot=True)

    def progress(self) -> dict[str, float]:
        return {"slots": self._slots, "rho": self.rho}

    def resume(self, progress: Mapping[str, float]) -> None:
        self._slots = int(progress.get("slots", 0))
