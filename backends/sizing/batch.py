"""Several services' histories side by side, so that they can be sized together."""

from collections.abc import Sequence

import numpy as np

from slotwise.backends.sizing.history import SHARE, UNITS, Service
from slotwise.controller.problems.edge.spec import DAY_SECONDS

# By unit, a use that is as good as none.
SMALLEST = {"cores": 1e-3, "bytes": 1e6, SHARE: 1e-4}
BATCH_SERVICES = 128


class Batch:
    """Arrays are [service, step], by resource. Each history starts at step 0, and is NaN after its end."""

    def __init__(self, services: Sequence[Service], holds_out: bool = True) -> None:
        """The services have the same length of step. With `holds_out`, a model does not see their last days."""
        self.step_seconds = services[0].step_seconds or DAY_SECONDS
        self.day_steps = max(DAY_SECONDS // self.step_seconds, 1)
        self.ends = np.array([each.steps for each in services])
        self.seen = np.array([each.seen_steps for each in services]) if holds_out else self.ends
        # A first day is unlike the later ones, so a model learns either it or them.
        self.settled = self.day_steps if self.ends.max() > self.day_steps else 1
        self.use = {name: np.full((len(services), self.ends.max()), np.nan) for name in UNITS}
        self.smallest = {name: np.ones(len(services)) for name in UNITS}
        for row, service in enumerate(services):
            for name, resource in service.resources.items():
                self.use[name][row, : service.steps] = resource.use
                self.smallest[name][row] = SMALLEST[resource.unit]
        self.filled = {name: self._filled(use) for name, use in self.use.items()}

    def learnable(self, resource: str) -> np.typing.NDArray[np.bool_]:
        steps = np.arange(self.ends.max())
        return np.isfinite(self.use[resource]) & (steps >= self.settled) & (steps < self.seen[:, None])

    def _filled(self, use: np.typing.NDArray[np.float64]) -> np.typing.NDArray[np.float64]:
        """From the past alone: a short gap holds the last value, and a long one repeats the day before."""
        steps, day = np.arange(use.shape[1]), self.day_steps
        latest = np.maximum.accumulate(np.where(np.isnan(use), 0, steps), axis=1)
        filled = np.nan_to_num(np.take_along_axis(use, latest, axis=1))
        long_gap = steps - latest > 2
        for start in range(day, len(steps), day):
            today = filled[:, start : start + day]
            np.copyto(today, filled[:, start - day :][:, : today.shape[1]], where=long_gap[:, start : start + day])
        return filled
