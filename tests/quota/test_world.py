"""The simulated cell, against what queueing and arithmetic say."""

import numpy as np
import pytest
from pytest import approx

from slotwise.controller import InputError
from slotwise.controller.errors import validated
from slotwise.simulator.quota.scenario import QuotaScenario
from slotwise.simulator.scenario import load_scenario
from support.needs import real_trace
from support.quota import CLEAR, by_slice, cell, tcp, under, urgent


def rates(*slices, least, sharing="proportional-fair", **quota):
    return by_slice(under(cell(*slices, seconds=10, sharing=sharing), least, **quota)[0], "served_mbps")


def group(name, slas=(), **ues):
    return {"name": name, "slas": slas, "ues": [{"count": 1, **CLEAR, **ues}]}


def test_without_quotas_ues_share_equally_or_slices_take_turns():
    slices = tcp("one"), tcp("three", 3)
    assert rates(*slices, least=[0, 0]) == approx([25, 75], rel=0.06)
    assert rates(*slices, least=[0, 0], sharing="turns") == approx([50, 50], rel=0.06)


def test_a_minimum_is_guaranteed_and_a_maximum_is_never_passed():
    slices = tcp("one"), tcp("three", 3)
    assert rates(*slices, least=[0.6, 0]) == approx([60, 40], rel=0.05)
    assert rates(*slices, least=[0, 0], most=[1, 0.4]) == approx([60, 40], rel=0.05)


def test_an_unused_minimum_goes_to_the_others_but_a_dedicated_share_and_learning_do_not():
    slices = tcp("away", present=0), tcp("bulk", 4)
    assert rates(*slices, least=[0.6, 0]) == approx([0, 100], rel=0.03)
    assert rates(*slices, least=[0.6, 0], dedicated=[0.2, 0]) == approx([0, 80], rel=0.03)
    assert rates(*slices, least=[0.6, 0], learning_blocks=5) == approx([0, 90], rel=0.03)


def test_a_block_carries_what_the_cqi_says():
    assert rates(tcp("edge", 2, cqi=7), least=[0]) == approx([100 * 1.48 / 5.55], rel=0.02)


@pytest.mark.parametrize("traffic", ["bursty", "periodic", "tcp"])
def test_light_traffic_is_served_at_its_mean_rate(traffic):
    assert rates(group("light", traffic=traffic, mbps=2, count=3), least=[0]) == approx([6], rel=0.05)


def test_the_mean_latency_is_that_of_an_mg1_queue():
    # Bursts of 25 to 75 kB on 12.5 kB a millisecond, at half load. A byte waits, and then for half of its burst.
    bursts = group("a", traffic="bursty", mbps=50, burst_bytes=50_000, queue_bytes=1e9)
    _, reports = under(cell(bursts, seconds=60), [0])
    served, latency = np.array([[report.served_bytes[0], report.mean_latency_ms[0]] for report in reports]).T
    square = 4**2 * (1 + 1 / 12)
    waiting, sending, tick = (0.5 / 4) * square / (2 * 0.5), square / 4 / 2, 0.5
    assert np.average(latency, weights=served) == approx(waiting + sending + tick, rel=0.08)


def test_what_a_full_queue_rejects_is_lost_and_breaks_a_loss_target():
    flood = group("flood", [{"loss_ratio": 0.01}], traffic="bursty", mbps=40, queue_bytes=20_000)
    figures, _ = under(cell(flood, seconds=5), [0], most=[0.1])
    assert by_slice(figures, "loss_ratio") == approx([0.75], abs=0.02)
    assert figures["sla_violations"] == 1


def test_a_queue_that_is_never_served_misses_its_latency_target():
    figures, _ = under(cell(urgent(queue_bytes=1e9), tcp("bulk"), seconds=5), [0, 0], most=[0, 1])
    assert by_slice(figures, "sla_violations") == [1, 0]


def test_a_rate_is_met_by_a_slice_that_offers_less_and_missed_by_one_that_is_held_back():
    slices = (
        group("modest", [{"rate_mbps": 50, "weight": 3}], traffic="bursty", mbps=2),
        tcp("held", slas=[{"rate_mbps": 50}]),
        tcp("each", 4, slas=[{"ue_rate_mbps": 10}]),
    )
    figures, _ = under(cell(*slices, seconds=10), [0.2, 0.2, 0.3], most=[1, 0.2, 0.3])
    assert by_slice(figures, "sla_violations") == approx([0, 1, 1], abs=0.11)
    assert figures["sla_violations"] == approx(0.4, abs=0.05)


def test_ues_come_and_go_as_the_profile_says():
    scenario = cell(tcp("crowd", 40, present=[1, 1, 0, 0], stay_seconds=0.5, mbps=0.1), cycle_seconds=20)
    ues = [report.ues[0] for report in under(scenario, [0])[1]]
    assert min(ues[:50]) == 40
    assert ues[148] == 0


def test_the_slot_changes_nothing_but_the_reports_and_a_seed_changes_the_traffic():
    scenario = load_scenario("quota-sla").model_copy(update={"seconds": 15})
    quota = [0.2, 0.2, 0.2, 0]
    fast, slow = (under(scenario.model_copy(update={"slot_seconds": slot}), quota)[0] for slot in (0.02, 1.0))
    assert 0 < fast["sla_violations"] == approx(slow["sla_violations"])
    assert fast["served_mbps"] == approx(slow["served_mbps"])
    assert under(scenario, quota, seed=1)[0]["served_mbps"] != approx(fast["served_mbps"])


def test_a_drive_test_gives_the_channel_and_a_capture_the_traffic():
    drive = real_trace("drive/B_2019.12.16_14.23.32.csv.gz")
    scenario = cell(group("car", traffic="bursty", mbps=1, drive_test=drive), seconds=120)
    figures, reports = under(scenario, [0], traces=[real_trace("tractor_urllc_05_18.csv")])
    assert np.ptp([report.cqi[0] for report in reports]) >= 3
    assert figures["served_mbps"] == approx(1, rel=0.5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"slices": [group("a", traffic="bursty")]}, "needs mbps"),
        ({"slices": [group("a", traffic="bursty", mbps=1e5, burst_bytes=20)]}, "bursts a second"),
        ({"slices": [tcp("a", uplink=True)]}, "needs uplink_bps"),
        ({"slices": [tcp("a", slas=[{"weight": 2}])]}, "an SLA needs one of"),
        ({"slices": [tcp("a", slas=[{"loss_ratio": 0.1}])], "reports": []}, "needs lost_bytes"),
        ({"slices": [tcp("a", slas=[{"ue_rate_mbps": 1}])], "reports": []}, "needs ues"),
        ({"slices": [tcp("a", slas=[{"rate_mbps": 1, "uplink": True}])]}, "the uplink needs"),
        ({"slices": [tcp(name) | {"floor_share": 0.6} for name in "ab"]}, "add up to 1.2"),
        ({"slot_seconds": 0.0125}, "whole number of milliseconds"),
    ],
)
def test_a_bad_scenario_is_refused_with_its_cause(change, message):
    with pytest.raises(InputError, match=message):
        validated(QuotaScenario, {"blocks": 50, "link_bps": 1e8, "slices": [tcp("a")], **change}, "scenario")
