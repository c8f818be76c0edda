import math
import pickle
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.backends.algorithms.network import parameter_count
from slotwise.backends.planes.fixed import OutOfBand
from slotwise.backends.planes.spare import Spare
from slotwise.backends.policies.dqn import Dqn
from slotwise.controller.assembly import build_cell
from slotwise.controller.core.cell import Cell, Mode
from slotwise.controller.core.messages import Budget, Proposal, Source, Weights
from slotwise.controller.core.plugins import Context
from slotwise.controller.errors import InputError, ReportError, StaleReportError
from slotwise.controller.problems.slicing.problem import Slicing, SlicingTwin
from slotwise.controller.problems.slicing.spec import SlicingReport
from slotwise.controller.settings.backends import Backends
from support.slicing import PAPER_SIZES, history, part, scenario, scenarios

PLANES = st.sampled_from(["spare", "dynamic", "static:1", "out-of-band"])
TERSE = {"reports_loss": False, "reports_latency": False}
GOOD = SlicingReport(100, [6, 6], [512.0, 0.0], [1024.0, 512.0])


def cell_for(described, **chosen):
    return build_cell(described.cell_spec(), Backends(**chosen))


class Scripted(Dqn):
    """A test double: a monitored policy whose allocation is a function that the test gives."""

    is_rule = False

    def __init__(self, problem, script, needed):
        super().__init__(Context(problem))
        self.script, self.needed = script, needed
        self.horizon_slots, self.sampled = 2, []

    def act(self, observation, blocks, explore):
        proposal = super().act(observation, blocks, explore)
        return Proposal(self.script(proposal.allocation), proposal.memo, self.needed)

    def sample(self, steps):
        self.sampled.append(list(steps))
        return super().sample(steps)


def scripted(described, script=lambda allocation: allocation, plane=OutOfBand, needed=None):
    problem = Slicing(described.cell_spec())
    return Cell(
        problem, "double", Scripted(problem, script, needed), Scripted(problem, script, needed), plane(Context(problem))
    )


@given(scenarios(count=2) | scenarios(), st.sampled_from(["dqn", "dqn-paper", "fixed", "random"]), PLANES)
def test_no_decision_exceeds_capacity_or_breaks_a_floor(described, policy, plane):
    cell = cell_for(
        described, policy=policy if len(described.slices) == 2 else policy.removesuffix("-paper"), plane=plane
    )
    for _, decision in history(described.world(0), cell.decide, 120):
        assert sum(decision.allocation) + decision.learning_blocks <= described.blocks
        assert all(blocks >= one.min_blocks for blocks, one in zip(decision.allocation, described.slices, strict=True))
    assert cell.policy_failures == 0


@given(st.lists(st.integers(-5, 30) | st.floats(), max_size=4))
def test_the_guard_makes_any_proposal_feasible(proposed):
    cell = scripted(scenario(part("a", min_blocks=2), part("b"), **TERSE), lambda _: proposed)
    first, second = cell.decide(GOOD).allocation
    assert (type(first), type(second)) == (int, int)
    assert first >= 2 and second >= 0 and first + second <= 12


@given(
    scenarios(), PLANES.filter(lambda plane: plane != "out-of-band"), st.randoms(use_true_random=False), st.booleans()
)
def test_no_sample_arrives_unpaid(described, plane, random, pinned):
    described = described.model_copy(update={"sample_price_blocks": 3 if pinned else None})
    cell, granted, paid_blocks, cost_blocks = cell_for(described, plane=plane), {}, 0, 0

    def decide(report):
        nonlocal paid_blocks
        # A cell that sometimes withholds what was granted, and sometimes claims blocks that were not.
        unused = described.blocks - sum(report.applied_blocks)
        report.learning_blocks = random.choice([0, report.learning_blocks, unused])
        paid_blocks += min(report.learning_blocks, granted.get(report.slot, 0))
        decision = cell.decide(report)
        granted[decision.apply_slot] = decision.learning_blocks
        return decision

    for _ in history(described.world(0), decide, 100):
        cost_blocks += len(cell.experience.collect()) / described.block_bytes
        assert (3 * cell.experience.forwarded if pinned else cost_blocks) <= paid_blocks + 1e-6


