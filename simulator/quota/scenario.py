"""A quota scenario file, and the world that it makes."""

from collections.abc import Sequence
from pathlib import Path

from slotwise.simulator.quota.description import QuotaDescription
from slotwise.simulator.quota.world import QuotaWorld


class QuotaScenario(QuotaDescription):
    def world(self, seed: int, traces: Sequence[Path] = ()) -> QuotaWorld:
        return QuotaWorld(self, seed, traces)
