"""The metrics of `slotwise learner` itself. Those of each policy come from its controllers, which know its cells."""

from collections.abc import Iterator

from prometheus_client import PROCESS_COLLECTOR
from prometheus_client.metrics_core import Metric

from slotwise.controller.learner.host import Host
from slotwise.controller.metrics.families import Families


class LearnerCollector:
    def __init__(self, host: Host) -> None:
        self._host = host

    def collect(self) -> Iterator[Metric]:
        families, faults = Families(), self._host.faults()
        families.add("learner_policies", {}, len(self._host.policies))
        for part in ("reward", "storage"):
            families.add("fault", {"part": part}, part in faults)
        yield from families
        yield from PROCESS_COLLECTOR.collect()
