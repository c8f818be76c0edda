"""When a fleet has enough history for the shared model, and what the model learns from."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from slotwise.backends.sizing.batch import BATCH_SERVICES, Batch
from slotwise.backends.sizing.history import UNITS, Service
from slotwise.controller.problems.edge.spec import DAY_SECONDS

if TYPE_CHECKING:
    from slotwise.backends.sizing.model import Model

# With less to learn from, the model is worse than the rule.
FEWEST_SERVICES, FEWEST_STEPS, LONGEST_STEP_SECONDS = 10, 25_000, 3600
# A new service is sized once it has this many steps.
FIRST_STEPS = 3


def learn(group: Sequence[Service], holds_out: bool, most: int = BATCH_SERVICES, seed: int = 0) -> dict[str, "Model"]:
    """A model for each resource that has enough history, from `most` of the services. They have one length of step."""
    models = {}
    for name in UNITS:
        having = [each for each in group if name in each.resources and (each.step_seconds or 0) <= LONGEST_STEP_SECONDS]
        if len(having) >= FEWEST_SERVICES:
            batch = Batch(having[:: math.ceil(len(having) / most)], holds_out)
            if batch.learnable(name).sum() >= FEWEST_STEPS:
                # Torch takes seconds to load, and a few services need none.
                from slotwise.backends.sizing.model import Model

                models[name] = Model(batch, name, seed)
    return models


def learn_first_day(group: Sequence[Service], seed: int = 0) -> dict[str, "Model"]:
    """For services that are new. How far a peak so far is from the day's shows in every day of the older ones."""
    return learn(list(as_new(group)), holds_out=False, most=4 * BATCH_SERVICES, seed=seed)


def as_new(group: Sequence[Service]) -> Iterator[Service]:
    """Each whole day of each service, as if it were that service's first."""
    for service in group:
        day = DAY_SECONDS // (service.step_seconds or DAY_SECONDS)
        for start in range(0, service.steps - day + 1, day):
            part = service.part(start, start + day)
            if all(np.isfinite(each.use[:FIRST_STEPS]).all() for each in part.resources.values()):
                yield part
