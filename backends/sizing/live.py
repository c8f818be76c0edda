"""Follows a namespace's history in Prometheus, and sizes each of its containers for the next step."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from slotwise.backends.sizing import rules
from slotwise.backends.sizing.batch import BATCH_SERVICES, Batch
from slotwise.backends.sizing.cluster import DAY_STEPS, Namespace, Uses, service_of
from slotwise.backends.sizing.features import COST_FACTORS, DEFAULT_OUTPUT
from slotwise.backends.sizing.history import STEP_SECONDS, UNITS, Container, Resource, Service
from slotwise.backends.sizing.learning import FIRST_STEPS, learn, learn_first_day
from slotwise.controller.problems.edge.spec import DAY_SECONDS, FORECAST_COST, Amounts
from slotwise.controller.prometheus import Prometheus

if TYPE_CHECKING:
    from slotwise.backends.sizing.model import Model


class Recommender:
    def __init__(self, server: Prometheus, namespace: str, matchers: Sequence[str], days: int) -> None:
        self._server, self._namespace, self._matchers, self._steps = server, namespace, matchers, days * DAY_STEPS
        self._uses: Uses = {}
        self._end = self._learned_at = 0
        self.models: dict[str, Model] = {}
        self._first_day_models: dict[str, Model] = {}

    def sizes(self, now: float, cost_of: Callable[[Container], float]) -> dict[Container, tuple[float, float]]:
        """Cores and bytes, with 0 where history adds nothing to the rule. It learns anew each day."""
        self._advance(int(now) // STEP_SECONDS * STEP_SECONDS)
        services = sorted((_started(*each) for each in self._uses.items()), key=lambda each: (each.steps, each.name))
        if self._end - self._learned_at >= DAY_SECONDS:
            self.models, self._first_day_models = learn(services, holds_out=False), learn_first_day(services)
            self._learned_at = self._end
        sizes: dict[Container, tuple[float, float]] = {}
        for _, alike in groupby(filter(_is_sized, services), lambda each: each.steps):
            group = list(alike)
            for start in range(0, len(group), BATCH_SERVICES):
                sizes |= dict(self._size(group[start : start + BATCH_SERVICES], cost_of))
        return sizes

    def _advance(self, end: int) -> None:
        """Reads only the steps that are new."""
        count = min((end - self._end) // STEP_SECONDS, self._steps)
        if count <= 0:
            return
        read, uses = Namespace(self._server, self._namespace, self._matchers, end, count).uses(), {}
        for key in self._uses.keys() | read.keys():
            resources = {name: Resource(unit, np.full(self._steps, np.nan, np.float32)) for name, unit in UNITS.items()}
            for name, each in self._uses.get(key, {}).items():
                resources[name].use[:-count] = each.use[count:]
            for name, each in read.get(key, {}).items():
                resources[name].use[-count:] = each.use
            if all(np.isfinite(each.use).any() for each in resources.values()):
                uses[key] = resources
        self._uses, self._end = uses, end

    def _size(
        self, group: list[Service], cost_of: Callable[[Container], float]
    ) -> Iterator[tuple[Container, tuple[float, float]]]:
        batch, steps = Batch(group), group[0].steps
        models = self.models if steps >= DAY_STEPS else self._first_day_models
        # The controller's own forecast of CPU needs no long history, but its peaks of memory do.
        cpu: Amounts = np.zeros((len(COST_FACTORS), len(group), 1))
        if "cpu" in models:
            cpu = models["cpu"].sizes(batch, steps)
        model = models.get("memory")
        memory = model.sizes(batch, steps)[DEFAULT_OUTPUT] if model else rules.rule(batch, "memory", steps)
        for row, service in enumerate(group):
            assert service.container
            # Beyond the costs that the model has learned, the rule decides.
            factor = np.log(cost_of(service.container) / FORECAST_COST)
            cores = np.interp(factor, np.log(COST_FACTORS), cpu[:, row, 0], left=0, right=0)
            yield service.container, (float(cores), float(memory[row, 0]))


def _started(key: Container, resources: dict[str, Resource]) -> Service:
    """A rate's first window is only partly covered. The model would take that for a spell of no use."""
    cpu = resources["cpu"].use.copy()
    measured, first = np.flatnonzero(np.isfinite(cpu))[:2], np.isfinite(resources["memory"].use).argmax()
    cpu[min(first, measured[0]) : measured[-1]] = cpu[measured[-1]]
    return service_of(key, resources | {"cpu": Resource(UNITS["cpu"], cpu)})


def _is_sized(service: Service) -> bool:
    return service.steps >= FIRST_STEPS and bool(np.isfinite(service.resources["memory"].use[-DAY_STEPS:]).any())
