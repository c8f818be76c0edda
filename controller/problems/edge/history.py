"""What a node has seen of its services' demand. With long slots that is days of history, so it is saved by name."""

import json
import math

import numpy as np

from slotwise.controller.core.messages import Arrays
from slotwise.controller.problems.edge.forecast import Cycles, Estimate, Forecaster, ForecastSettings, Peaks
from slotwise.controller.problems.edge.node import Node
from slotwise.controller.problems.edge.released import upgrade
from slotwise.controller.problems.edge.slo import SloFeedback, SloSettings
from slotwise.controller.problems.edge.spec import EdgeSpec
from slotwise.controller.problems.edge.vpa import Autoscaler


class History:
    """Its lists have each service's three resources in turn, in their own units."""

    def __init__(self, spec: EdgeSpec, node: Node, settings: ForecastSettings, slo_settings: SloSettings) -> None:
        self._spec = spec
        self._names = [part.name for part in spec.services]
        self._log_costs = [math.log(cost) for cost in spec.shortfall_costs]
        delay_slots, smallest = spec.control_delay_slots, (node.smallest_usual * node.capacity).ravel().tolist()
        self._forecasters = [Forecaster(amount, delay_slots, settings) for amount in smallest]
        self._cycles = Cycles(len(smallest), delay_slots, settings)
        self._peaks = [Peaks(spec.slot_seconds, settings) for _ in self._names]
        self.slos = {
            index: SloFeedback(part.latency_slo_seconds, slo_settings)
            for index, part in enumerate(spec.services)
            if part.latency_slo_seconds and "cpu" not in spec.unmanaged
        }
        # The policy `percentile` puts its own history here.
        self.autoscaler: Autoscaler | None = None

    def known(self, demand: list[float], coming: list[float]) -> list[Estimate]:
        return [Estimate(now, part.usual(now), later) for part, now, later in zip(self._forecasters, demand, coming)]

    def forecast(self, demand: list[float]) -> list[Estimate]:
        cycles = self._cycles.add([part.add(now) for part, now in zip(self._forecasters, demand)])
        estimates = [
            part.forecast(demand[index], cycles[index], self._log_costs[index // 3])
            for index, part in enumerate(self._forecasters)
        ]
        for index, peaks in enumerate(self._peaks):
            memory = estimates[3 * index + 1]
            memory.wanted, memory.needed = peaks.add(memory.demand), memory.demand
        return estimates

    def save(self) -> Arrays:
        """Each array but the first two starts with an axis of services."""
        count, cycles = len(self._names), self._cycles
        return {
            "names": np.frombuffer(json.dumps(self._names).encode(), np.uint8),
            "timing": self._timing(),
            "forecasts": np.array([part.state() for part in self._forecasters]).reshape(count, 3, -1),
            "peaks": np.array([part.state() for part in self._peaks]),
            "slos": np.array([self.slos[index].state() if index in self.slos else [0.0] * 4 for index in range(count)]),
            "residuals": cycles.past().copy().reshape(count, 3, -1),
            "correlation": cycles.correlation.copy().reshape(count, 3, -1),
            **{name: array.copy() for name, array in (self.autoscaler.arrays() if self.autoscaler else {}).items()},
        }

    def restore(self, arrays: Arrays) -> None:
        """Take what is there of each service. Raises KeyError or ValueError if the arrays are damaged."""
        if damaged := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
            raise ValueError(f"{damaged[0]} is not finite")
        if "names" not in arrays:
            arrays = self.save() | upgrade(arrays, self._spec)
        saved = {name: row for row, name in enumerate(json.loads(arrays["names"].tobytes()))}
        ours = [index for index, name in enumerate(self._names) if name in saved]
        rows = [saved[self._names[index]] for index in ours]
        for index, row in zip(ours, rows):
            self._peaks[index].restore(arrays["peaks"][row].tolist())
            if index in self.slos and "slos" in arrays:
                self.slos[index].restore(arrays["slos"][row].tolist())
            for resource, state in enumerate(arrays["forecasts"][row].tolist()):
                self._forecasters[3 * index + resource].restore(state)
        # Lags are counted in slots, from the slot that is decided.
        if ours and np.array_equal(arrays["timing"], self._timing()):
            series = [3 * index + resource for index in ours for resource in range(3)]
            self._cycles.restore(series, arrays["residuals"][rows].reshape(len(series), -1))
            self._cycles.correlation[series] = arrays["correlation"][rows].reshape(len(series), -1)
        for name, array in (self.autoscaler.arrays() if self.autoscaler else {}).items():
            if name in arrays:
                array[ours] = arrays[name][rows]

    def _timing(self) -> np.typing.NDArray[np.float64]:
        return np.array([self._spec.slot_seconds, self._spec.control_delay_slots])
