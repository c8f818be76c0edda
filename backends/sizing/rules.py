"""The sizes that plain rules give. A continuous size is [service, step], and knows only the steps before its own."""

import math

import numpy as np

from slotwise.backends.sizing.batch import Batch
from slotwise.controller.problems.edge.forecast import Cycles, Forecaster, ForecastSettings, Peaks
from slotwise.controller.problems.edge.spec import FORECAST_COST, Amounts
from slotwise.controller.problems.edge.vpa import MARGIN, PeakRecommender, UseRecommender

RISK = 1 / (1 + FORECAST_COST)
SETTINGS = ForecastSettings()


def fixed(resource: str, use: Amounts, day_steps: int) -> float:
    """One size. Memory can't wait, so it covers the peak. CPU covers 95% of steps, and of the last day's too."""
    if resource == "memory":
        return MARGIN * float(np.nanmax(use))
    return max(float(np.nanquantile(part, 1 - RISK)) for part in (use, use[-day_steps:]) if np.isfinite(part).any())


def vpa(batch: Batch, resource: str, first: int) -> Amounts:
    """From step `first` to the one after the last."""
    use, sizes = batch.use[resource], []
    cpu = UseRecommender(batch.smallest[resource] / 100, batch.step_seconds)
    recommender = cpu if resource == "cpu" else PeakRecommender(len(use), batch.step_seconds)
    for step, (values, missing) in enumerate(zip(np.nan_to_num(use).T, np.isnan(use).T), 1):
        recommender.add(values)
        # A step that was not measured is no sample, rather than one of no use.
        cpu.histograms[missing, 0] -= resource == "cpu"
        if step >= first:
            sizes.append(recommender.recommend())
    return np.column_stack(sizes)


def rule(
    batch: Batch, resource: str, first: int, cost: float = FORECAST_COST, settings: ForecastSettings = SETTINGS
) -> Amounts:
    """The edge policy `rule`, from step `first` to the one after the last."""
    use = batch.filled[resource]
    if resource == "memory":
        sizes = [list(map(Peaks(float(batch.step_seconds), settings).add, row.tolist())) for row in use]
        return np.array(sizes)[:, first - 1 :]
    forecasters = [Forecaster(amount / 100, 0, settings) for amount in batch.smallest[resource].tolist()]
    cycles, log_cost, sizes = Cycles(len(use), 0, settings), math.log(cost), []
    for values in use.T.tolist():
        expected = cycles.add(list(map(Forecaster.add, forecasters, values)))
        sizes.append(
            [each.forecast(now, cycle, log_cost).wanted for each, now, cycle in zip(forecasters, values, expected)]
        )
    return np.array(sizes[first - 1 :]).T
