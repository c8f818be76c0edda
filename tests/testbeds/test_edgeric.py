import base64
import random
import struct
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import example as known_case
from hypothesis import strategies as st

from slotwise.backends.testbeds.edgeric_weights import divide
from slotwise.controller.bridge import testbed as protocol
from slotwise.controller.client.connection import Connection
from slotwise.controller.errors import InputError
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.settings.backends import Backends
from support.bridge import RULE, example, plug_in
from support.edgeric import Gnb
from support.gnb_scheduler import Cell, Ue
from support.needs import real_trace
from support.service import QUICK, eventually

VERSIONS = ("on-5g", "25.10")
# A world takes too long to be shrunk.
SLOW = settings(deadline=None, derandomize=True, phases=(Phase.explicit, Phase.generate))
# Slot 300, with UE 0x4601 (1,000 bytes waiting, 700 sent) and UE 0x4602 (nothing). Written by hand from the schemas.
REPORTS = {
    "on-5g": "08 ac02"  # tti_cnt
    "12 18  08 818c01  10 0f  1d 0000f041  25 00001644  30 e807  45 00002f44"  # cqi, snr, tx_bytes, dl_buffer, dl_tbs
    "12 04  08 828c01",
    "25.10": "08 ac02  10 c0843d"  # tti_index, timestamp_us
    "1a 21  08 818c01"
    "12 0e  08 0f  18 e807  28 bc05  68 0a  b001 d804"  # mac: cqi, dl_buffer, dl_tbs, dl_prbs, dl_acked_bytes
    "22 0b  08 04  10 02  18 d00f  30 07  40 64"  # rlc: lcid, tx_sdus, tx_sdu_bytes, tx_dropped_sdus, latency
    "1a 04  08 828c01",
}
# Of 16 blocks, 8 are for the first UE and 4 for the second. Only the first has data, so 25.10 needs no ceilings.
WEIGHTS = {
    "on-5g": "08 ac02  12 18  00028c46 0000003f  00048c46 0000803e  00000000 0000803e",
    "25.10": "10 ac02  1a 09 08 818c01 15 0000803f  1a 09 08 828c01 15 0000803f",
}


def deliver(gnb, testbed, frame):
    """ZeroMQ drops what is sent before the subscriber is there, so this sends until it is heard."""
    return eventually(lambda: gnb.reports.send(frame) or testbed.read(), pause=0)


def next_report(gnb, testbed):
    frame = gnb.schedule()
    gnb.reports.send(frame)
    while (report := testbed.read()) is None or report.slot != gnb.tti:
        if report is None:
            gnb.reports.send(frame)
    return report


@pytest.mark.parametrize("version", VERSIONS)
def test_reports_are_read_and_weights_written_byte_for_byte(sockets, version):
    with (
        Gnb(sockets, version, blocks=16) as gnb,
        closing(plug_in("edgeric", example("edgeric", **gnb.table))) as testbed,
    ):
        report = deliver(gnb, testbed, bytes.fromhex(REPORTS[version]))
        assert (report.slot, report.backlog_bytes, report.served_bytes) == (300, [1000, 0], [700, 0])
        assert report.applied_blocks == [10, 0], "with no weights in force, it reports what it observes"
        assert list(report.lost_bytes) == [0, 0] * (version == "25.10"), "earlier drops are not this slot's"
        eventually(lambda: testbed.apply([8, 4], 0) or gnb.control.poll(50))
        assert gnb.control.recv() == bytes.fromhex(WEIGHTS[version])


@pytest.mark.parametrize("version", VERSIONS)
def test_the_bridge_answers_each_report_once_and_counts_what_the_gnb_sent(sockets, version, start_bridge):
    with Gnb(sockets, version) as gnb:
        bridge = start_bridge("edgeric", example("edgeric", **gnb.table), *RULE)
        gnb.ues = {0x4601: Ue(), 0x4602: Ue()}
        gnb.join()
        gnb.tti = 2**32 - 100 if version == "on-5g" else gnb.tti
        control, bulk = gnb.ues[0x4601], gnb.ues[0x4602]
        for control.arriving, bulk.arriving in ((1000, 5500), (5500, 1000)):
            assert all(gnb.slot() for _ in range(200))
        assert not gnb.control.poll(100)
        assert control.dropped_sdus == bulk.dropped_sdus == 0
        units = bridge.stop()["units"]
        assert [units[name]["served_bytes_total"] for name in ("control", "bulk")] == [control.reported, bulk.reported]


