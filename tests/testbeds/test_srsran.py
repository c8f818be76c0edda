import itertools
import random
from contextlib import closing

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from slotwise.controller.bridge import testbed as protocol
from slotwise.controller.errors import InputError
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.problems.quota.spec import QuotaAllocation
from slotwise.controller.settings.backends import Backends
from support.bridge import RULE, example, plug_in
from support.gnb_scheduler import Ue
from support.service import eventually
from support.srsran import Gnb

OPEN = {1: (0, 100), 2: (0, 100)}
CAPPED = {1: (50, 50), 2: (50, 50)}
# Written by hand from the JSON generators, less most fields that we don't read.
SRSRAN = (
    '{"cells":[{"cell_metrics":{"average_latency":12,"latency_histogram":[2000,0]},"event_list":[{"event_type":'
    '"ue_create","rnti":17922,"slot":"12.3"}],"ue_list":[{"bsr":0,"dl_brate":8000000.0,"dl_bs":52000,"pci":1,'
    '"rnti":17921,"ta_ns":null},{"cqi":15,"dl_brate":0.0,"dl_bs":0,"pci":1,"rnti":17922}]}],"timestamp":"1"}'
)
OCUDU = (
    '{\n  "cells": [{"cell_metrics": {"pci": 1}, "ue_list": [{"cqi": -1, "dl_brate": 8000000.0, "dl_bs": 52000,\n'
    '  "pci": 1, "rnti": 17921, "ta_ns": 0.0, "ue": 0}]}],\n  "timestamp": "1"\n}'
)


def described(gnb, quotas=OPEN, sds=(1, 2)):
    table = example("srsran", **gnb.table)
    table["slices"][1]["slas"] = [{"rate_mbps": 1}]
    for part, (least, most), sd in zip(table["slices"], quotas.values(), sds):
        part |= {"sd": sd, "min_prb_policy_ratio": least, "max_prb_policy_ratio": most}
    return table


def minimums(*shares):
    return QuotaAllocation(list(shares), [1.0] * len(shares), [0.0] * len(shares))


def subscribed(gnb, table):
    testbed = plug_in("srsran", table)
    eventually(lambda: testbed.read() or gnb.subscribers)
    return closing(testbed)


def next_report(gnb, testbed):
    gnb.period()
    return eventually(testbed.read, pause=0)


@pytest.mark.parametrize("metrics", [SRSRAN, OCUDU])
def test_metrics_are_read_and_commands_written_byte_for_byte(metrics):
    with Gnb(CAPPED) as gnb, subscribed(gnb, described(gnb, CAPPED)) as testbed:
        gnb.send(metrics)
        report = eventually(testbed.read)
        assert (report.backlog_bytes, report.served_bytes) == ([52_000, 0], [100_000, 0])
        assert (report.cqi[0], report.applied_min_share) == (0, [0.5, 0.5])
        testbed.apply(QuotaAllocation([0.75, 0.25], [1.0, 0.5], [0.0, 0.0]), 0)
    quota = (
        '{"cmd":"rrm_policy_ratio_set","policies":{"resourceType":"PRB","rRMPolicyMemberList":'
        '[{"plmn":"00101","sst":1,"sd":%d}],"min_prb_policy_ratio":%d,"max_prb_policy_ratio":%d}}'
    )
    unknown_minimums_first = (1, 0, 100), (2, 0, 50)
    assert gnb.commands == [
        '{"cmd":"metrics_subscribe"}',
        *(quota % each for each in (*unknown_minimums_first, (2, 25, 50), (1, 75, 100))),
    ]


@pytest.mark.parametrize("blocks", [25, 100, 273])
def test_every_quota_carries_its_blocks_and_the_minimums_never_pass_100_percent(blocks):
    with Gnb(CAPPED, blocks) as gnb, subscribed(gnb, described(gnb, CAPPED)) as testbed:

        @given(st.integers(2, blocks - 2))
        def check(first):
            testbed.apply(minimums(first / blocks, 1 - first / blocks), 0)
            for (least, _), asked in zip(gnb.quotas.values(), (first, blocks - first)):
                assert abs(int(least / 100 * blocks) - asked) <= 1 + blocks / 100 and least
            assert gnb.greatest_sum <= 100

        check()


@pytest.mark.parametrize(
    ("least", "measured"),
    [((96, 2), (8.2, 1.0)), ((96, 0), (8.2, 41.7)), ((96, 2), (8.2, 1.0, 20.2, 20.4)), ((30, 30), (15.0, 15.0))],
)
def test_the_test_double_gives_each_ue_the_blocks_that_the_real_gnb_gave(least, measured):
    with Gnb({1: (least[0], 100), 2: (least[1], 100)}, period_seconds=2) as gnb:
        ues = gnb.downlink.ues = {rnti: Ue(9000, sd=min(rnti + 1, 2)) for rnti in range(len(measured))}
        bursts = itertools.cycle([17_500] + [0] * 24 if least[0] == 96 else [9000])
        gnb.period(lambda: setattr(ues[0], "arriving", next(bursts)))
    first, *others = (ue.reported / 87 / 2000 for ue in ues.values())
    assert [first, *sorted(others)] == pytest.approx(measured, abs=1)


