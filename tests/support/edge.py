"""Edge nodes for tests, and a test double for a judge."""

import numpy as np

from slotwise.controller.assembly import build_cell
from slotwise.controller.learner.learner import Learner
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.problems.edge.outcome import DEMAND, FLOOR, GRANTED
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


def judged(spec, taste, seed=0):
    """The default policy in lock-step, with `taste` in the place of an LLM reward."""
    driver = Lockstep(spec, Backends(policy="rule"))
    driver.cell = build_cell(spec, Backends(reward="llm", seed=seed))
    policy = driver.cell.learning
    driver.learner = Learner(policy, policy.trainer(), taste, seed, {})
    return driver