@given(st.integers(0, 4), st.lists(st.sampled_from([1] * 12 + [0, -1, -3, 2, 3, 9, -500]), min_size=60, max_size=200))
def test_gaps_repeats_and_reordering_never_make_a_false_transition(delay, moves):
    cell, slot = scripted(scenario(control_delay_slots=delay, **TERSE)), 10**6
    for move in [*moves, 100, *[1] * 12]:
        try:
            cell.decide(replace(GOOD, slot=slot + move))
            slot += move
        except StaleReportError:
            assert -64 <= move < 0
    assert cell.learning.sampled
    for steps in cell.learning.sampled:
        start = steps[0].before.slot
        for offset, step in enumerate(steps):
            assert step.before.slot == step.decision.slot == start + offset
            assert step.after.slot == step.decision.apply_slot == start + offset + 1 + delay


def test_a_repeated_report_gets_the_same_decision_and_counts_once():
    cell = cell_for(scenario(**TERSE), policy="random")
    assert cell.decide(GOOD) == cell.decide(GOOD)
    assert (sum(cell.decisions.values()), cell.repeats) == (1, 1)


def test_slot_numbers_may_wrap_without_a_gap():
    cell = cell_for(scenario(slot_modulus=10_240, **TERSE))
    assert [cell.decide(replace(GOOD, slot=slot)).apply_slot for slot in (10_238, 10_239, 0)] == [10_239, 0, 1]
    assert cell.gaps == 0
    with pytest.raises(StaleReportError):
        cell.decide(replace(GOOD, slot=10_239))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"backlog_bytes": [1.0, math.nan]}, r"backlog_bytes\[1\]"),
        ({"served_bytes": [-1.0, 0.0]}, r"served_bytes\[0\]"),
        ({"served_bytes": [math.inf, 0.0]}, r"served_bytes\[0\]"),
        ({"backlog_bytes": [1.0]}, "backlog_bytes: expected 2"),
        ({"lost_bytes": [0.0, 0.0]}, "lost_bytes: the cell was not opened as reporting"),
        ({"applied_blocks": [7, 6]}, "applied_blocks"),
        ({"learning_blocks": -1}, "learning_blocks"),
        ({"slot": -1}, "slot"),
        ({"slot": 100.5}, "slot: must be a whole number"),
        ({"applied_blocks": [5.5, 6]}, r"applied_blocks\[0\]: must be a whole number"),
        ({"served_bytes": [1.0, "2"]}, r"served_bytes\[1\]"),
        ({"served_bytes": [1.0, 10**400]}, r"served_bytes\[1\]"),
        ({"served_bytes": np.array(1.0)}, "served_bytes: must be a list"),
        ({"served_bytes": None}, "served_bytes: must be a list"),
    ],
)
def test_a_malformed_report_is_refused_by_field_and_changes_nothing(change, named):
    cell, untouched = (cell_for(scenario(**TERSE)) for _ in range(2))
    with pytest.raises(ReportError, match=named):
        cell.decide(replace(GOOD, **change))
    assert cell.decide(GOOD) == untouched.decide(GOOD)


@pytest.mark.parametrize("policy", ["dqn", "dqn-paper"])
def test_a_report_in_numpys_types_gets_the_decision_of_a_plain_one(policy):
    described = scenario(reports_latency_range=True, control_delay_slots=2)
    cell, other = (cell_for(described, policy=policy) for _ in range(2))
    for report, decision in history(described.world(0), cell.decide, 100):
        arrays = {name: np.array(value)[()] for name, value in asdict(report).items()}
        assert other.decide(SlicingReport(**arrays)) == decision
    assert cell.experience.collect() == other.experience.collect() != b""


@pytest.mark.parametrize("script", [tuple, np.array, lambda blocks: [float(count) for count in blocks]])
def test_a_policy_that_answers_in_other_types_is_followed_and_still_pays_for_learning(script):
    runs = []
    for each in (script, list):
        cell = scripted(scenario(), each, Spare)
        made = [decision for _, decision in history(scenario().world(0), cell.decide, 200)]
        runs.append(made)
        assert cell.experience.forwarded and not cell.policy_failures
    assert runs[0] == runs[1]


@pytest.mark.parametrize("needed", [(1, 1), np.ones(2), [], [1], [math.nan, 1], [math.inf, -math.inf]])
def test_whatever_a_policy_says_that_it_needs_the_cell_decides(needed):
    cell = scripted(scenario(), plane=Spare, needed=needed)
    made = [decision for _, decision in history(scenario().world(0), cell.decide, 200)]
    assert {sum(decision.allocation) + decision.learning_blocks for decision in made} == {12}
    assert cell.experience.forwarded


