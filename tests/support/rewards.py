"""LLM rewards built against the scripted judge, and made-up edge outcomes to give them."""

from contextlib import ExitStack, closing

import numpy as np
import pytest

from slotwise.controller.assembly import build_problem
from slotwise.controller.core.plugins import build
from slotwise.controller.core.samples import Layout
from slotwise.controller.problems.edge.outcome import COLUMNS
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.scenario import load_scenario
from support.judge import ScriptedJudge

LAYOUT = Layout(observation=0, action=0, units=1, outcome=len(COLUMNS), follow_up=0)


def outcomes(ratios, demand=0.05):
    """Edge outcomes whose allocations are these multiples of demand: [row, resource]."""
    ratios = np.asarray(ratios)
    demand = np.broadcast_to(demand, ratios.shape)
    rest = np.tile([0, 0, 0, 0.05, 0.05, 0.05, 136e6, 8e6, 1e6, 10, 1], (len(ratios), 1))
    return np.column_stack([ratios * demand, demand, rest]).astype(np.float32)


def rows(count, seed=0):
    rng = np.random.default_rng(seed)
    made = outcomes(np.exp(rng.normal([0, 0.15, 0], 0.15, (count, 3))), rng.uniform(0.03, 0.1, (count, 3)))
    return np.column_stack([made, np.ones(count, np.float32)])


def failures(reward):
    counted = {key.partition("=")[2]: count for key, count in reward.figures().items() if "failures" in key}
    return {cause: count for cause, count in counted.items() if count}


@pytest.fixture
def judge():
    with ScriptedJudge() as scripted:
        yield scripted


@pytest.fixture
def make_reward(judge, tmp_path):
    """In lock-step, as `run` builds it, unless `lockstep=False`."""
    with ExitStack() as stack:

        def make(name="llm-direct", scenario="edge-paper", **settings):
            spec = load_scenario(scenario).world(0).spec
            backends = Backends(**{"llm_url": judge.url, "state_dir": tmp_path, "lockstep": True, **settings})
            return stack.enter_context(closing(build("rewards", name, build_problem(spec), 0, backends)))

        yield make
