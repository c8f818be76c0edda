"""Reads the history of format 1, which listed services by position, in shares of the node."""

import numpy as np

from slotwise.controller.core.messages import Arrays
from slotwise.controller.problems.edge.forecast import LONGEST_CYCLE_SLOTS, SHORTEST_LAG
from slotwise.controller.problems.edge.spec import MEMORY, EdgeSpec
from slotwise.controller.problems.edge.vpa import Autoscaler


def upgrade(old: Arrays, spec: EdgeSpec) -> Arrays:
    """The arrays of `History.save` that `old` has something for."""
    count, capacity = len(spec.services), np.array(spec.capacity)
    if "forecast_usual" not in old or len(old["forecast_usual"]) != count:
        return {}
    slots, forecast = np.full((count, 3), old["forecast_slots"]), "cycles_ring" in old
    means = [old["forecast_usual"] * capacity, old["forecast_recent"] * capacity]
    logs = [old[f"forecast_{name}"] + np.log(capacity) for name in ("level", "trend", "peak", "peak", "last")]
    # The highest demand was not kept. Starting too high, it only leaves the headroom uncapped for a while.
    logs[3] = logs[3] + 1
    errors = [old["forecast_error"], old["forecast_bursts"]]
    new = {"forecasts": np.stack([slots, slots * forecast, *means, *errors, *logs, *old["forecast_records"]], axis=-1)}
    length = LONGEST_CYCLE_SLOTS + SHORTEST_LAG + spec.control_delay_slots + 1
    if forecast and old["cycles_ring"].shape[1] == 2 * length:
        new["residuals"] = old["cycles_ring"][:, int(old["cycles_newest"]) :][:, :length].reshape(count, 3, -1)
        new["correlation"] = old["cycles_likeness"].reshape(count, 3, -1)

    peaks = np.exp(logs[2][:, MEMORY]) * (slots[:, MEMORY] * forecast > 0)
    if part := next((part for part in ("policy", "percentile") if f"{part}_histograms" in old), None):
        # Buckets of 1%, from a billionth of the node. Peaks were not kept, so the top of the histogram stands in.
        weights = old[f"{part}_histograms"].reshape(count, 3, -1) / old[f"{part}_weight"]
        uses = 1e-9 * np.exp(0.01 * np.arange(weights.shape[-1]))[:, None] * capacity
        below = weights[:, MEMORY].cumsum(axis=1)
        peaks = uses[(below >= 0.998 * below[:, -1:]).argmax(axis=1), MEMORY]
        autoscaler = Autoscaler(count, spec.slot_seconds)
        autoscaler.memory.add(peaks)
        for resource, recommender in ((0, autoscaler.cpu), (2, autoscaler.bandwidth)):
            buckets = recommender.bucket(uses[:, resource, None])[:, 0].astype(int)
            np.add.at(recommender.histograms.T, buckets, weights[:, resource].T)
        new |= autoscaler.arrays()
    # As the peak of each hour of two days.
    return new | {"peaks": np.column_stack([np.zeros(count), *[peaks] * 49])}
