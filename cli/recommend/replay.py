"""Sizes every service by each method, and scores the methods on the steps that they had not seen."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from slotwise.backends.sizing import rules
from slotwise.backends.sizing.batch import BATCH_SERVICES, Batch
from slotwise.backends.sizing.features import DEFAULT_OUTPUT
from slotwise.backends.sizing.history import SHARE, UNITS, Resource, Service
from slotwise.backends.sizing.learning import learn
from slotwise.controller.problems.edge.spec import Amounts

# By unit: the least size that any method gives, and what a recommendation is rounded up to.
FLOORS = {"cores": 0.01, "bytes": 16 * 2**20, SHARE: 0.001}
GRAINS = {"cores": 0.001, "bytes": 2**20, SHARE: 0.001}


@dataclass(frozen=True)
class Score:
    """Of one replica. The amounts are means over the replayed steps."""

    steps: int
    short_steps: int
    size: float
    use: float
    shortfall: float
    waste: float

    @classmethod
    def of(cls, sizes: Amounts | float, use: Amounts) -> "Score":
        measured = np.isfinite(use)
        use, spare = use[measured], (sizes - use)[measured]
        # Use is kept in single precision.
        short = spare < -1e-6 * use
        means = use + spare, use, -spare * short, spare.clip(min=0)
        return cls(len(use), int(short.sum()), *(float(each.mean()) for each in means))


@dataclass
class Sizing:
    """One resource of one service. By method: the size from now on, and how that method did in the replay."""

    sizes: dict[str, float] = field(default_factory=dict)
    scores: dict[str, Score] = field(default_factory=dict)


# By service and resource. A service whose history is too short has none.
Sizings = Mapping[str, Mapping[str, Sizing]]


def replay(services: Sequence[Service], advance: Callable[[float], None] = lambda _: None) -> Sizings:
    """`advance` takes the share that is done."""
    sizings: dict[str, dict[str, Sizing]] = defaultdict(dict)
    ready = sorted(
        (each for each in services if not each.too_short()), key=lambda each: (each.step_seconds, each.steps)
    )
    for _, alike in groupby(ready, lambda each: each.step_seconds):
        group = list(alike)
        models = learn(group, holds_out=True)
        for start in range(0, len(group), BATCH_SERVICES):
            part = group[start : start + BATCH_SERVICES]
            batch = Batch(part)
            first = int(batch.seen.min())
            for name in [name for name in UNITS if any(name in each.resources for each in part)]:
                continuous = {"vpa": rules.vpa(batch, name, first), "rule": rules.rule(batch, name, first)}
                if name in models:
                    continuous["model"] = models[name].sizes(batch, first)[DEFAULT_OUTPUT]
                for row, service in enumerate(part):
                    if resource := service.resources.get(name):
                        unseen = slice(service.seen_steps - first, service.steps + 1 - first)
                        own = {method: sizes[row, unseen] for method, sizes in continuous.items()}
                        sizings[service.name][name] = _sizing(name, resource, own, batch.day_steps)
            advance(len(sizings) / len(ready))
    return dict(sizings)


def _sizing(name: str, resource: Resource, continuous: Mapping[str, Amounts], day_steps: int) -> Sizing:
    """Each of `continuous` has a size for every unseen step, and one for the step to come."""
    use, floor, grain = resource.use.astype(np.float64), FLOORS[resource.unit], GRAINS[resource.unit]
    seen, unseen = np.split(use, [1 - len(continuous["vpa"])])
    # Each method's sizes in the replay, and from now on.
    methods: dict[str, tuple[Amounts | float, float]] = {
        "fixed": (rules.fixed(name, seen, day_steps), max(rules.fixed(name, use, day_steps), resource.least)),
        "vpa_fixed": (continuous["vpa"][0], continuous["vpa"][-1]),
        **{method: (sizes[:-1], sizes[-1]) for method, sizes in continuous.items()},
    }
    sizing = Sizing()
    if resource.request:
        sizing.sizes["request"], sizing.scores["request"] = resource.request, Score.of(resource.request, unseen)
    for method, (replayed, coming) in methods.items():
        sizing.sizes[method] = round(math.ceil(max(coming, floor) / grain - 1e-3) * grain, 3)
        sizing.scores[method] = Score.of(np.maximum(replayed, floor), unseen)
    return sizing
