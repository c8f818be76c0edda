"""A client of Prometheus' HTTP API that only reads: instant queries, and ranges in pages that the server accepts."""

import json
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
import numpy as np
from numpy.typing import NDArray

from slotwise.controller.errors import InputError, SlotwiseError

# Prometheus refuses a range of over 11,000 steps.
MAX_PAGE_STEPS = 10_000
FIRST_PAGE_STEPS = 32
# Points of all series in a page. Parsed JSON takes about 200 bytes a point.
PAGE_POINTS = 400_000
MAX_REPLY_BYTES = 256 << 20
# How a server says that a query loads too many samples, or takes too long.
TOO_HEAVY = (422, 503, 504)
# A little over the time after which Prometheus gives a query up.
QUERY_SECONDS = 130


class PrometheusError(SlotwiseError):
    """The server can't be reached, or refused a query."""


class QueryTooHeavyError(PrometheusError):
    """A shorter range may succeed."""


@dataclass(frozen=True)
class Series:
    labels: dict[str, str]
    # Unix time. An instant query gives one point.
    seconds: NDArray[np.float64]
    values: NDArray[np.float64]


def quoted(text: str) -> str:
    """A PromQL string that stands for exactly this text. JSON's escapes are a subset of PromQL's."""
    return json.dumps(text, ensure_ascii=False)


def parse_series(reply: Any) -> list[Series]:
    """The series in a decoded reply. Raises KeyError, TypeError or ValueError if it is something else."""
    found = []
    for each in reply["data"]["result"]:
        seconds, values = zip(*(each["values"] if "values" in each else [each["value"]]))
        found.append(Series(dict(each["metric"]), np.array(seconds, float), np.array(list(map(float, values)))))
    return found


class Prometheus:
    """`url` may hold a user and password. Errors show only the host, and redirects are not followed."""

    def __init__(
        self, url: str, token: str | None = None, ca: Path | None = None, timeout_seconds: float = QUERY_SECONDS
    ):
        try:
            address = httpx2.URL(url)
        except httpx2.InvalidURL:
            address = httpx2.URL()
        if address.scheme not in ("http", "https") or not address.host or address.query:
            raise InputError("Prometheus' address must be like http://HOST:9090, with a path prefix at most")
        if token and not (token.isascii() and token.isprintable() and " " not in token):
            raise InputError("the token for Prometheus must be one word of ASCII, with no line break")
        try:
            trusted = ssl.create_default_context(cafile=ca) if ca else True
        except OSError as error:
            raise InputError(f"can't read the certificate authority {ca}: {error.strerror}") from None
        self.host = address.netloc.decode()
        # A server warns when its answer is partial, as when one of its remote stores is down.
        self.warnings: set[str] = set()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = httpx2.Client(base_url=address, headers=headers, verify=trusted, timeout=timeout_seconds)

    def close(self) -> None:
        self._http.close()

    def instant(self, query: str, at_seconds: float | None = None) -> list[Series]:
        return self._ask("query", {"query": query} | ({} if at_seconds is None else {"time": str(at_seconds)}))

    def range(self, query: str, start_seconds: int, steps: int, step_seconds: int) -> Iterator[Series]:
        """Each series in pieces, page after page. A page that is too heavy for the server is halved."""
        done, size, most = 0, FIRST_PAGE_STEPS, MAX_PAGE_STEPS
        while done < steps:
            size = min(size, most, steps - done)
            start = start_seconds + done * step_seconds
            span = {"start": start, "end": start + (size - 1) * step_seconds, "step": step_seconds}
            try:
                page = self._ask("query_range", {"query": query, **span})
            except QueryTooHeavyError:
                if size == 1:
                    raise
                most = size // 2
                continue
            yield from page
            done += size
            size = max(min(PAGE_POINTS // max(len(page), 1), 8 * size), 1)

    def _ask(self, endpoint: str, form: dict[str, Any]) -> list[Series]:
        body = bytearray()
        try:
            with self._http.stream("POST", f"api/v1/{endpoint}", data=form) as response:
                for block in response.iter_bytes():
                    body += block
                    if len(body) > MAX_REPLY_BYTES:
                        raise QueryTooHeavyError(
                            f"{self.host} sent a reply over the limit of {MAX_REPLY_BYTES:,} bytes"
                        )
        except httpx2.HTTPError as error:
            raise PrometheusError(f"can't reach Prometheus at {self.host}: {error or type(error).__name__}") from None
        status = response.status_code
        try:
            reply = json.loads(body)
            if status == 200:
                series = parse_series(reply)
                self.warnings.update(str(warning)[:300] for warning in reply.get("warnings", ()))
                return series
            reason = repr(str(reply["error"])[:300])
        except (KeyError, TypeError, ValueError, RecursionError):
            reason = "it wants other credentials" if status in (401, 403) else "this is not Prometheus' query API"
        kind = QueryTooHeavyError if status in TOO_HEAVY else PrometheusError
        raise kind(f"{self.host} answered HTTP {status}: {reason}")
