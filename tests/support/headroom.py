"""Runs `edge-paper` for an operator who wants memory headroom, and takes the scripted judge's noise-free score."""

from contextlib import closing

import numpy as np

from slotwise.controller.lockstep import Lockstep
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario
from support.judge import edge_merit

INTENT = "keep 30% memory headroom; latency matters more than waste"


class Watched(Lockstep):
    """Keeps allocation over need, by slot and resource, from what the node reports."""

    def __init__(self, spec, backends):
        super().__init__(spec, backends)
        self.least, self.ratios = spec.services[0].least, []

    def decide(self, report):
        applied = report.applied_cpu_cores, report.applied_memory_bytes, report.applied_bandwidth_bps
        demand = report.demand_cpu_cores, report.demand_memory_bytes, report.demand_bandwidth_bps
        self.ratios.append([got[0] / max(asked[0], least) for got, asked, least in zip(applied, demand, self.least)])
        return super().decide(report)


def run_for_headroom(backends, slots):
    """The figures of the last quarter, exploration included."""
    world = load_scenario("edge-paper").world(backends.seed)
    with closing(Watched(world.spec, backends)) as driver:
        result = simulate(world, driver, slots)
    tail = driver.ratios[slots * 3 // 4 :]
    return {
        "score": float(np.mean([edge_merit(ratios, 0.3) for ratios in tail])),
        **dict(zip(("cpu", "memory", "bandwidth"), np.mean(tail, axis=0).tolist())),
        "samples": result.total["samples_forwarded"],
    }
