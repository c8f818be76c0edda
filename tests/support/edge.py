"""Edge nodes for tests, and a test double for a judge."""

from collections import deque

import numpy as np

from slotwise.controller.assembly import build_cell
from slotwise.controller.learner.learner import Learner
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.problems.edge.outcome import DEMAND, FLOOR, GRANTED
from slotwise.controller.problems.edge.spec import EdgeReport, EdgeSpec
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.edge import EdgeScenario


def scenario(*demands, **settings):
    services = [{"name": f"s{index}", "demand": demand} for index, demand in enumerate(demands)]
    node = {"cpu_cores": 8, "memory_bytes": 32e9, "slot_seconds": 300, "services": services}
    return EdgeScenario.model_validate(node | settings)


def steady(*median, **more):
    return {"kind": "usage", "median": median, "daily_swing": 0, "drift": 0, "noise": 0} | more


class Taste:
    """A test double for a reward: it likes each resource at a multiple of its demand."""

    fault = ""
    ready = True

    def __init__(self, multiples, noise=0.0, scores=False):
        self._multiples, self._noise = np.array(multiples, np.float32), noise
        self._rng = np.random.default_rng(0)
        self.score = self.liking if scores else None

    def liking(self, outcomes):
        ideal = np.maximum(outcomes[..., DEMAND] * self._multiples, outcomes[..., FLOOR])
        return np.exp(-abs(np.log((outcomes[..., GRANTED] + 1e-9) / (ideal + 1e-9))).sum(axis=-1))

    def label(self, rows, layout):
        return rows, self.liking(layout.outcomes(rows)).sum(axis=-1) + self._rng.normal(0, self._noise, len(rows))

    def figures(self):
        return {}

    def restore(self, state):
        pass


def judged(spec, taste, seed=0):
    """The default policy in lock-step, with `taste` in the place of an LLM reward."""
    driver = Lockstep(spec, Backends(policy="rule"))
    driver.cell = build_cell(spec, Backends(reward="llm", seed=seed))
    policy = driver.cell.learning
    driver.learner = Learner(policy, policy.trainer(), taste, seed, {})
    return driver


def cpu_quota(work_seconds=0.0005):
    """A synthetic service: Poisson requests behind a CFS quota, in steps of 20 ms. A slot is 0.5 s."""
    waiting, now, left = deque(), 0, 0.0

    def serve(cores, rate, rng):
        nonlocal now, left
        used, slowest = 0.0, 0.0
        for count in rng.poisson(rate * 0.02, 25).tolist():
            left = cores * 0.1 if now % 5 == 0 else left
            if count:
                waiting.append([now, count * work_seconds])
            while waiting and left > 0:
                ran = min(waiting[0][1], left)
                waiting[0][1], left, used = waiting[0][1] - ran, left - ran, used + ran
                if not waiting[0][1]:
                    slowest = max(slowest, (now - waiting.popleft()[0]) * 0.02 - 0.005, 0.002)
            now += 1
        return used / 0.5, slowest

    return serve


def hold_slo(serve, rates, policy, slo_seconds=0.1, seed=0):
    """`serve(cores, rate, rng)` gives a slot's use and latency. Returns [cores, use, latency][slot], and the cell."""
    service = {"name": "web", "min_cpu_cores": 0.01, "latency_slo_seconds": slo_seconds}
    node = {"cpu_cores": 8, "memory_bytes": 1, "bandwidth_bps": 1, "unmanaged": ["memory", "bandwidth"]}
    spec = EdgeSpec(cell_id="node", slot_seconds=0.5, services=[service], learning_out_of_band=True, **node)
    driver, rng, cores, slots = Lockstep(spec, Backends(policy=policy, seed=seed)), np.random.default_rng(seed), 1.0, []
    for slot, rate in enumerate(rates):
        use, latency = serve(cores, rate, rng)
        slots.append((cores, use, latency))
        report = EdgeReport(slot, [cores], [0], [0], [use], [0], [0], latency_seconds=[latency])
        cores = driver.decide(report).allocation.cpu_cores[0]
    return np.array(slots).T, driver.cell
