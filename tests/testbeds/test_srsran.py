from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.controller.bridge import testbed as protocol
from slotwise.controller.errors import InputError
from slotwise.controller.problems.slicing.rule import apportion
from support.bridge import RULE, example, plug_in
from support.service import eventually
from support.srsran import Gnb, Ue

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
    for part, (least, most), sd in zip(table["slices"], quotas.values(), sds):
        part |= {"sd": sd, "min_prb_policy_ratio": least, "max_prb_policy_ratio": most}
    return table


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
        assert (report.backlog_bytes, report.served_bytes) == ([52_000, 0], [1_000_000, 0])
        testbed.apply([40, 10], 1)
    quota = (
        '{"cmd":"rrm_policy_ratio_set","policies":{"resourceType":"PRB","rRMPolicyMemberList":'
        '[{"plmn":"00101","sst":1,"sd":%d}],"min_prb_policy_ratio":%d,"max_prb_policy_ratio":%d}}'
    )
    unknown_minimums_first = (1, 0, 79), (2, 0, 20)
    assert gnb.commands == [
        '{"cmd":"metrics_subscribe"}',
        *(quota % each for each in (*unknown_minimums_first, (2, 20, 20), (1, 79, 79))),
    ]


@pytest.mark.parametrize("blocks", [25, 100, 273])
def test_every_quota_carries_its_blocks_and_the_minimums_never_pass_100_percent(blocks):
    with Gnb(CAPPED, blocks) as gnb, subscribed(gnb, described(gnb, CAPPED)) as testbed:

        @given(st.integers(1, 100), st.integers(1, 100))
        def check(first, second):
            allocation = [1 + more for more in apportion(blocks - 2, [first, second])]
            testbed.apply(allocation, 0)
            for (_, most), asked in zip(gnb.quotas.values(), allocation):
                assert int((most - 1) / 100 * blocks) < asked <= int(most / 100 * blocks)
            assert gnb.greatest_sum <= 100

        check()


def test_the_bridge_follows_the_traffic_survives_a_restart_and_restores_at_stale_reports_and_sigterm(start_bridge):
    with Gnb(CAPPED, period_seconds=0.1) as gnb:
        gnb.ues = {0x4601: Ue(1, arriving=5), 0x4602: Ue(2, arriving=40)}
        bridge = start_bridge("srsran", described(gnb, CAPPED), *RULE)

        def bulk_is_served():
            gnb.period()
            return gnb.quotas[2][1] > 70 and gnb.ues[0x4602].backlog < 40

        eventually(lambda: gnb.subscribers)
        eventually(bulk_is_served, pause=0.1)
        eventually(lambda: gnb.quotas == CAPPED)
        assert bridge.saw("reports_stale")
        eventually(bulk_is_served, pause=0.1)
        gnb.hang_up()
        gnb.quotas = dict(CAPPED)
        eventually(lambda: gnb.subscribers)
        eventually(bulk_is_served, pause=0.1)
        bulk = bridge.stop()["units"]["bulk"]
        assert gnb.quotas == CAPPED and gnb.greatest_sum <= 100
    assert bulk["asked_blocks"] > 30 and bulk["observed_percent"] > 50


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
        gnb.ues = {0x4601: Ue(1, arriving=60), 0x4602: Ue(2, arriving=60)}
        for _ in range(5):
            testbed.apply([10, 40], 1)
            report = next_report(gnb, testbed)
        figures = testbed.figures()
    assert figures["acknowledged_min_percent"] == [20, 79]
    if sds == (1, 2):
        assert (report.applied_blocks, report.learning_blocks) == ([10, 40], 1)
        assert figures["slots_without_effect_total"] == [0, 0] and not caplog.messages
    else:
        assert report.applied_blocks[1] <= 25 and report.learning_blocks == 0
        assert figures["observed_percent"][1] < 50 and figures["slots_without_effect_total"][1] > 0
        assert "quota_has_no_effect" in caplog.messages


def test_a_refused_quota_is_an_error_and_is_sent_again():
    with Gnb(OPEN) as gnb, subscribed(gnb, described(gnb)) as testbed:
        gnb.refusal = "RRM policy ratio remote command procedure failed to be applied by the DU"
        with pytest.raises(protocol.TestbedError, match="failed to be applied by the DU"):
            testbed.apply([10, 40], 1)
        assert next_report(gnb, testbed).learning_blocks == 0
        gnb.refusal = ""
        testbed.apply([10, 40], 1)
        assert gnb.quotas == {1: (20, 100), 2: (79, 100)}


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
