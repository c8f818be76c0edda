"""What is known of each service: its use on a regular clock, and how it is sized today."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slotwise.controller.problems.edge.spec import DAY_SECONDS

# With the unit of a real amount. Any other is a `SHARE` of the service's machine.
UNITS = {"cpu": "cores", "memory": "bytes"}
SHARE = "share"
STEP_SECONDS = 300
MAX_DAYS = 90
# A size is learned from one day at least, and replayed on another. Each part needs this many measured steps.
FEWEST_DAYS = 2
FEWEST_STEPS = 12
UNSEEN_SHARE = 0.25


@dataclass
class Resource:
    unit: str
    # One value a step, NaN where nothing was measured: CPU's mean in the step, and memory's peak.
    use: NDArray[np.float32]
    request: float | None = None
    limit: float | None = None
    # The mean and the peak of a file's own samples, which may be finer than the steps.
    sampled: tuple[float, float] | None = None
    # What the size must not fall below, whatever the use shows.
    least: float = 0.0
    # Why no patch may change it.
    held_by: str = ""


class Container(NamedTuple):
    namespace: str
    kind: str
    workload: str
    name: str


@dataclass
class Service:
    name: str
    # None if the history has no clock.
    step_seconds: int | None
    # All of one length. With several replicas, the use is that of the busiest.
    resources: dict[str, Resource]
    replicas: float = 1.0
    container: Container | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return len(next(iter(self.resources.values())).use)

    @property
    def days(self) -> float:
        return self.steps * (self.step_seconds or 0) / DAY_SECONDS

    @property
    def seen_steps(self) -> int:
        """How many steps a replayed size may learn from. The rest are unseen."""
        return self.steps - max(round(UNSEEN_SHARE * self.steps), DAY_SECONDS // (self.step_seconds or DAY_SECONDS), 1)

    @property
    def is_guaranteed(self) -> bool:
        """A lower request would end that QoS class, and a lower limit could throttle or kill."""
        pinned = [each.request is not None and each.request == each.limit for each in self.resources.values()]
        return self.container is not None and pinned == [True, True]

    def part(self, start: int, stop: int) -> "Service":
        cut = {name: replace(each, use=each.use[start:stop]) for name, each in self.resources.items()}
        return replace(self, resources=cut)

    def too_short(self) -> str | None:
        if not self.step_seconds:
            return "the file has no time column; give --step-seconds"
        if self.days < FEWEST_DAYS:
            return f"a size needs {FEWEST_DAYS} days"
        for name, resource in self.resources.items():
            seen, unseen = (int(np.isfinite(part).sum()) for part in np.split(resource.use, [self.seen_steps]))
            if min(seen, unseen) < FEWEST_STEPS:
                return f"{name} has {seen} samples to learn from and {unseen} to replay, and each needs {FEWEST_STEPS}"
        return None
