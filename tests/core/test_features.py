"""A cell's own features, names and the time of day, on their way to the policy and the reward."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.controller import Backends, Context, InputError, Lockstep, ReportError, RewardFunction, SlicingReport
from slotwise.controller.assembly import build_cell, build_learner, policy_shape
from slotwise.controller.core import plugins
from slotwise.controller.core.cell import Mode, act
from slotwise.controller.core.flat import Flat
from slotwise.controller.transport.wire import CODECS, read_spec, write_spec
from slotwise.proto.v1 import controller_pb2 as pb
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario
from support.slicing import history, part, scenario

TERSE = {"reports_loss": False, "reports_latency": False}
DECLARED = scenario(part("voice"), part("video"), cell_features=["ues"], unit_features=["cqi"], **TERSE)
FEATURES = {"ues": 7, "cqi": [3.0, -12.0]}


def report(slot=1, features=FEATURES):
    return SlicingReport(slot, [6, 6], [512.0, 0.0], [1024.0, 512.0], features=features)


@pytest.fixture
def seen(monkeypatch):
    """What a reward plug-in named `mine` is shown."""
    outcomes = []

    class Mine(RewardFunction):
        def reward(self, outcome):
            outcomes.append(outcome)
            return outcome["formula"]

    monkeypatch.setitem(plugins.installed("rewards"), "mine", SimpleNamespace(load=lambda: Mine))
    return outcomes


def test_declared_features_cross_the_wire_and_reach_the_policy():
    spec, message = read_spec(write_spec(DECLARED.cell_spec())), pb.Report()
    CODECS["slicing"].write_report(message, report())
    cell = build_cell(spec, Backends(policy="dqn-paper", plane="out-of-band"))
    cell.decide(CODECS["slicing"].read_report(message))
    assert cell.turn.observation.features == FEATURES
    assert cell.turn.inputs.extended[0][13:] == pytest.approx(np.arcsinh([7, 3, -12]))


def test_a_served_model_gets_declared_features_beyond_its_encodings_bounds():
    cell = build_cell(DECLARED.cell_spec())
    cell.decide(report(features={"ues": 1e9, "cqi": [3.0, -12.0]}))
    inputs = Flat(Context(cell.problem), "move").features(cell.turn.observation, 12)
    assert inputs[13:] == pytest.approx(np.arcsinh([1e9, 3, -12]))


@pytest.mark.parametrize("name", ["slicing-paper", "quota-sla", "edge-paper"])
def test_a_feature_that_would_hide_an_outcomes_column_from_the_reward_is_refused(name):
    spec = load_scenario(name).world(0).spec
    for column in build_cell(spec).problem.outcome_columns:
        with pytest.raises(InputError, match=f"can't be named '{column}'"):
            build_cell(spec.model_copy(update={"unit_features": (column,)}))


@pytest.mark.parametrize("policy", ["dqn-paper", "dqn"])
def test_a_reward_plug_in_reads_features_names_and_the_hour_by_name(seen, policy):
    described = DECLARED.model_copy(update={"slot_seconds": 360})
    with closing(
        Lockstep(described.cell_spec(), Backends(policy=policy, plane="out-of-band", reward="mine"))
    ) as driver:

        def decide(given):
            given.features = FEATURES
            return driver.decide(given)

        list(history(described.world(0), decide, 64))
    outcome = {name: values.ravel().tolist() for name, values in seen[-1].items()}
    assert set(zip(outcome["unit"], outcome["cqi"], outcome["ues"])) <= {("voice", 3, 7), ("video", -12, 7)}
    assert outcome["hour"] == pytest.approx([slot / 10 for slot in outcome["slot_low"]]) != []


@pytest.mark.parametrize(
    ("features", "named"),
    [
        (None, "features.ues: is missing"),
        ({**FEATURES, "snr": 1}, "features.snr: was not declared"),
        ({**FEATURES, "cqi": [1.0]}, "features.cqi: expected 2"),
        ({**FEATURES, "cqi": 1.0}, "features.cqi: must be a list"),
        ({**FEATURES, "ues": float("nan")}, r"features.ues\[0\]"),
    ],
)
def test_a_wrong_feature_is_refused_by_name_and_changes_nothing(features, named):
    cell, untouched = (build_cell(DECLARED.cell_spec()) for _ in range(2))
    with pytest.raises(ReportError, match=named):
        cell.decide(report(features=features))
    assert cell.decide(report()) == untouched.decide(report())


@pytest.mark.parametrize(
    ("name", "policy"),
    [("slicing-paper", "dqn-paper"), ("edge-paper", "sac-paper"), ("edge-paper", "sac"), ("edge-rightsizing", "sac")],
)
def test_what_was_learned_without_names_and_time_goes_on_with_them_and_back(seen, name, policy):
    world, plain = load_scenario(name).world(0), Backends(policy=policy, plane="out-of-band")
    named = plain.model_copy(update={"reward": "mine"})
    driver = Lockstep(world.spec, plain)
    simulate(world, driver, 1100)
    learner = build_learner(world.spec, named)
    learner.restore(driver.learner.state())
    assert learner.replay.size == driver.learner.replay.size > 1000
    before, after = (each.layout.outcomes(each.replay.contents()[:, :-1]) for each in (driver.learner, learner))
    np.testing.assert_equal(after, before)

    made = []
    for backends, weights in [(plain, driver.learner), (named, driver.learner), (named, learner), (plain, learner)]:
        cell = build_cell(world.spec, backends)
        cell.mode = Mode.FROZEN
        cell.load(weights.weights())
        assert policy_shape(cell.learning) == policy_shape(driver.cell.learning)
        made.append([cell.turn.actions for _ in history(load_scenario(name).world(1), cell.decide, 30)])
    np.testing.assert_allclose(made[1:], made[:1] * 3, atol=1e-5)


@given(st.lists(st.integers(0, 99), min_size=1, max_size=5))
def test_cells_that_act_together_decide_as_each_would_alone(seeds):
    described, backends = load_scenario("slicing-paper"), Backends(policy="dqn-paper", plane="out-of-band")
    weights = build_learner(described.cell_spec(), backends).weights()
    alone, together = ([build_cell(described.cell_spec(), backends) for _ in seeds] for _ in range(2))
    for cell in alone + together:
        cell.mode = Mode.FROZEN
        cell.load(weights)
    for slot in zip(*(history(described.world(seed), cell.decide, 20) for seed, cell in zip(seeds, alone))):
        for cell, (given_report, _) in zip(together, slot):
            cell.prepare(given_report)
        act(together)
        assert [cell.commit() for cell in together] == [decision for _, decision in slot]
