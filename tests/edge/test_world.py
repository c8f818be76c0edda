"""The simulated node, its figures, and the policies that do not learn."""

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from slotwise.cli.runs import run_in_process
from slotwise.controller.errors import InputError, validated
from slotwise.controller.problems.edge.percentile import PercentileRecommender
from slotwise.controller.problems.edge.problem import Edge
from slotwise.controller.problems.edge.radio import Radio
from slotwise.controller.problems.edge.spec import EdgeAllocation
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.edge import EdgeScenario
from slotwise.simulator.scenario import load_scenario
from support.edge import scenario, steady

NOISY = steady(0.2, 0.2, 0.2, noise=0.1, daily_swing=0.5)


def tail(described, policy, slots):
    return run_in_process(described.world(0), Backends(policy=policy), slots)["tail"]


def figures_of(world, allocation, slots=10):
    start = world.counts()
    for slot in range(slots):
        world.step(slot, allocation, 0)
    return world.figures(start, world.counts(), slots)


def cpu_demand(world, slots):
    return np.array([world.step(slot, world.fallback(), 0).demand_cpu_cores for slot in range(slots)])


def test_the_radio_has_the_figures_of_table_one():
    assert Radio().snr_db == pytest.approx(20.49, abs=0.005)
    assert load_scenario("edge-paper").bandwidth_bps == pytest.approx(136.39e6, abs=5e3)


def test_a_scenario_has_a_radio_or_a_bandwidth():
    assert scenario(NOISY, radio={"path_loss_db": 135}).bandwidth_bps < 80e6
    with pytest.raises(InputError, match="not both"):
        validated(EdgeScenario, {"radio": {}, "bandwidth_bps": 1e6}, "file")
    with pytest.raises(InputError, match="radio: path_loss: unknown key"):
        scenario(NOISY, radio={"path_loss": 135})


def test_the_figures_are_those_worked_out_by_hand():
    service = {"name": "a", "demand": steady(0.5, 0.25, 0.2), "min_memory_bytes": 12e9, "max_latency_seconds": 0.5}
    world = scenario(services=[service], bandwidth_bps=1e8, shortfall_cost=2).world(0)
    # CPU is a quarter short, memory is 4 GB over its floor, and bandwidth is half short and too slow.
    figures = figures_of(world, EdgeAllocation([3.0], [16e9], [1e7]))
    assert figures.pop("resources")["memory"] == pytest.approx(
        {"shortfall": 0, "waste": 0.5, "allocation": 0.5, "demand": 0.25}
    )
    assert figures == pytest.approx(
        {
            "shortfall": (0.25 + 0.5) / 3,
            "waste": 0.5 / 3,
            "violations": 1,
            "reward": -1 - (2 * 0.25 + 4 / 12 + 2 * 0.5) / 3,
            "latency_seconds": 0.8,
            "rate_mbps": 10,
            "latency_goodness": 1.6,
            "rate_goodness": 20,
        }
    )


@pytest.mark.parametrize("delay", [0, 3])
def test_the_rule_is_exact_where_demand_is_known(delay):
    described = load_scenario("edge-paper").model_copy(update={"control_delay_slots": delay})
    figures = tail(described, "rule", 400)
    assert (figures["shortfall"], figures["waste"], figures["violations"]) == (0, 0, 0)
    assert "synthetic: Azure-like" in described.world(0).notes[0]


@pytest.mark.parametrize("delay", [0, 2])
def test_the_rule_expects_an_hourly_job(delay):
    described = scenario(steady(0.1, 0.1, 0.1, job_factor=3), shortfall_cost=5, control_delay_slots=delay)
    figures = tail(described, "rule", 800)
    assert figures["shortfall"] + figures["waste"] < 0.05


def test_a_service_that_wakes_from_a_long_sleep_is_soon_served(tmp_path):
    path = tmp_path / "demand.csv"
    path.write_text("cpu\n" + "0\n" * 295 + "0.5\n" * 105)
    result = run_in_process(scenario(NOISY).world(0, [path]), Backends(policy="rule"), 400)
    assert result["tail"]["shortfall"] < 0.02


