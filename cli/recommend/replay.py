"""Sizes every service by each method, and scores the methods on the steps that they had not seen."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from slotwise.cli.recommend import rules
from slotwise.cli.recommend.batch import Batch
from slotwise.cli.recommend.history import SHARE, UNITS, Resource, Service
from slotwise.controller.problems.edge.spec import Amounts

BATCH_SERVICES = 128
# With less to learn from, the model is worse than the rule. Steps count after each service's first day.
FEWEST_SERVICES, FEWEST_STEPS, LONGEST_STEP_SECONDS = 10, 25_000, 3600
# By unit: the least size that any method gives, and what a recommendation is rounded up to.
FLOORS = {"cores": 0.01, "bytes": 16 * 2**20, SHARE: 0.001}
GRAINS = {"cores": 0.001, "bytes": 2**20, SHARE: 0.001}

# Takes a batch and the first step to size.
Sizer = Callable[[Batch, int], Amounts]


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
        models = dict(_models(group))
        for start in range(0, len(group), BATCH_SERVICES):
            part = group[start : start + BATCH_SERVICES]
            batch = Batch(part)
            first = int(batch.seen.min())
            for name in [name for name in UNITS if any(name in each.resources for each in part)]:
                continuous = {"vpa": rules.vpa(batch, name, first), "rule": rules.rule(batch, name, first)}
                if name in models:
                    continuous["model"] = models[name](batch, first)
                for row, service in enumerate(part):
                    if resource := service.resources.get(name):
                        unseen = slice(service.seen_steps - first, service.steps + 1 - first)
                        own = {method: sizes[row, unseen] for method, sizes in continuous.items()}
                        sizings[service.name][name] = _sizing(name, resource, own, batch.day_steps)
            advance(len(sizings) / len(ready))
    return dict(sizings)


def _models(group: Sequence[Service]) -> Iterator[tuple[str, Sizer]]:
    for name in UNITS if (group[0].step_seconds or 0) <= LONGEST_STEP_SECONDS else ():
        having = [each for each in group if name in each.resources]
        if len(having) >= FEWEST_SERVICES:
            batch = Batch(having[:: math.ceil(len(having) / BATCH_SERVICES)])
            steps = np.arange(batch.ends.max())
            learnable = np.isfinite(batch.use[name]) & (steps >= batch.day_steps) & (steps < batch.seen[:, None])
            if learnable.sum() >= FEWEST_STEPS:
                yield name, _learned(batch, name)


def _learned(batch: Batch, resource: str) -> Sizer:
    # Torch takes seconds to load, and a few services need none.
    from slotwise.cli.recommend.model import DEFAULT_OUTPUT, Model

    model = Model(batch, resource)
    return lambda other, first: model.sizes(other, first)[DEFAULT_OUTPUT]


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
