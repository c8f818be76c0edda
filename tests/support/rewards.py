"""LLM rewards built against the scripted judge, and made-up edge outcomes to give them."""

from contextlib import ExitStack, closing

import numpy as np
import pytest

from slotwise.controller.assembly import build_problem
from slotwise.controller.core.extras import CONTEXT_COLUMNS, name_key
from slotwise.controller.core.plugins import build
from slotwise.controller.core.samples import Layout
from slotwise.controller.problems.edge.outcome import COLUMNS
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.scenario import load_scenario
from support.judge import ScriptedJudge

LAYOUT = Layout(observation=0, action=0, units=1, outcome=len(COLUMNS), follow_up=0, context=len(CONTEXT_COLUMNS))
# The one service of edge-paper, and those of edge-rightsizing.
ONLY, SERVICES = ("requests",), ("web", "database", "batch", "camera")


def outcomes(ratios, demand=0.05, units=ONLY, hours=12):
    """Edge outcomes whose allocations are these multiples of demand: [row, resource]. The units take turns."""
    ratios = np.asarray(ratios)
    count, demand = len(ratios), np.broadcast_to(demand, ratios.shape)
    rest = np.tile([0, 0, 0, 0.05, 0.05, 0.05, 136e6, 8e6, 1e6, 10, 1, name_key("cell")], (count, 1))
    context = (
        np.resize([name_key(unit) for unit in units], count),
        np.resize(hours, count),
        np.ones(count),
        range(count),
    )
    return np.column_stack([ratios * demand, demand, rest, *context]).astype(np.float32)


def rows(count, seed=0, units=ONLY):
    rng = np.random.default_rng(seed)
    ratios, demand = np.exp(rng.normal([0, 0.15, 0], 0.15, (count, 3))), rng.uniform(0.03, 0.1, (count, 3))
    made = outcomes(ratios, demand, units, hours=rng.uniform(0, 24, count + 1))
    return np.column_stack([made, np.ones(count, np.float32)])


def teach(reward, turns=20, units=ONLY):
    """Returns the scores of other outcomes."""
    for turn in range(turns):
        reward.label(rows(256, turn, units), LAYOUT)
    return reward.score(rows(200, 99, units)[:, :-1])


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
            spec = load_scenario(scenario).world(0).spec.model_copy(update={"cell_id": "cell"})
            backends = Backends(**{"llm_url": judge.url, "state_dir": tmp_path, "lockstep": True, **settings})
            problem = build_problem(spec, by_formula=False)
            given = {"columns": (*problem.outcome_columns, *CONTEXT_COLUMNS), "cells": {name_key("cell"): spec}}
            return stack.enter_context(closing(build("rewards", name, problem, 0, backends, **given)))

        yield make