def test_a_plane_may_build_on_a_bundled_one_and_count_in_numpys_numbers():
    class OneBlock(Spare):
        def budget(self, observation, wanted_blocks, granted_blocks):
            return Budget(reserved=np.int64(1))

    cell = scripted(scenario(), plane=OneBlock)
    made = [decision for _, decision in history(scenario().world(0), cell.decide, 50)]
    assert {(sum(each.allocation), each.source, type(each.learning_blocks)) for each in made} == {
        (11, Source.POLICY, int)
    }
    assert cell.experience.forwarded


def test_what_a_policy_is_given_can_be_pickled():
    cell = scripted(scenario())
    list(history(scenario().world(0), cell.decide, 20))
    step = cell.learning.sampled[-1][0]
    copy = pickle.loads(pickle.dumps(step))
    assert copy.decision == step.decision
    assert copy.after.slices[1].mean == step.after.slices[1].mean > 0


def test_learning_uses_what_was_applied_rather_than_what_was_decided():
    cell = cell_for(scenario(**TERSE), policy="dqn-paper", plane="out-of-band")
    cell.load(Weights(1, {"q": np.zeros(parameter_count(PAPER_SIZES), np.float32), "epsilon": np.zeros(1)}))
    assert cell.decide(GOOD).allocation == [7, 5]
    cell.decide(replace(GOOD, slot=101, applied_blocks=[5, 7]))
    cell.decide(replace(GOOD, slot=102, applied_blocks=[0, 12]))
    (row,) = cell.learning.layout.decode(cell.experience.collect())
    assert row[PAPER_SIZES[0]] == 2
    assert cell.overridden == 2


@pytest.mark.parametrize("flat", [np.full(parameter_count(PAPER_SIZES), np.nan), np.zeros(7)])
def test_weights_that_are_not_finite_or_do_not_fit_never_go_live(flat):
    cell = cell_for(scenario(**TERSE), policy="dqn-paper")
    with pytest.raises(InputError, match="version 3"):
        cell.load(Weights(3, {"q": flat, "epsilon": np.zeros(1)}))
    assert cell.decide(GOOD).policy_version == 0


@pytest.mark.parametrize(("script", "failure"), [(lambda _: 1 / 0, "ZeroDivisionError"), (lambda _: None, "TypeError")])
def test_a_policy_that_raises_or_answers_nonsense_is_replaced_by_the_rule_and_counted(script, failure):
    cell = scripted(scenario(**TERSE), script)
    decision = cell.decide(GOOD)
    assert (decision.source, sum(decision.allocation)) == (Source.GUARD, 12)
    assert failure in cell.last_policy_failure


def test_a_policy_worse_than_the_rule_is_set_aside_until_it_recovers():
    described = scenario(part("a", deadline_slots=3), part("b", deadline_slots=3))
    broken = False
    cell, world = scripted(described, lambda allocation: [12, 0] if broken else allocation), described.world(0)
    sources = []
    for report, decision in history(world, cell.decide, 9000):
        # It breaks while the twin rests.
        broken = 3000 <= report.slot < 6000
        sources.append(decision.source)
    assert set(sources[:3000]) == set(sources[8000:]) == {Source.POLICY}
    assert set(sources[3030:6000]) == {Source.GUARD}
    assert cell.safety.fallbacks == 1
    assert world.link.queues[1].lost < 100


def test_in_shadow_the_rule_decides_while_the_policy_learns_and_is_compared():
    described = scenario(part("a", deadline_slots=3), part("b", deadline_slots=3))
    cell = scripted(described, lambda _: [12, 0])
    cell.mode = Mode.SHADOW
    assert {decision.source for _, decision in history(described.world(0), cell.decide, 500)} == {Source.RULE}
    assert cell.experience.forwarded > 450
    assert cell.safety.policy_qos_lost > 1000 > 100 * cell.safety.rule_qos_lost


@given(scenarios(may_fade=False))
def test_the_twin_of_a_cell_that_reports_everything_loses_what_the_cell_does(described):
    full = described.model_copy(update={"reports_loss": True, "reports_latency": True, "reports_block_bytes": True})
    world = full.world(0)
    problem = Slicing(world.spec)
    twin = SlicingTwin(world.spec)
    for slot in range(100):
        report = world.step(slot, world.fallback(), 0)
        modelled = twin.step(slot, problem.observe(report, [], True), world.fallback())
        assert modelled.lost_bytes == pytest.approx(report.lost_bytes)


def test_a_frozen_cell_sends_no_samples():
    cell = cell_for(scenario())
    cell.mode = Mode.FROZEN
    assert not any(decision.learning_blocks for _, decision in history(scenario().world(0), cell.decide, 200))
    assert cell.experience.forwarded == 0
