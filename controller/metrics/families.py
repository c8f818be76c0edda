"""Turns named figures into metric families, in pieces so small that a scrape never holds up a slot."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.metrics_core import Metric
from prometheus_client.samples import Sample

from slotwise.controller.metrics.catalogue import HELP

# A scrape holds the GIL for about this long at a time, then sleeps so that the event loop can have it.
WORK_SECONDS = 50e-6


class Families:
    def __init__(self) -> None:
        self._rows: dict[str, list[tuple[Mapping[str, str], float]]] = {}
        self._worked_since = time.perf_counter()

    def add(self, key: str, labels: Mapping[str, str], value: float) -> None:
        """`key` is `name` or `name:label=value`, without the prefix. `_total` ends a counter's name."""
        if ":" in key:
            key, _, pair = key.partition(":")
            label, _, text = pair.partition("=")
            labels = {**labels, label: text}
        self._rows.setdefault(key, []).append((labels, value))

    def give_way(self) -> None:
        if time.perf_counter() - self._worked_since > WORK_SECONDS:
            time.sleep(WORK_SECONDS)
            self._worked_since = time.perf_counter()

    def __iter__(self) -> Iterator[Metric]:
        for key in sorted(self._rows):
            name, kind = f"slotwise_{key}", "counter" if key.endswith("_total") else "gauge"
            family: Any = Metric(name.removesuffix("_total"), HELP.get(key, "A plug-in's own figure."), kind)
            # The encoder walks these once, so a generator lets it give way as well.
            family.samples = self._samples(name, self._rows.pop(key))
            yield family

    def _samples(self, name: str, rows: list[tuple[Any, float]]) -> Iterator[Sample]:
        for labels, value in rows:
            yield Sample(name, labels, value)
            self.give_way()