def test_a_cell_that_recalls_its_history_decides_as_the_one_that_saw_it():
    world = scenario(steady(0.1, 0.1, 0.1, job_factor=3, noise=0.05), NOISY).world(0)
    first, resumed, fresh = (Edge(world.spec) for _ in range(3))
    allocation = world.fallback()
    for slot in range(400):
        allocation = first.rule(first.observe(world.step(slot, allocation, 0), [], True), first.blocks).allocation
    saved = safetensors.numpy.load(safetensors.numpy.save(first.memory()))
    resumed.recall(saved)
    with pytest.raises(ValueError, match="percentile_total is not finite"):
        fresh.recall(saved | {"percentile_total": np.array(np.nan)})
    np.testing.assert_equal(fresh.memory(), Edge(world.spec).memory())
    with pytest.raises(ValueError, match="don't fit"):
        Edge(scenario(NOISY).world(0).spec).recall(saved)

    for slot in range(400, 424):
        report = world.step(slot, allocation, 0)
        wanted, again = (problem.rule_shares(problem.observe(report, [], True)) for problem in (first, resumed))
        np.testing.assert_allclose(again, wanted, rtol=0.03)


def test_a_higher_cost_of_shortfall_buys_less_of_it_with_more_waste():
    cheap, dear = (tail(scenario(NOISY, shortfall_cost=cost), "rule", 600) for cost in (1, 50))
    assert dear["shortfall"] < cheap["shortfall"] / 5
    assert dear["waste"] > 2 * cheap["waste"]


@pytest.mark.parametrize("demand", [NOISY, steady(0.1, 0.1, 0.1, noise=0.4, drift=0.3)])
def test_with_no_cost_given_headroom_wastes_a_fixed_part_of_what_percentile_does(demand):
    rule, usual = (tail(scenario(demand), policy, 3000) for policy in ("rule", "percentile"))
    assert 0.48 < rule["waste"] / usual["waste"] < 0.68


@given(
    uses=st.lists(st.one_of(st.just(0.0), st.floats(1e-6, 1)), min_size=1, max_size=60),
    slot_seconds=st.sampled_from([301, 20_000, 86_400]),
    earlier=st.sampled_from([0, 330]),
)
def test_percentile_is_the_decayed_ninetieth_plus_fifteen_percent(uses, slot_seconds, earlier):
    uses = np.array([0.5] * earlier + uses)
    recommender = PercentileRecommender(1, slot_seconds)
    answer = [recommender.add(np.full((1, 3), use)) for use in uses][-1]
    weights = 0.5 ** (np.arange(len(uses))[::-1] * slot_seconds / 86_400)
    exact = np.quantile(uses, 0.9, weights=weights, method="inverted_cdf")
    assert answer == pytest.approx(1.15 * exact, rel=0.006)


def test_files_become_services_on_one_clock_and_each_is_played_once(tmp_path):
    slow, short = tmp_path / "slow.csv", tmp_path / "short.csv"
    slow.write_text("time,cpu,memory,bandwidth\n0,0.1,0.1,0.1\n120,0.2,0.1,0.1\n240,0.3,0.1,0.1\n")
    short.write_text("time,memory\n0,0.5\n60,1\n")
    world = load_scenario("edge-rightsizing").world(0, [slow, short])
    assert (world.natural_slots, world.spec.slot_seconds) == (6, 60)
    expected = [[0.1, 0.1, 0.2, 0.2, 0.3, 0.3, 0.1], [0.5, 1, 0, 0, 0, 0, 0.5]]
    np.testing.assert_allclose(cpu_demand(world, 7).T / 32, expected)
    assert "memory stands in for cpu and bandwidth" in world.notes[1]


def test_in_the_papers_scenario_a_file_repeats(tmp_path):
    path = tmp_path / "requests.csv"
    path.write_text("cpu,memory,bandwidth\n0.1,0.1,0.1\n0.2,0.1,0.1\n0.3,0.1,0.1\n")
    world = load_scenario("edge-paper").world(0, [path])
    assert world.natural_slots == 50_000
    assert cpu_demand(world, 1029)[-3:, 0] / 64 == pytest.approx([0.1, 0.2, 0.3])


def test_with_no_demand_at_all_the_figures_stay_finite():
    world = scenario(steady(0, 0, 0)).world(0)
    assert figures_of(world, EdgeAllocation([4.0], [0.0], [0.0]))["waste"] == pytest.approx(0.5 / 3)