def bursts_beside_bulk(policy, table, seed, burst_bytes, load, bulk_ues, period_seconds, quotas=OPEN):
    """The share of the first UE's bytes that left within 10 ms, and the cell's bytes, over 10 s from a cold start."""
    draw, due, offered = random.Random(seed), 0, 0
    with (
        Gnb(quotas, period_seconds=period_seconds) as gnb,
        subscribed(gnb, table | gnb.table) as testbed,
        closing(Lockstep(testbed.spec, Backends(policy=policy or "rule"))) as controller,
    ):
        cell, urgent = gnb.downlink, Ue(sd=1)
        cell.ues = {0x4601: urgent} | {0x4602 + index: Ue(9000, sd=2) for index in range(bulk_ues)}

        def arrive():
            nonlocal due, offered
            # The first quotas come only after a report, and move by steps.
            begun = max(due, 4000 * period_seconds) <= cell.slots < 9980
            urgent.arriving = int(burst_bytes * draw.uniform(0.5, 1.5)) if begun else 0
            due = cell.slots + burst_bytes / (load * 52 * 87) * draw.uniform(0.5, 1.5) if begun else due
            offered += urgent.arriving

        while cell.slots < 10_000:
            gnb.period(arrive)
            decision = controller.decide(eventually(testbed.read, pause=0))
            if policy:
                testbed.apply(decision.allocation, decision.learning_blocks)
    return urgent.timely / offered, sum(ue.served for ue in cell.ues.values())


@settings(max_examples=8, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    st.integers(0, 999), st.integers(3000, 22_000), st.floats(0.05, 0.3), st.integers(1, 8), st.sampled_from([0.1, 1])
)
def test_an_urgent_ue_beside_saturating_ones_is_on_time_and_the_cell_stays_full(seed, size, load, ues, period_seconds):
    world = example("srsran"), seed, size, load, ues, period_seconds
    timely, served = bursts_beside_bulk("rule", *world)
    assert timely >= 0.99 and served >= 0.95 * bursts_beside_bulk(None, *world)[1]


@pytest.mark.parametrize("protection", [{"slas": [{"latency_ms": 10}]}, {"weight": 4}, {"deadline_slots": 1}])
def test_the_default_policy_protects_an_urgent_ue_that_the_gnb_alone_does_not(protection):
    slices = [{"name": "control", "sst": 1, "sd": 1, "seats": 1} | protection, {"name": "bulk", "sst": 1, "sd": 2}]
    world = {"slices": slices}, 1, 22_000, 0.2, 3, 0.1
    (timely, served), (timely_alone, served_alone) = (bursts_beside_bulk(policy, *world) for policy in ("dqn", None))
    assert timely_alone < 0.95 and timely >= 0.99 and served >= 0.95 * served_alone


def test_an_uplink_rate_is_kept_from_buffer_status_reports():
    slices = [
        {"name": "camera", "sst": 1, "sd": 1, "seats": 1, "slas": [{"uplink": True, "rate_mbps": 25}]},
        {"name": "bulk", "sst": 1, "sd": 2},
    ]
    with (
        Gnb(OPEN) as gnb,
        subscribed(gnb, gnb.table | {"slices": slices, "uplink_bps": gnb.table["link_bps"]}) as testbed,
        closing(Lockstep(testbed.spec, Backends(policy="rule"))) as controller,
    ):
        gnb.downlink.ues = {rnti: Ue(sd=min(rnti, 2)) for rnti in (1, 2, 3)}
        gnb.uplink.ues = {rnti: Ue(9000, sd=min(rnti, 2)) for rnti in (1, 2, 3)}
        mbps = []
        for _ in range(40):
            report = next_report(gnb, testbed)
            testbed.apply(controller.decide(report).allocation, 0)
            mbps.append(report.uplink_served_bytes[0] * 8e-5)
    assert mbps[0] < 20 and min(mbps[-10:]) >= 25


