"""A service's latency in each slot, from a Prometheus histogram of its requests."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Self

from pydantic import Field, model_validator

from slotwise.backends.testbeds.series import Counters
from slotwise.controller.logs import log
from slotwise.controller.problems.edge.spec import ServiceSpec
from slotwise.controller.prometheus import Series, quoted

UNIT_SECONDS = {"seconds": 1.0, "milliseconds": 1e-3, "ms": 1e-3}
LabelName = Annotated[str, Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")]


class MeasuredService(ServiceSpec):
    """A service, and which histogram its SLO is about."""

    latency_histogram: str = Field("", pattern=r"^([a-zA-Z_:][a-zA-Z0-9_:]*)?$")
    latency_labels: dict[LabelName, str] = Field(default_factory=dict)
    latency_quantile: float = Field(0.99, gt=0, lt=1)
    latency_unit_seconds: float | None = Field(None, gt=0)

    @property
    def buckets(self) -> str:
        return f"{self.latency_histogram.removesuffix('_bucket')}_bucket"

    @property
    def unit_seconds(self) -> float:
        return self.latency_unit_seconds or UNIT_SECONDS.get(self.buckets.split("_")[-2], 0.0)

    def selector(self, **labels: str) -> str:
        matchers = (f"{name}={quoted(value)}" for name, value in (labels | self.latency_labels).items())
        return f"{self.buckets}{{{','.join(matchers)}}}"

    def described(self) -> dict[str, object]:
        """What the user set of that which the controller knows."""
        return self.model_dump(include=set(ServiceSpec.model_fields), exclude_unset=True)

    @model_validator(mode="after")
    def _slo_can_be_measured(self) -> Self:
        if bool(self.latency_histogram) != (self.latency_slo_seconds is not None):
            raise ValueError("latency_slo_seconds and latency_histogram go together")
        if self.latency_histogram and not self.unit_seconds:
            raise ValueError("the histogram's name has no unit; set latency_unit_seconds, such as 0.001 for ms")
        return self


class Latency:
    def __init__(self, service: MeasuredService) -> None:
        self.service = service
        # Slots in which requests were seen, and those of them that broke the SLO.
        self.slots = self.missed_slots = 0
        self._slo_seconds = service.latency_slo_seconds or math.inf
        self._counters = Counters()
        self._warned = ""

    def measure(self, series: Iterable[Series]) -> float:
        """The quantile of the requests that were counted since the last call, or 0 if there were none."""
        service, wanted = self.service, self.service.latency_labels.items()
        buckets = [each for each in series if wanted <= each.labels.items() and self._bound(each.labels) >= 0]
        if not buckets:
            self._warn("latency_histogram_not_found")
        elif not any(math.isclose(self._bound(each.labels), self._slo_seconds) for each in buckets):
            self._warn("slo_is_not_a_bucket_bound")
        counts: dict[float, float] = defaultdict(float)
        for grown in self._counters.advance(buckets):
            counts[self._bound(grown.labels)] += grown.amount
        seconds = quantile(counts, service.latency_quantile, self._slo_seconds)
        self.slots += seconds > 0
        self.missed_slots += seconds > self._slo_seconds
        return seconds

    def _bound(self, labels: Mapping[str, str]) -> float:
        try:
            return float(labels["le"]) * self.service.unit_seconds
        except (KeyError, ValueError):
            return math.nan

    def _warn(self, event: str) -> None:
        if event != self._warned:
            self._warned = event
            log.warning(event, {"service": self.service.name, "histogram": self.service.selector()})


def slo_figures(latencies: Sequence[Latency | None]) -> dict[str, list[float]]:
    """By service; nothing if none has an SLO."""
    if not any(latencies):
        return {}
    return {
        "slo_slots_total": [each.slots if each else 0 for each in latencies],
        "slo_missed_slots_total": [each.missed_slots if each else 0 for each in latencies],
    }


def quantile(counts: Mapping[float, float], share: float, slo_seconds: float) -> float:
    """From cumulative counts by upper bound, interpolated within a bucket as PromQL's histogram_quantile does.

    Beyond the last finite bound nothing is known, so that counts as a miss.
    """
    rank, lower, below = share * counts.get(math.inf, 0), 0.0, 0.0
    if not rank:
        return 0.0
    for bound, count in sorted(counts.items())[:-1]:
        if count >= rank:
            return lower + (bound - lower) * (rank - below) / (count - below)
        lower, below = bound, count
    return 2 * max(lower, slo_seconds)
