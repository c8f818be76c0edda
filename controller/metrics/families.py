"""Turns named figures into metric families, in pieces so small that a scrape never holds up a slot."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.metrics_core import Metric
from prometheus_client.samples import Sample

from slotwise.controller.metrics.catalogue import HELP

# A scrape holds the GIL for about this long at a time, then sleeps so that the event loop can have it.
WORK_SECONDS = 50e-6


class Families:
    def __init__(self) -> None:
        # Two lists, since a pair for each series would be enough objects to set off a full garbage collection.
        self._labels: defaultdict[str, list[Any]] = defaultdict(list)
        self._values: defaultdict[str, list[float]] = defaultdict(list)
        self._worked_since = time.perf_counter()

    def add(self, key: str, labels: Mapping[str, str], value: float) -> None:
        """`key` is `name` or `name:label=value`, without the prefix. `_total` ends a counter's name."""
        if ":" in key:
            key, _, pair = key.partition(":")
            label, _, text = pair.partition("=")
            labels = {**labels, label: text}
        self._labels[key].append(labels)
        self._values[key].append(value)

    def release_gil(self) -> None:
        if time.perf_counter() - self._worked_since > WORK_SECONDS:
            time.sleep(WORK_SECONDS)
            self._worked_since = time.perf_counter()

    def __iter__(self) -> Iterator[Metric]:
        for key in sorted(self._values):
            name, kind = f"slotwise_{key}", "counter" if key.endswith("_total") else "gauge"
            family: Any = Metric(name.removesuffix("_total"), HELP.get(key, "A plug-in's own figure."), kind)
            # The encoder walks these once, so a generator lets it release the GIL as well.
            family.samples = self._samples(name, key)
            yield family

    def _samples(self, name: str, key: str) -> Iterator[Sample]:
        for labels, value in zip(self._labels.pop(key), self._values.pop(key)):
            yield Sample(name, labels, value)
            self.release_gil()