def test_an_embedded_bridge_learns_in_another_process_and_answers_status_calls(sockets, start_bridge):
    with Gnb(sockets, "25.10") as gnb:
        bridge = start_bridge("edgeric", example("edgeric", **gnb.table), "--embedded", **QUICK)
        gnb.ues = {0x4601: Ue(1000), 0x4602: Ue(5000)}
        gnb.join()
        eventually(lambda: bridge.saw("learner_ready"))
        with Connection(bridge.events("listening")[0]["grpc"]) as service:
            eventually(lambda: all(gnb.slot() for _ in range(200)) and service.status().cells[0].policy_version)
        assert "torch" not in Path(f"/proc/{bridge.process.pid}/maps").read_text()
        learner = bridge.events("learner_started")[0]["pid"]
        assert "torch" in Path(f"/proc/{learner}/maps").read_text()
        bridge.stop()
        assert not Path(f"/proc/{learner}").exists()


def test_a_gnb_that_stalls_or_repeats_itself_gets_no_weights_and_is_noticed(sockets, start_bridge):
    with Gnb(sockets, "25.10") as gnb:
        bridge = start_bridge("edgeric", example("edgeric", **gnb.table), *RULE)
        gnb.join()
        frame = gnb.schedule()
        gnb.reports.send(frame)
        gnb.control.recv()
        spells = len(bridge.events("reports_stale"))
        eventually(lambda: gnb.reports.send(frame) or bridge.saw("reports_stale", spells + 1))
        eventually(lambda: gnb.reports.send(b"\xff\xff") or bridge.saw("testbed_failed"))
        assert not gnb.control.poll(0)
        assert gnb.slot()
        assert bridge.stop()["repeated_reports"] > 0


