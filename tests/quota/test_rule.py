"""The rule, the limits on every decision, and what the operator is told."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from slotwise.controller import Backends, InputError, QuotaReport, QuotaSpec, ReportError
from slotwise.controller.assembly import build_cell
from support.quota import by_slice, cell, controlled, tcp, under, urgent

BULK = tcp("bulk", 8)


def owed(name, mbps, weight=1, **more):
    return tcp(name, slas=[{"rate_mbps": mbps, "weight": weight}], **more)


@pytest.mark.parametrize("reports", [[], ["ues", "cqi"], ["mean_latency_ms"], ["late_ratio", "used_blocks"]])
@pytest.mark.parametrize(("slot_seconds", "sharing"), [(0.01, "turns"), (1, "turns"), (1, "proportional-fair")])
def test_a_latency_sla_is_kept_at_no_cost_whatever_is_reported(reports, slot_seconds, sharing):
    slices = urgent(mbps=8, burst_bytes=12_000), *(tcp(name, 3) for name in "abc")
    scenario = cell(*slices, reports=reports, slot_seconds=slot_seconds, sharing=sharing)
    free, result = under(scenario, [0] * 4)[0], controlled(scenario)[0]
    assert free["sla_violations"] > 0.3
    assert result.tail["sla_violations"] == 0
    assert result.total["best_effort_mbps"] > 0.98 * free["best_effort_mbps"]


def test_one_quota_serves_the_direction_that_needs_more():
    both = tcp("both", slas=[{"rate_mbps": 10}, {"rate_mbps": 10, "uplink": True}])
    both["ues"] += tcp("", uplink=True)["ues"]
    bulk = BULK | {"ues": BULK["ues"] + tcp("", 8, uplink=True)["ues"]}
    result, _ = controlled(cell(both, bulk, uplink_bps=20e6))
    assert result.tail["sla_violations"] == 0
    assert 0.5 < by_slice(result.tail, "min_share")[0] < 0.65


def test_a_rate_is_kept_with_little_to_spare_and_best_effort_gets_the_rest():
    result, _ = controlled(cell(owed("firm", 30), tcp("each", 3, slas=[{"ue_rate_mbps": 5}]), tcp("bulk", 2)))
    assert result.tail["sla_violations"] == 0
    assert result.tail["best_effort_mbps"] > 42


def test_a_slice_is_not_held_to_its_rate_when_nobody_else_is_waiting():
    result, _ = controlled(cell(owed("firm", 30, count=3), tcp("bulk", mbps=1)))
    assert by_slice(result.tail, "served_mbps")[0] > 90


@pytest.mark.parametrize("reports", [[], ["used_blocks"]])
def test_a_rate_is_kept_on_a_channel_that_is_far_worse_than_the_cell_said(reports):
    result, _ = controlled(cell(owed("far", 12, cqi=7), BULK, reports=reports, seconds=40))
    assert result.tail["sla_violations"] == 0


def test_when_not_all_fit_whole_slas_are_kept_by_weight_and_the_blocks_that_are_named_would_do():
    slices = owed("gold", 50, 5), owed("bronze", 45, 1), owed("silver", 25, 2), BULK
    result, served = controlled(cell(*slices))
    assert by_slice(result.tail, "sla_violations") == [0, 1, 0, 0]
    figures = served.problem.figures()
    assert (figures["sla_met"], figures["sla_given_up"]) == ([1, 0, 1, 1], [0, 1, 0, 0])
    missing = round(figures["sla_missing_blocks"][1])
    assert served.notices() == [
        f"the SLA of 'bronze' (45 Mbit/s) is given up for want of blocks; about {missing} more would keep it"
    ]
    assert 10 <= missing <= 22
    larger = cell(*slices, blocks=50 + missing, link_bps=2e6 * (50 + missing))
    assert controlled(larger)[0].tail["sla_violations"] == 0


def test_one_heavy_sla_is_kept_before_a_light_one_that_is_cheaper():
    result, _ = controlled(cell(owed("heavy", 75, 10, count=3), owed("light", 30, 6), BULK))
    assert by_slice(result.tail, "sla_violations") == [0, 1, 0]


def test_a_ceiling_that_is_too_low_is_named_as_the_cause():
    _, served = controlled(cell(owed("firm", 50) | {"ceiling_share": 0.3}, BULK, seconds=5))
    assert "over its ceiling_share" in served.notices()[0]


def test_a_latency_slice_that_floods_the_cell_does_not_starve_best_effort():
    result, _ = controlled(cell(tcp("flood", 2, slas=[{"latency_ms": 5}]), BULK, seconds=60))
    assert result.tail["best_effort_mbps"] > 30


def test_a_small_standing_backlog_at_its_quota_is_a_missed_rate():
    """TCP on the sending host keeps its queue short, however starved it is."""
    slices = [{"name": "firm", "slas": [{"rate_mbps": 50}]}]
    served = build_cell(QuotaSpec(cell_id="c", blocks=50, link_bps=1e8, slot_seconds=1, slices=slices))
    for slot in range(6):
        served.decide(QuotaReport(slot, [0.2], [1], [0], [3000], [2.5e6]))
    assert served.problem.figures()["sla_met"] == [0]


def test_headroom_is_remembered_by_name_and_forgotten_when_the_sla_changes():
    _, served = controlled(cell(urgent(), urgent("other", mbps=12), BULK))
    changed = urgent() | {"slas": [{"latency_ms": 5}]}
    later = build_cell(cell(BULK, urgent("other"), changed).cell_spec()).problem
    later.recall(served.problem.memory())
    assert [need.log_headroom for need in later.needs] == [served.problem.needs[1].log_headroom, 0]
    assert later.needs[0].log_headroom


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"cqi": [16]}, r"cqi\[0\]"),
        ({"applied_min_share": [20]}, r"applied_min_share\[0\]"),
        ({"ues": [1]}, "ues"),
        ({"backlog_bytes": [-1]}, "backlog_bytes"),
    ],
)
def test_a_bad_report_is_refused_by_its_field(change, field):
    good = {"applied_min_share": [0], "backlog_bytes": [0], "cqi": [9]}
    report = QuotaReport(0, applied_max_share=[1], applied_dedicated_share=[0], served_bytes=[0], **good | change)
    with pytest.raises(ReportError, match=field):
        build_cell(cell(urgent(), reports=["cqi"]).cell_spec()).decide(report)


@pytest.mark.parametrize("policy", ["static:50", "static:60/60", "static:30-20/0", "static:a/b", "headroom:0"])
def test_a_bad_argument_of_a_baseline_is_refused(policy):
    with pytest.raises(InputError, match=policy.partition(":")[0]):
        build_cell(cell(urgent(), BULK).cell_spec(), Backends(policy=policy))


def test_a_static_policy_applies_the_quota_that_it_is_given():
    allocation = controlled(cell(urgent(), BULK, seconds=1), "static:30-60/10")[1].last_decision.allocation
    assert (allocation.min_share, allocation.max_share) == (approx([0.3, 0.1]), approx([0.6, 1]))


AMOUNTS = st.sampled_from([0, 1e-9, 1, 1500, 1e6, 1e15])
SLAS = st.sampled_from(
    [
        {"rate_mbps": 1e-6},
        {"rate_mbps": 30, "weight": 1e6},
        {"ue_rate_mbps": 1e9, "window_seconds": 0.001},
        {"latency_ms": 0.01, "latency_percent": 100},
        {"latency_ms": 20, "rate_mbps": 5, "weight": 1e-6},
        {"loss_ratio": 0},
    ]
)
SLICES = st.fixed_dictionaries(
    {
        "slas": st.lists(SLAS, max_size=2),
        "floor_share": st.sampled_from([None, 0, 0.2]),
        "ceiling_share": st.sampled_from([0.25, 1]),
        "dedicated_share": st.sampled_from([0, 0.1]),
        "queue_limit_bytes": st.just(1e5),
    }
)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.lists(SLICES, min_size=1, max_size=4), st.sampled_from([1, 6, 273]), st.booleans(), st.data())
def test_whatever_is_reported_decisions_fit_keep_the_bounds_and_move_smoothly(parts, blocks, rich, data):
    optional = ["ues", *["used_blocks", "lost_bytes", "mean_latency_ms", "slowest_ue_mbps"] * rich]
    slices = [{"name": str(index), **part} for index, part in enumerate(parts)]
    spec = QuotaSpec(
        cell_id="c", blocks=blocks, link_bps=1e8, slot_seconds=1, max_step_share=0.1, slices=slices, reports=optional
    )
    served, count = build_cell(spec, Backends(policy="dqn")), len(parts)
    applied, learning_blocks, history = [[0] * count, [1] * count, [0] * count], 0, []
    for slot in range(8):
        columns = {name: [data.draw(AMOUNTS)] * count for name in ["backlog_bytes", "served_bytes", *optional]}
        decision = served.decide(QuotaReport(slot, *applied, learning_blocks=learning_blocks, **columns))
        quota, learning_blocks = decision.allocation, decision.learning_blocks
        applied = [quota.min_share, quota.max_share, quota.dedicated_share]
        least, most, dedicated = np.array(applied)
        assert least.sum() + learning_blocks / blocks <= 1 + 1e-6
        assert (least >= np.array(spec.floors) - 1e-9).all()
        assert (dedicated <= least).all() and (least <= most).all()
        assert (most <= [part["ceiling_share"] for part in parts]).all()
        assert dedicated.tolist() == [part["dedicated_share"] for part in parts]
        history.append(np.array(applied))
    assert all(abs(after - before).max() <= 0.1 + 1e-6 for before, after in pairwise(history))
    assert served.policy_failures == 0
    assert np.isfinite(list(served.problem.figures().values())).all()
