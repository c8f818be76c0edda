"""The results of a simulated edge node. docs/edge.md defines each figure."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from slotwise.controller.problems.edge import outcome
from slotwise.controller.problems.edge.node import TINY, Node
from slotwise.controller.problems.edge.spec import RESOURCES, EdgeSpec
from slotwise.simulator.world import Counts

Amounts = Sequence[Sequence[float]]

# Slots are added up this many at a time, which is far quicker than one by one.
BATCH_SLOTS = 256
MEANS = ("violations", "reward", "latency_seconds", "rate_mbps", "latency_goodness", "rate_goodness")


class Ledger:
    def __init__(self, spec: EdgeSpec, node: Node) -> None:
        self._node = node
        self._managed = np.array([resource not in spec.unmanaged for resource in RESOURCES])
        self._waiting: list[tuple[Amounts, Amounts]] = []
        self._slots = 0
        self._demand = np.zeros_like(node.least)
        self._counts: dict[str, float] = defaultdict(float)

    def add(self, granted: Amounts, demand: Amounts) -> None:
        """Both are [resource][service], in the node's units."""
        self._waiting.append((granted, demand))
        if len(self._waiting) == BATCH_SLOTS:
            self._settle()

    def counts(self) -> Counts:
        if self._waiting:
            self._settle()
        return defaultdict(float, self._counts)

    def figures(self, counts: Counts, slots: int) -> dict[str, Any]:
        resources = {}
        for resource, floor in compress(zip(RESOURCES, self._node.least.sum(axis=0).tolist()), self._managed):
            # With no demand at all, waste is measured against the floors, or failing those the node.
            whole = counts[f"demand:{resource}"] or slots * (floor or 1)
            resources[resource] = {
                **{name: counts[f"{name}:{resource}"] / whole for name in ("shortfall", "waste")},
                **{name: counts[f"{name}:{resource}"] / slots for name in ("allocation", "demand")},
            }
        gaps = {name: sum(row[name] for row in resources.values()) / len(resources) for name in ("shortfall", "waste")}
        return {**gaps, **{name: counts[name] / slots for name in MEANS}, "resources": resources}

    def _settle(self) -> None:
        node, counts = self._node, self._counts
        granted, demand = np.array(self._waiting).transpose(1, 0, 3, 2) / node.capacity * self._managed
        self._waiting.clear()
        sums = self._demand + demand.cumsum(axis=0)
        usual = np.maximum(sums / (self._slots + 1 + np.arange(len(demand)))[:, None, None], node.smallest_usual)
        self._slots, self._demand = self._slots + len(demand), sums[-1]

        shortfall, waste = np.maximum([demand - granted, granted - np.maximum(demand, node.least)], 0)
        # What is left of an exact allocation after the change of units is no gap.
        shortfall[shortfall < TINY * demand] = waste[waste < TINY * granted] = 0
        for name, shares in {"shortfall": shortfall, "waste": waste, "allocation": granted, "demand": demand}.items():
            for resource, total in zip(RESOURCES, shares.sum(axis=(0, 1)).tolist()):
                counts[f"{name}:{resource}"] += total

        outcomes = node.outcomes(granted, demand, usual)
        latency, rate = outcome.latency_seconds(outcomes), outcome.rate_bps(outcomes) / 1e6
        spent = demand[..., 2] / np.maximum(granted[..., 2], TINY)
        means = (
            ~outcome.within_limits(outcomes),
            outcome.formula(outcomes),
            latency,
            rate,
            latency * spent,
            rate * spent,
        )
        for name, values in zip(MEANS, means):
            counts[name] += float(values.mean(axis=1, dtype=float).sum())
