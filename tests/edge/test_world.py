"""The simulated node, its figures, and the policies that do not learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.cli.runs import run_in_process
from slotwise.controller.assembly import build_cell
from slotwise.controller.errors import InputError, validated
from slotwise.controller.problems.edge.radio import Radio
from slotwise.controller.problems.edge.spec import EdgeAllocation
from slotwise.controller.problems.edge.vpa import Autoscaler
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
    figures = tail(described, "rule", 800)["resources"]["cpu"]
    assert figures["shortfall"] + figures["waste"] < 0.05


def test_a_higher_cost_of_shortfall_buys_less_of_it_with_more_waste():
    cheap, dear = (tail(scenario(NOISY, shortfall_cost=cost), "rule", 600)["resources"]["cpu"] for cost in (1, 50))
    assert dear["shortfall"] < cheap["shortfall"] / 5
    assert dear["waste"] > 2 * cheap["waste"]


def test_with_no_cost_given_cpu_falls_short_in_about_one_slot_of_twenty():
    world = scenario(NOISY).world(0)
    cell, allocation, short = build_cell(world.spec, Backends(policy="rule")), world.fallback(), []
    for slot in range(2000):
        report = world.step(slot, allocation, 0)
        short.append(report.demand_cpu_cores > report.applied_cpu_cores)
        allocation = cell.decide(report).allocation
    assert 0.03 < np.mean(short) < 0.07


@given(
    uses=st.lists(st.one_of(st.just(0.0), st.floats(1e-4, 1)), min_size=1, max_size=60),
    slot_seconds=st.sampled_from([301, 20_000, 86_400]),
    earlier=st.sampled_from([0, 330]),
)
def test_percentile_is_the_decayed_ninetieth_plus_fifteen_percent(uses, slot_seconds, earlier):
    uses = np.array([0.5] * earlier + uses)
    autoscaler = Autoscaler(1, slot_seconds)
    answer = [autoscaler.add(np.full((1, 3), use)) for use in uses][-1][0, 0]
    weights = 0.5 ** (np.arange(len(uses))[::-1] * slot_seconds / 86_400)
    exact = np.quantile(uses, 0.9, weights=weights, method="inverted_cdf")
    assert answer == pytest.approx(1.15 * exact, rel=0.026)


@pytest.mark.parametrize(("quiet_days", "expected"), [(0, 10), (2, 10), (4, 1)])
def test_for_memory_percentile_counts_only_daily_peaks(quiet_days, expected):
    autoscaler = Autoscaler(1, 3600)
    for use in ([1] * 23 + [10]) * 3 + [1] * 24 * quiet_days:
        cpu, memory, _ = autoscaler.add(np.full((1, 3), float(use)))[0]
    assert (cpu, memory) == (pytest.approx(1.15, rel=0.026), pytest.approx(1.15 * expected))


def test_files_become_services_on_one_clock_and_each_is_played_once(tmp_path):
    slow, short = tmp_path / "slow.csv", tmp_path / "short.csv"
    slow.write_text("time,cpu,memory,bandwidth\n0,0.1,0.1,0.1\n120,0.2,0.1,0.1\n240,0.3,0.1,0.1\n")
    short.write_text("time,cpu\n0,0.5\n60,1\n")
    world = load_scenario("edge-rightsizing").world(0, [slow, short])
    assert (world.natural_slots, world.spec.slot_seconds) == (6, 60)
    expected = [[0.1, 0.1, 0.2, 0.2, 0.3, 0.3, 0.1], [0.5, 1, 0, 0, 0, 0, 0.5]]
    np.testing.assert_allclose(cpu_demand(world, 7).T / 32, expected)
    assert load_scenario("edge-rightsizing").world(0, [short]).spec.unmanaged == ("bandwidth", "memory")


def test_in_the_papers_scenario_a_file_repeats(tmp_path):
    path = tmp_path / "requests.csv"
    path.write_text("cpu,memory,bandwidth\n0.1,0.1,0.1\n0.2,0.1,0.1\n0.3,0.1,0.1\n")
    world = load_scenario("edge-paper").world(0, [path])
    assert world.natural_slots == 50_000
    assert cpu_demand(world, 1029)[-3:, 0] / 64 == pytest.approx([0.1, 0.2, 0.3])


def test_with_no_demand_at_all_the_figures_stay_finite():
    world = scenario(steady(0, 0, 0)).world(0)
    assert figures_of(world, EdgeAllocation([4.0], [0.0], [0.0]))["waste"] == pytest.approx(0.5 / 3)
