"""Trains a policy for an intent, and measures the last quarter of the run from the cell's own reports."""

from collections import deque
from contextlib import closing
from pathlib import Path

import numpy as np

from slotwise.controller.lockstep import Lockstep
from slotwise.controller.problems.edge.spec import QUANTITIES
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario
from support.judge import edge_merit, is_night, reserve_merit

SCENARIOS = Path(__file__).parents[1] / "llm" / "scenarios"
INTENT = "keep 30% memory headroom; latency matters more than waste"
RESERVE_GB = 4


class Watched(Lockstep):
    def __init__(self, spec, backends, kept):
        super().__init__(spec, backends)
        self.reports = deque(maxlen=kept)

    def decide(self, report):
        self.reports.append(report)
        return super().decide(report)

    def column(self, name):
        """[slot, unit]"""
        return np.array([getattr(report, name) for report in self.reports])


def run(scenario, backends, slots):
    world = load_scenario(str(scenario)).world(backends.seed)
    with closing(Watched(world.spec, backends, slots // 4)) as driver:
        result = simulate(world, driver, slots)
    return world.spec, driver, result.tail


def run_edge(scenario, backends, slots):
    """Exploration is included. The scores are the scripted judge's, without its noise."""
    spec, driver, _ = run(scenario, backends, slots)
    applied, demand = (np.dstack([driver.column(f"{kind}_{x}") for x in QUANTITIES]) for kind in ("applied", "demand"))
    need = np.maximum(demand, [service.least for service in spec.services])
    ratios, spare_gb = applied / need, (applied - need)[..., 1] / 1e9
    night = np.array([is_night(slot * spec.slot_seconds / 3600 % 24) for slot in driver.column("slot")])
    memory = {"day": ratios[~night, :, 1], "night": ratios[night, :, 1]}
    every = list(zip(ratios.reshape(-1, 3), spare_gb.ravel()))
    figures = driver.learner.reward.figures() if driver.learner else {}
    return {
        "headroom_score": np.mean([edge_merit(each, 0.3) for each, _ in every]),
        "reserve_score": np.mean([reserve_merit(each, spare, RESERVE_GB) for each, spare in every]),
        "cpu": ratios[..., 0].mean(),
        "bandwidth": ratios[..., 2].mean(),
        "memory": dict(zip(spec.unit_names, ratios[..., 1].mean(axis=0))),
        **{f"memory_by_{time}": its.mean() for time, its in memory.items() if len(its)},
        "spare_gb": spare_gb.mean(),
        **{name: figures.get(name) for name in ("llm_judge_agreement", "reward_model_error")},
    }


def run_slices(scenario, backends, slots):
    """Each slice's share of its traffic that was lost."""
    spec, driver, _ = run(scenario, backends, slots)
    lost, served = (driver.column(name).sum(axis=0) for name in ("lost_bytes", "served_bytes"))
    return {"lost": dict(zip(spec.unit_names, lost / (lost + served))), "fallbacks": driver.counts()["fallbacks"]}


def run_quotas(scenario, backends, slots):
    """Each slice's share of SLA windows that were missed."""
    _, driver, tail = run(scenario, backends, slots)
    missed = {name: figures["sla_violations"] for name, figures in tail["slices"].items()}
    return {"missed": missed, "fallbacks": driver.counts()["fallbacks"]}
