"""The planes `static:K` and `out-of-band`, which ask the same of every slot."""

import random
import re
from collections.abc import Mapping
from typing import Any

from mypy_extensions import mypyc_attr

from slotwise.controller.core.messages import NO_BUDGET, Budget
from slotwise.controller.core.plugins import Context
from slotwise.controller.core.problem import AnyProblem
from slotwise.controller.errors import InputError


@mypyc_attr(allow_interpreted_subclasses=True)
class OutOfBand:
    """Samples travel free of charge, on a side channel. The other planes build on this one."""

    def __init__(self, context: Context[AnyProblem]) -> None:
        self.in_band = False
        # E in Table I of "The Cost of Learning".
        self.queue_samples = 1500
        self._budget = NO_BUDGET
        self._random = random.Random(context.seed).random

    def budget(self, observation: Any, wanted_blocks: int, granted_blocks: int) -> Budget:
        return self._budget

    def admit(self, queue_fill: float) -> float:
        """That paper's early rejection, so that one long run of similar samples can't fill the queue."""
        return float(self._random() >= queue_fill)

    def progress(self) -> dict[str, float]:
        return {}

    def resume(self, progress: Mapping[str, float]) -> None:
        pass


@mypyc_attr(allow_interpreted_subclasses=True)
class Static(OutOfBand):
    """K blocks of every slot go to learning, needed or not."""

    def __init__(self, context: Context[AnyProblem]) -> None:
        super().__init__(context)
        capacity = context.problem.capacity
        most = capacity.blocks - max(capacity.floor_blocks, 1)
        if not re.fullmatch(r"[0-9]{1,9}", context.argument) or not 1 <= int(context.argument) <= most:
            raise InputError(f"plane static:K needs K from 1 to {most} in this cell; got {context.argument!r}")
        self.in_band, self._budget = True, Budget(reserved=int(context.argument))