def test_the_bridge_sets_quotas_survives_a_restart_and_restores_at_stale_reports_and_sigterm(start_bridge):
    with Gnb(CAPPED) as gnb:
        gnb.downlink.ues = {0x4601: Ue(3000, sd=1), 0x4602: Ue(9000, sd=2)}
        bridge = start_bridge("srsran", described(gnb, CAPPED), *RULE)

        def control_is_served():
            gnb.period()
            return gnb.quotas[1][0] > 66 and gnb.downlink.ues[0x4601].backlog < 10_000

        eventually(lambda: gnb.subscribers)
        eventually(control_is_served, pause=0.1)
        eventually(lambda: gnb.quotas == CAPPED)
        assert bridge.saw("reports_stale")
        eventually(control_is_served, pause=0.1)
        gnb.hang_up()
        gnb.quotas = dict(CAPPED)
        eventually(lambda: gnb.subscribers)
        eventually(control_is_served, pause=0.1)
        control = bridge.stop()["units"]["control"]
        assert gnb.quotas == CAPPED and gnb.greatest_sum <= 100
    assert control["asked_min_share"] > 0.5 and control["observed_percent"] > 50


def test_a_dry_run_only_subscribes(start_bridge):
    with Gnb(OPEN, period_seconds=0.1) as gnb:
        bridge = start_bridge("srsran", described(gnb), *RULE, "--dry-run", "--status-seconds", 0.1)
        eventually(
            lambda: gnb.period() or any(status["decided"] for status in bridge.events("bridge_status")), pause=0.1
        )
        bridge.stop()
    assert gnb.commands == ['{"cmd":"metrics_subscribe"}']


@pytest.mark.parametrize("quotas", [OPEN, CAPPED])
@pytest.mark.parametrize("sds", [(1, 2), (11, 12)])
def test_a_quota_that_is_acknowledged_and_has_no_effect_is_shown_and_not_reported_as_applied(quotas, sds, caplog):
    caplog.set_level("WARNING", "slotwise")
    with Gnb(quotas) as gnb, subscribed(gnb, described(gnb, quotas, sds)) as testbed:
        gnb.downlink.ues = {0x4601: Ue(9000, sd=1), 0x4602: Ue(9000, sd=2)}
        for _ in range(5):
            testbed.apply(minimums(0.25, 0.75), 0)
            report = next_report(gnb, testbed)
        figures = testbed.figures()
    assert figures["acknowledged_min_percent"] == [25, 75]
    if sds == (1, 2):
        assert report.applied_min_share == [0.25, 0.75]
        assert figures["slots_without_effect_total"] == [0, 0] and not caplog.messages
    else:
        assert report.applied_min_share == [least / 100 for least, _ in quotas.values()]
        assert figures["observed_percent"][1] < 55 and figures["slots_without_effect_total"][1] > 0
        assert "quota_has_no_effect" in caplog.messages


def test_a_refused_quota_is_an_error_and_is_sent_again():
    with Gnb(OPEN) as gnb, subscribed(gnb, described(gnb)) as testbed:
        gnb.refusal = "RRM policy ratio remote command procedure failed to be applied by the DU"
        with pytest.raises(protocol.TestbedError, match="failed to be applied by the DU"):
            testbed.apply(minimums(0.25, 0.75), 0)
        assert next_report(gnb, testbed).applied_min_share == [0, 0]
        gnb.refusal = ""
        testbed.apply(minimums(0.25, 0.75), 0)
        assert gnb.quotas == {1: (25, 100), 2: (75, 100)}


def test_metrics_with_the_same_timestamp_are_the_same_slot():
    with Gnb(OPEN) as gnb, subscribed(gnb, described(gnb)) as testbed:
        slots = [gnb.send(SRSRAN) or eventually(testbed.read).slot for _ in range(2)]
        assert slots[0] == slots[1] < next_report(gnb, testbed).slot


@pytest.mark.parametrize(
    ("message", "error", "reason"),
    [
        ("{not json", protocol.TestbedError, "Expecting property name"),
        (SRSRAN.replace("52000", "-1"), protocol.TestbedError, r"ue_list\[0\].dl_bs"),
        ('{"cells": [{}, {}], "timestamp": "1"}', InputError, "has 2 cells"),
    ],
)
def test_metrics_that_it_cannot_use_are_named(message, error, reason):
    with Gnb(OPEN) as gnb, subscribed(gnb, described(gnb)) as testbed:
        gnb.send(message)
        with pytest.raises(error, match=reason):
            eventually(testbed.read)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"slas": [{"latency_ms": 10}], "weight": 2}, "each SLA has its own weight"),
        ({"slas": [{"uplink": True, "rate_mbps": 1}]}, "needs uplink_bps"),
        ({"floor_share": 0.5, "max_prb_policy_ratio": 30}, "at most ceiling_share"),
    ],
)
def test_a_slice_that_cannot_work_is_refused(keys, reason):
    with pytest.raises(InputError, match=reason):
        plug_in("srsran", example("srsran", slices=[{"name": "only", "sst": 1} | keys]))
