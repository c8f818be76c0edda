import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.controller.assembly import build_cell
from slotwise.controller.problems.slicing.problem import Slicing
from slotwise.controller.problems.slicing.rule import apportion
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.clairvoyant import run_clairvoyant
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario
from support.slicing import history, part, scenario, scenarios


def run(described, policy, slots):
    world = described.world(0)
    return simulate(world, build_cell(world.spec, Backends(policy=policy)), slots).total


def observations(described, allocation, slots):
    world = described.world(0)
    problem = Slicing(world.spec)
    for slot in range(slots):
        arrivals = world.coming[0]
        yield arrivals, world, problem.observe(world.step(slot, allocation, 0), [], slot > 0)


@pytest.mark.parametrize("policy", ["rule", "fixed:6/9"])
def test_the_papers_scenario_needs_no_learning(policy):
    assert run(load_scenario("slicing-paper"), policy, 20_000)["lost"] == 0


@given(scenarios())
def test_the_rule_hands_out_every_block_and_never_needs_the_guard(described):
    world = described.world(0)
    for _, decision in history(world, build_cell(world.spec, Backends(policy="rule")).decide, 60):
        assert (sum(decision.allocation), decision.source.name) == (described.blocks, "RULE")


def test_in_overload_the_rule_lets_the_lighter_slice_lose():
    light, heavy = part("light", 14, deadline_slots=20), part("heavy", 14, deadline_slots=20, weight=3)
    slices = run(scenario(light, heavy, control_delay_slots=3), "rule", 5000)["slices"]
    assert slices["heavy"]["lost"] == 0 < slices["light"]["lost"]


def test_a_scheduler_that_sees_ahead_loses_far_less_than_the_rule_under_delay():
    stale = load_scenario("slicing-stale")
    assert run_clairvoyant(stale, 0, 10_000).total["qos_loss"] < run(stale, "rule", 10_000)["qos_loss"] / 10


def test_arrivals_and_expiry_follow_from_backlog_and_served_bytes_alone():
    terse = scenario(part("a", 12, deadline_slots=5), reports_loss=False, reports_latency=False)
    estimated = 0
    for slot, (arrivals, world, seen) in enumerate(observations(terse, [5], 500)):
        estimated += seen.slices[0].lost
        if slot > 10:
            assert seen.slices[0].arrivals == arrivals[0]
            assert max(seen.slices[0].urgent, 0) == world.link.queues[0].falling_due(5)[0]
    assert estimated == pytest.approx(world.link.queues[0].lost, abs=10)
    assert estimated > 300


@pytest.mark.parametrize("carried", [0.4, 1.8])
def test_what_a_block_carries_is_learned_from_served_bytes(carried):
    faded = scenario(part("a", 50, channel={"least": carried, "greatest": carried}))
    *_, (_, _, seen) = observations(faded, [10], 200)
    assert seen.slices[0].efficiency == pytest.approx(carried, rel=0.05)


def test_absurd_reports_spoil_neither_the_ages_nor_the_forecast_for_long():
    described = scenario(part("a", 12, deadline_slots=5), block_bytes=1)
    world, problem = described.world(0), Slicing(described.cell_spec())
    for slot in range(3000):
        report = world.step(slot, [5], 0)
        if 2000 <= slot < 2003:
            report.served_bytes = [1e15]
        state = problem.observe(report, [], True).slices[0]
    assert state.urgent == pytest.approx(world.link.queues[0].falling_due(5)[0], abs=1e-3)
    assert state.mean == pytest.approx(6, abs=1)


@given(st.integers(0, 1000), st.lists(st.integers(0, 50), min_size=1).filter(any))
def test_apportioning_is_exact_and_within_a_block_of_the_shares(blocks, shares):
    parts = apportion(blocks, shares)
    assert sum(parts) == blocks
    assert all(abs(given - blocks * share / sum(shares)) <= 1 for given, share in zip(parts, shares))
