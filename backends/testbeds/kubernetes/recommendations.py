"""Sizes from the namespace's history, made in a process of their own, since reading and learning take a while."""

import math
import multiprocessing
import os
import signal
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from slotwise.backends.sizing.history import STEP_SECONDS, Container
from slotwise.backends.testbeds.kubernetes.options import Options
from slotwise.backends.testbeds.kubernetes.workload import service_name
from slotwise.backends.testbeds.series import prometheus_at
from slotwise.controller.core.spec import MAX_AMOUNT
from slotwise.controller.logs import log
from slotwise.controller.problems.edge.spec import FORECAST_COST
from slotwise.controller.prometheus import QUERY_SECONDS, PrometheusError

# Sizes hold for this long.
VALID_SECONDS = 3 * STEP_SECONDS
# For Prometheus to scrape the end of a step.
SCRAPE_SECONDS = 30

# Cores and bytes, by service.
Sizes = dict[str, tuple[float, float]]


class Recommendations:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._sizes: Sizes = {}
        self._method, self._received_at = "", -math.inf
        self._start()

    def latest(self) -> Sizes | None:
        """None unless they are up to date. Never waits."""
        now = time.monotonic()
        try:
            while self._pipe.poll():
                sizes, text = self._pipe.recv()
                if sizes is None:
                    log.warning("history_unavailable", {"reason": text})
                    continue
                if text != self._method:
                    log.info("sizing_from_history", {"method": text, "containers": len(sizes)})
                self._sizes, self._method, self._received_at = sizes, text, now
        except (EOFError, OSError):
            if now - self._started_at > STEP_SECONDS:
                log.warning("history_unavailable", {"reason": f"its process ended with {self._process.exitcode}"})
                self.close()
                self._start()
        return self._sizes if now - self._received_at < VALID_SECONDS else None

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _start(self) -> None:
        context, self._started_at = multiprocessing.get_context("spawn"), time.monotonic()
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_follow, args=(self._options, theirs), daemon=True)
        with theirs:
            self._process.start()


def _follow(options: Options, bridge: Connection) -> None:
    """Sends sizes and their method, or None and the reason, after each step. It ends when the bridge does."""
    for each in (signal.SIGINT, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    os.nice(10)
    from slotwise.backends.sizing.cluster import matchers
    from slotwise.backends.sizing.live import Recommender

    server = prometheus_at(options.prometheus, options.prometheus_ca, QUERY_SECONDS)
    labels = matchers([f"{name}={value}" for name, value in options.prometheus_labels.items()])
    recommender = Recommender(server, options.namespace, labels, options.history_days)
    costs = {part.name: part.shortfall_cost for part in options.services}

    def name(container: Container) -> str:
        return service_name(*container[1:])

    def cost(container: Container) -> float:
        return costs.get(name(container)) or options.shortfall_cost or FORECAST_COST

    with suppress(BrokenPipeError, ConnectionResetError):
        while True:
            try:
                sizes = recommender.sizes(time.time() - SCRAPE_SECONDS, cost)
                named = {name(key): size for key, size in sizes.items() if all(each <= MAX_AMOUNT for each in size)}
                bridge.send((named, "model" if recommender.models else "rule"))
            except PrometheusError as error:
                bridge.send((None, str(error)))
            if bridge.poll(STEP_SECONDS - (time.time() - SCRAPE_SECONDS) % STEP_SECONDS):
                return
