"""Plug-ins that fail, are incomplete or do harm are never passed over in silence."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typing_extensions import get_protocol_members

from slotwise.cli.runs import run_in_process
from slotwise.controller import EdgeAllocation, EdgeReport, EdgeSpec, ServiceSpec
from slotwise.controller.assembly import build_cell
from slotwise.controller.core import plugins
from slotwise.controller.core.messages import Proposal, Source
from slotwise.controller.core.reward import RewardFunction
from slotwise.controller.errors import InputError, SlotwiseError
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.problems.quota.spec import QuotaAllocation
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.scenario import load_scenario
from support.slicing import history, part, scenario, scenarios

TIGHT = scenario(part("a", deadline_slots=3), part("b", deadline_slots=3))


@pytest.fixture
def install(monkeypatch):
    def register(group, maker):
        monkeypatch.setitem(plugins.installed(group), "mine", SimpleNamespace(load=lambda: maker))

    return register


def without(member, whole):
    return SimpleNamespace(**{name: getattr(whole, name) for name in dir(whole) if name[0] != "_" and name != member})


class Raises:
    def __init__(self, context):
        self.every = int(context.argument or 1)
        self.rule = context.problem.rule

    def act(self, observation, blocks, explore):
        if observation.slot % self.every == 0:
            raise KeyError("oops")
        return self.rule(observation, blocks)


def test_a_run_whose_policy_keeps_raising_fails_and_shows_the_exception_with_its_place(install):
    install("slicing_policies", Raises)
    with pytest.raises(SlotwiseError, match=r"KeyError\('oops'\) at .*test_plugins.py:\d+"):
        run_in_process(TIGHT.world(0), Backends(policy="mine"), 1000)


def test_a_rare_exception_is_counted_and_shown(install):
    install("slicing_policies", Raises)
    summary = run_in_process(TIGHT.world(0), Backends(policy="mine:500"), 1000)
    assert summary["total"]["policy_failures"] == 2
    assert "KeyError('oops')" in summary["notices"][0]


@pytest.mark.parametrize(
    ("group", "setting", "bundled", "member"),
    [
        (*kind, member)
        for *kind, protocol in [
            ("slicing_policies", "policy", "dqn", plugins.LearningPolicy),
            ("planes", "plane", "spare", plugins.Plane),
            ("rewards", "reward", "formula", plugins.Reward),
        ]
        for member in sorted(get_protocol_members(protocol))
    ],
)
def test_a_plug_in_that_lacks_any_member_is_refused_by_that_members_name(install, group, setting, bundled, member):
    install(group, lambda context: without(member, plugins.find(group, bundled)(context)))
    with pytest.raises(InputError, match=f"'mine' is no complete .*: it lacks {member}$"):
        Lockstep(TIGHT.cell_spec(), Backends(**{setting: "mine"}))


def test_an_incomplete_trainer_is_refused(install):
    def maker(context):
        policy = without("trainer", plugins.find("slicing_policies", "dqn")(context))
        policy.trainer = SimpleNamespace
        return policy

    install("slicing_policies", maker)
    with pytest.raises(InputError, match=r"trainer .* lacks .*update"):
        Lockstep(TIGHT.cell_spec(), Backends(policy="mine"))


def test_a_run_whose_rewards_are_not_numbers_fails_and_says_so(install):
    class NotANumber(RewardFunction):
        def reward(self, outcome):
            return outcome["formula"] * float("nan")

    install("rewards", NotANumber)
    with pytest.raises(SlotwiseError, match="the rewards were not finite"):
        run_in_process(TIGHT.world(0), Backends(policy="dqn-paper", plane="out-of-band", reward="mine"), 2000)


@pytest.mark.parametrize("seed", range(5))
def test_a_plug_in_that_loses_far_more_than_the_rule_is_replaced_even_if_it_asks_not_to_be(install, seed):
    class Lopsided:
        baseline = True

        def __init__(self, context):
            pass

        def act(self, observation, blocks, explore):
            return Proposal([blocks - 1, 1])

    install("slicing_policies", Lopsided)
    summary = run_in_process(TIGHT.world(seed), Backends(policy="mine"), 3000)
    baseline = run_in_process(TIGHT.world(seed), Backends(policy="fixed:11/1"), 3000)
    assert summary["total"]["lost"] < 100 < 5000 < baseline["total"]["lost"]
    assert "the rule decides for now" in summary["notices"][0]
    assert baseline["notices"] == []


@pytest.mark.parametrize(("most", "dedicated"), [(0.03, 0.0), (2 / 51, 0.01)])
def test_a_starving_policy_is_replaced_although_the_cell_rounds_its_small_shares(install, most, dedicated):
    asked = QuotaAllocation([1 / 51] * 4, [most] * 4, [dedicated] * 4)
    install("quota_policies", lambda context: SimpleNamespace(act=lambda *_: Proposal(asked)))
    summary = run_in_process(load_scenario("quota-sla").world(0), Backends(policy="mine"), 150)
    assert summary["total"]["fallbacks"] == 1


def test_a_dismissed_policy_stays_dismissed_in_a_cell_that_is_restored(install):
    install("slicing_policies", lambda context: SimpleNamespace(act=lambda *_: Proposal([11, 1])))
    cell, restored = (build_cell(TIGHT.cell_spec(), Backends(policy="mine")) for _ in range(2))
    list(history(TIGHT.world(0), cell.decide, 200))
    restored.safety.restore(cell.safety.state())
    assert restored.notices() == cell.notices() != []
    assert {decision.source for _, decision in history(TIGHT.world(1), restored.decide, 2000)} == {Source.GUARD}


def test_a_policy_is_not_blamed_for_slots_in_which_its_decision_was_not_applied(install):
    install("slicing_policies", Raises)
    cell, world = build_cell(TIGHT.cell_spec(), Backends(policy="mine:1000000")), TIGHT.world(0)
    for slot in range(1, 2000):
        cell.decide(world.step(slot, [0, 12], 0))
    assert (cell.safety.fallbacks, cell.overridden) == (0, 1998)


@pytest.mark.parametrize("chosen", [{}, {"policy": "rule", "reward": "llm"}])
def test_an_intent_that_nothing_would_read_is_refused(chosen):
    with pytest.raises(InputError, match="intent"):
        Lockstep(TIGHT.cell_spec(), Backends(intent="protect voice", **chosen))


@pytest.mark.parametrize("pays", [True, False])
def test_a_caller_that_never_applies_learning_blocks_is_told_that_nothing_is_learned(pays):
    cell = build_cell(TIGHT.cell_spec())

    def decide(report):
        report.learning_blocks *= pays
        return cell.decide(report)

    list(history(TIGHT.world(0), decide, 200))
    assert any("nothing is being learned" in notice for notice in cell.notices()) != pays


@given(scenarios(), st.sampled_from(["spare", "dynamic", "static:1"]))
def test_a_cell_that_carries_no_learning_traffic_learns_and_leaves_no_block_idle_for_it(described, plane):
    described = described.model_copy(update={"learning_out_of_band": True})
    cell = build_cell(described.cell_spec(), Backends(plane=plane))
    made = [decision for _, decision in history(described.world(0), cell.decide, 40)]
    assert not any(decision.learning_blocks for decision in made)
    assert cell.experience.forwarded


def test_a_plug_in_that_starves_a_node_is_replaced_though_the_kernel_rounds_its_limits_up(install):
    starving = Proposal(EdgeAllocation([1e-3], [2e9], [1e7]))
    install("edge_policies", lambda context: SimpleNamespace(act=lambda *_: starving))
    services = [ServiceSpec(name="a")]
    spec = EdgeSpec(cell_id="n", cpu_cores=16, memory_bytes=32e9, bandwidth_bps=1e9, services=services)
    cell, had = build_cell(spec, Backends(policy="mine")), starving.allocation
    for slot in range(50):
        applied = [max(had.cpu_cores[0], 0.01)], had.memory_bytes, had.bandwidth_bps
        had = cell.decide(EdgeReport(slot, *applied, [1], [1e9], [1e6])).allocation
    assert cell.safety.fallbacks == 1
    assert had.cpu_cores[0] >= 1


def test_a_plug_in_that_raises_as_it_is_built_is_named_with_the_place(install):
    install("slicing_policies", lambda context: context.problem.no_such_thing)
    with pytest.raises(InputError, match=r"'mine' could not be loaded: AttributeError.* at .*test_plugins.py:\d+$"):
        Lockstep(TIGHT.cell_spec(), Backends(policy="mine"))