def test_a_ue_that_attaches_again_takes_its_seat_back_and_one_that_misses_a_report_keeps_its_backlog(sockets):
    slices = [{"name": "listed", "rntis": [0x4610]}, {"name": "seated", "seats": 1}, {"name": "rest"}]
    with (
        Gnb(sockets, "on-5g", block_bytes=1) as gnb,
        closing(plug_in("edgeric", gnb.table | {"slices": slices})) as testbed,
    ):

        def waiting(*rntis, slots=1):
            for _ in range(slots):
                gnb.ues = {rnti: Ue(backlog=1000 * (rnti & 0xFF) + 500) for rnti in rntis}
                report = next_report(gnb, testbed)
            return [amount // 1000 for amount in report.backlog_bytes]

        assert waiting(0x4610, 0x4602, 0x4601) == [16, 1, 2]
        assert waiting(0x4610, 0x4602) == [16, 1, 2]
        assert waiting(0x4610, 0x4602, slots=50) == [16, 0, 2]
        assert waiting(0x4610, 0x4602, 0x4603, 0x4604) == [16, 3, 6]
        assert testbed.figures()["ues"] == [1, 1, 2]


def test_drops_are_taken_from_a_running_counter_that_may_reset(sockets):
    with Gnb(sockets, "25.10") as gnb, closing(plug_in("edgeric", example("edgeric", **gnb.table))) as testbed:
        gnb.ues[0x4601] = ue = Ue()
        lost = []
        for ue.dropped_sdus in (100, 103, 103, 2):
            lost.append(next_report(gnb, testbed).lost_bytes[0])
        assert lost == [0, 1500, 0, 1000]


def test_weights_that_the_gnb_did_not_follow_are_not_reported_as_applied(sockets):
    with Gnb(sockets, "25.10") as gnb, closing(plug_in("edgeric", example("edgeric", **gnb.table))) as testbed:
        gnb.ues = {0x4601: Ue(9000), 0x4602: Ue(9000, channel=0.5)}
        next_report(gnb, testbed)
        testbed.apply([16, 90], 0)
        report = next_report(gnb, testbed)
        assert (report.applied_blocks, report.block_bytes) == ([0, 106], [70, 35])


@pytest.mark.parametrize(
    ("ceilings", "measured"),
    [
        ((), (12.5, 12.5, 12.5, 12.5)),
        ((31, 7, 7, 7), (28.1, 6.5, 6.7, 6.5)),
        ((49, 1, 1, 1), (44.3, 1, 1, 1)),
        ((52, 0, 0, 0), (2.2, 2.2, 2.2, 2.2)),
        ((52, 52, 52, 52), (12.5, 12.5, 12.5, 12.5)),
    ],
)
def test_the_test_double_gives_four_backlogged_ues_the_blocks_that_the_real_gnb_gave(ceilings, measured):
    cell, blocks = Cell(52, 87, 10**6), [0] * 4
    cell.ues = {rnti: Ue(9000) for rnti in range(4)}
    for slot in range(1200):
        if slot == 200:
            cell.weights = {rnti: ceiling / 51.999 for rnti, ceiling in enumerate(ceilings)}
        cell.run_slot()
        blocks = [total + ue.blocks * (slot >= 200) / 1000 for total, ue in zip(blocks, cell.ues.values())]
    assert blocks == pytest.approx(measured, abs=0.06 * 52)


def bursts_beside_bulk(folder, policy, seed, burst_bytes, gap_slots, channels, slots=1000):
    """The share of the first UE's bytes that left within 10 slots, and the blocks that the cell used."""
    draw, due, used, offered = random.Random(seed), 0, 0, 0
    with (
        Gnb(folder, "25.10", 52, 87, 10**6) as gnb,
        closing(plug_in("edgeric", example("edgeric", **gnb.table))) as testbed,
        closing(Lockstep(testbed.spec, Backends(policy=policy or "rule"))) as controller,
    ):
        gnb.ues = {0x4601 + index: Ue(9000, channel=channel) for index, channel in enumerate((1, *channels))}
        urgent = gnb.ues[0x4601]
        urgent.arriving = 0
        while policy and not gnb.control.poll(20):
            testbed.apply([26, 26], 0)
        for slot in range(slots):
            urgent.arriving = int(burst_bytes * draw.uniform(0.5, 1.5)) if due <= slot < slots - 20 else 0
            due += gap_slots * draw.uniform(0.5, 1.5) * bool(urgent.arriving)
            if policy:
                decision = controller.decide(next_report(gnb, testbed))
                assert not decision.learning_blocks
                testbed.apply(decision.allocation, 0)
                while gnb.weights_tti != gnb.tti:
                    gnb.take(gnb.control.recv())
            else:
                gnb.run_slot()
            offered += urgent.arriving
            used += sum(ue.blocks for ue in gnb.ues.values())
    return urgent.timely / offered, used


def worlds(least_ues, most_ues):
    """A seed, the mean size of a burst, the urgent UE's share of the cell, and the channel of each saturating UE."""
    channels = st.lists(st.floats(0.3, 1), min_size=least_ues, max_size=most_ues)
    return given(st.integers(0, 999), st.integers(1500, 18_000), st.floats(0.05, 0.3), channels)


@settings(SLOW, max_examples=10)
@worlds(1, 7)
def test_an_urgent_ue_beside_saturating_ones_is_on_time_and_the_cell_stays_full(
    tmp_path_factory, seed, burst_bytes, load, channels
):
    world = seed, burst_bytes, burst_bytes / (load * 52 * 87), channels
    timely, used = bursts_beside_bulk(tmp_path_factory.mktemp("gnb"), "rule", *world)
    assert timely >= 0.99
    assert used >= 0.95 * bursts_beside_bulk(tmp_path_factory.mktemp("gnb"), None, *world)[1]


@settings(SLOW, max_examples=4)
@worlds(8, 20)
@known_case(1, 8000, 0.06, [1] * 12)
def test_with_more_ues_than_the_gnb_can_grant_in_a_slot_the_bridge_does_no_harm(
    tmp_path_factory, seed, burst_bytes, load, channels
):
    world = seed, burst_bytes, burst_bytes / (load * 52 * 87), channels
    timely, used = bursts_beside_bulk(tmp_path_factory.mktemp("gnb"), "rule", *world)
    timely_alone, used_alone = bursts_beside_bulk(tmp_path_factory.mktemp("gnb"), None, *world)
    assert timely >= timely_alone - 0.05 and used >= 0.95 * used_alone


def test_the_default_policy_protects_an_urgent_ue_that_the_gnb_alone_does_not(sockets):
    world = 1, 18_000, 25, [1, 1, 1], 3000
    timely, used = bursts_beside_bulk(sockets, Backends().policy or "dqn", *world)
    timely_alone, used_alone = bursts_beside_bulk(sockets, None, *world)
    assert timely_alone < 0.8 and timely >= 0.99 and used >= 0.95 * used_alone


def test_in_the_reports_of_a_real_gnb_a_block_carries_what_its_best_channel_does(sockets):
    frames = real_trace("gnb/edgeric_25_10_reports.b64").read_text().split()
    with Gnb(sockets, "25.10", 52) as gnb, closing(plug_in("edgeric", example("edgeric", **gnb.table))) as testbed:
        reports = [deliver(gnb, testbed, base64.b64decode(frame)) for frame in frames]
    assert all(sum(report.applied_blocks) <= 52 for report in reports)
    assert sum(sum(report.applied_blocks) for report in reports) > 45 * len(reports)
    assert all(70 < carried < 95 for report in reports[50:] for carried in report.block_bytes)


def test_a_gnb_that_has_fallen_a_message_behind_catches_up(sockets):
    with Gnb(sockets, "25.10") as gnb, closing(plug_in("edgeric", example("edgeric", **gnb.table))) as testbed:
        gnb.ues = {0x4601: Ue(9000), 0x4602: Ue(9000)}
        next_report(gnb, testbed)
        eventually(lambda: testbed.apply([53, 53], 0) or gnb.control.poll(50))
        queue, ages = [gnb.control.recv()], []
        for slot in range(30):
            next_report(gnb, testbed)
            testbed.apply([100, 6] if slot % 2 else [6, 100], 0)
            while gnb.control.poll(20):
                queue.append(gnb.control.recv())
            if queue:
                gnb.take(queue.pop(0))
            ages.append(gnb.tti - gnb.weights_tti)
    assert ages[0] > 0 and ages[-5:] == [0] * 5


def test_a_ue_that_is_out_of_range_takes_no_blocks_from_the_others(sockets):
    with Gnb(sockets, "25.10") as gnb, closing(plug_in("edgeric", example("edgeric", **gnb.table))) as testbed:
        gnb.ues = {0x4601: Ue(9000, channel=0), 0x4602: Ue(9000)}
        next_report(gnb, testbed)
        eventually(lambda: testbed.apply([105, 1], 0) or gnb.control.poll(50))
        gnb.take(gnb.control.recv())
        assert next_report(gnb, testbed).applied_blocks == [0, 106]


@pytest.mark.parametrize(
    ("version", "frame", "reason"),
    [
        ("on-5g", bytes.fromhex(REPORTS["25.10"]), 'version = "25.10"'),
        ("25.10", bytes.fromhex(REPORTS["on-5g"]), 'version = "on-5g"'),
        ("25.10", b"\x1a\x7f", "no EdgeRIC report"),
        ("on-5g", b"\x08\x01\x12\x07\x08\x01\x45" + struct.pack("<f", float("nan")), "dl_tbs of nan"),
    ],
)
def test_a_report_of_the_other_version_or_a_broken_one_is_named(sockets, version, frame, reason):
    with (
        Gnb(sockets, version) as gnb,
        closing(plug_in("edgeric", example("edgeric", **gnb.table))) as testbed,
        pytest.raises(protocol.TestbedError, match=reason),
    ):
        deliver(gnb, testbed, frame)


def test_it_does_not_take_the_control_socket_from_another_controller(sockets):
    with Gnb(sockets, "25.10") as gnb:
        table = example("edgeric", **gnb.table)
        with closing(plug_in("edgeric", table)) as first, closing(plug_in("edgeric", table)) as second:
            first.apply([53, 53], 0)
            with pytest.raises(InputError, match="another controller"):
                second.apply([53, 53], 0)


@given(st.integers(0, 40), st.lists(st.integers(0, 60), min_size=1, max_size=12))
def test_a_slices_blocks_all_go_to_its_ues_and_none_that_waits_is_starved(blocks, wanted):
    needs = dict(enumerate(wanted))
    turns = [divide(blocks, needs, turn) for turn in range(len(needs))]
    for shares in turns:
        assert sum(shares.values()) == blocks
        assert sum(min(shares[ue], need) for ue, need in needs.items()) == min(blocks, sum(wanted))
    assert not blocks or all(any(shares[ue] for shares in turns) for ue, need in needs.items() if need)
