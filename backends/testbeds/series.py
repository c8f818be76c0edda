"""Prometheus series as a bridge needs them: from a server or from one exporter's page, and counters as growth."""

import os
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import httpx2
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from slotwise.controller.bridge.testbed import TestbedError, growth
from slotwise.controller.prometheus import Prometheus, Series

TIMEOUT_SECONDS = 10
MAX_PAGE_BYTES = 64 << 20


def prometheus_at(url: str, ca: Path | None, timeout_seconds: float = TIMEOUT_SECONDS) -> Prometheus:
    return Prometheus(url, os.environ.get("SLOTWISE_PROMETHEUS_TOKEN"), ca, timeout_seconds)


def scrape(http: httpx2.Client, url: str, names: Collection[str], authorization: str = "") -> list[Series]:
    """The series with these names on an exporter's page. Errors show only the host, as `url` may hold a password."""
    host, page = httpx2.URL(url).netloc.decode(), bytearray()
    headers = {"Authorization": authorization} if authorization else {}
    try:
        with http.stream("GET", url, headers=headers, timeout=TIMEOUT_SECONDS) as response:
            if response.status_code != 200:
                raise TestbedError(f"{host} answered a scrape with HTTP {response.status_code}")
            for block in response.iter_bytes():
                page += block
                if len(page) > MAX_PAGE_BYTES:
                    raise TestbedError(f"{host} sent a page of metrics over the limit of {MAX_PAGE_BYTES:,} bytes")
    except httpx2.HTTPError as error:
        raise TestbedError(f"can't scrape {host}: {str(error) or type(error).__name__}") from None
    # The parser is slow, and a kubelet's page has megabytes of other series.
    wanted, now = tuple(names), time.time()
    lines = [line for line in page.decode(errors="replace").split("\n") if line.startswith(wanted)]
    try:
        samples = [sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples]
    except (ValueError, IndexError):
        raise TestbedError(f"{host} sent a page that is not in Prometheus' text format") from None
    return [
        Series({"__name__": each.name, **each.labels}, np.array([float(each.timestamp or now)]), np.array([each.value]))
        for each in samples
        if each.name in names
    ]


@dataclass(frozen=True, slots=True)
class Growth:
    labels: dict[str, str]
    amount: float
    seconds: float


class Counters:
    """Remembers each counter's latest sample for as long as the series is there."""

    def __init__(self) -> None:
        self._latest: dict[frozenset[tuple[str, str]], tuple[float, float]] = {}

    def advance(self, series: Iterable[Series]) -> list[Growth]:
        """Since the last call. A counter with no new sample, or with only its first, is left out."""
        before, self._latest, grown = self._latest, {}, []
        for each in series:
            key = frozenset(each.labels.items())
            points = [point for point in zip(each.seconds.tolist(), each.values.tolist()) if np.isfinite(point[1])]
            if key in before:
                points = [before[key], *(point for point in points if point[0] > before[key][0])]
            if points:
                self._latest[key] = points[-1]
            if len(points) > 1:
                amount = sum(growth(old, new) for (_, old), (_, new) in pairwise(points))
                grown.append(Growth(each.labels, amount, points[-1][0] - points[0][0]))
        return grown
