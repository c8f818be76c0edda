"""What each container uses, from cAdvisor's series: through Prometheus, or from each node's kubelet."""

import math
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx2

from slotwise.backends.testbeds.demand import denied
from slotwise.backends.testbeds.kubernetes.cluster import Cluster
from slotwise.backends.testbeds.kubernetes.options import Options, ServiceOptions
from slotwise.backends.testbeds.kubernetes.pods import Pod
from slotwise.backends.testbeds.series import Counters, prometheus_at, scrape
from slotwise.controller.bridge.testbed import TestbedError
from slotwise.controller.logs import log
from slotwise.controller.prometheus import PrometheusError, Series, quoted

USED = "container_cpu_usage_seconds_total"
PERIODS = "container_cpu_cfs_periods_total"
THROTTLED = "container_cpu_cfs_throttled_periods_total"
WORKING_SET = "container_memory_working_set_bytes"
NAMES = (USED, PERIODS, THROTTLED, WORKING_SET)
# cAdvisor counts only the periods in which a container was active, of the ten that a second has by default.
PERIODS_A_SECOND = 10
# Long enough for two samples at Prometheus' default interval.
LOOKBACK_SECONDS = 150
KUBELETS_AT_ONCE = 8


@dataclass(frozen=True, slots=True)
class Usage:
    used_cores: float
    denied_cores: float
    working_set_bytes: float

    def demand(self, resource: str) -> float:
        return self.used_cores + self.denied_cores if resource == "cpu" else self.working_set_bytes


class FromPrometheus:
    def __init__(self, options: Options) -> None:
        self._server = prometheus_at(options.prometheus, options.prometheus_ca)
        self._options = options
        self.close = self._server.close

    def fetch(self, pods: list[Pod]) -> list[Series]:
        """Raw samples, since a rate over a fixed window would lag, and hide peaks of memory."""
        options = self._options
        labels = options.prometheus_labels | {"namespace": options.namespace}
        matchers = "".join(f",{name}={quoted(value)}" for name, value in labels.items())
        seconds = math.ceil(options.slot_seconds + LOOKBACK_SECONDS)
        return self._ask(f'{{__name__=~"{"|".join(NAMES)}",container!=""{matchers}}}[{seconds}s]')

    def histogram(self, service: ServiceOptions) -> list[Series]:
        own = {} if service.latency_labels else {"namespace": self._options.namespace}
        return self._ask(service.selector(**self._options.prometheus_labels | own))

    def _ask(self, query: str) -> list[Series]:
        try:
            return self._server.instant(query)
        except PrometheusError as error:
            raise TestbedError(str(error)) from None


class FromKubelets:
    """Asked directly, which needs only nodes/metrics. The API server's nodes/proxy would also allow exec."""

    def __init__(self, options: Options, cluster: Cluster) -> None:
        self._http = httpx2.Client(verify=cluster.kubelet_tls(options.kubelet_ca), trust_env=False)
        self._options, self._cluster = options, cluster
        self.close = self._http.close

    def fetch(self, pods: list[Pod]) -> list[Series]:
        """A node that is down leaves only its own pods unmeasured."""
        series, faults, authorization = [], [], self._cluster.authorization()
        addresses = {pod.node_address for pod in pods if pod.node_address}
        with ThreadPoolExecutor(KUBELETS_AT_ONCE) as threads:
            for page in [threads.submit(self._scrape, address, authorization) for address in addresses]:
                try:
                    series += page.result()
                except TestbedError as error:
                    faults.append(error)
        if faults and len(faults) == len(addresses):
            raise TestbedError(f"no kubelet gave its metrics, so set kubelet_ca or prometheus: {faults[0]}")
        for fault in faults:
            log.warning("kubelet_unreachable", {"reason": fault})
        return series

    def _scrape(self, address: str, authorization: str) -> list[Series]:
        url = httpx2.URL(scheme="https", host=address, port=self._options.kubelet_port, path="/metrics/cadvisor")
        page = scrape(self._http, str(url), NAMES, authorization)
        return [each for each in page if each.labels.get("namespace") == self._options.namespace]


class Meter:
    """Turns series into each container's usage in the latest slot.

    A container may have several series of one name: after a restart, or when two jobs scrape it. They are not added.
    """

    def __init__(self, slot_seconds: float) -> None:
        self._slot_seconds = slot_seconds
        self._counters = Counters()
        self._rates: dict[tuple[str, ...], float] = {}

    def measure(self, series: list[Series]) -> dict[tuple[str, str], Usage]:
        """By pod and container. cAdvisor samples every 10 to 15 s, so a rate holds until there is a new one."""
        grouped: dict[tuple[str, ...], list[Series]] = defaultdict(list)
        for each in series:
            grouped[_key(each.labels)].append(each)
        rates: dict[tuple[str, ...], float] = defaultdict(float)
        for grown in self._counters.advance(each for each in series if each.labels["__name__"] != WORKING_SET):
            rates[_key(grown.labels)] = max(rates[_key(grown.labels)], grown.amount / grown.seconds)
        self._rates = {key: rate for key, rate in self._rates.items() if key in grouped} | rates

        usage = {}
        for (name, pod, container), memory in grouped.items():
            used, periods, throttled = (self._rates.get((each, pod, container)) for each in NAMES[:3])
            if name == WORKING_SET and used is not None and (peak := self._peak(memory)):
                share = (throttled or 0) / max(periods or 0, PERIODS_A_SECOND)
                usage[pod, container] = Usage(used, denied(used, share), peak)
        return usage

    def _peak(self, series: list[Series]) -> float:
        since = max(each.seconds[-1] for each in series) - self._slot_seconds
        samples = (value for each in series for value in each.values[each.seconds >= since].tolist())
        return max((value for value in samples if 0 < value < math.inf), default=0.0)


def _key(labels: dict[str, str]) -> tuple[str, ...]:
    return labels["__name__"], labels.get("pod", ""), labels.get("container", "")
