import csv
import io
import tracemalloc
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.controller.errors import InputError
from slotwise.simulator.traces.overlay import Pulses, _Convolution
from slotwise.simulator.traces.traffic import replay_traffic
from support.needs import real_trace

PHONE, SERVER, GATEWAY = "10.0.0.2", "203.0.113.9", "10.0.0.1"


def replay(path, mean=3.0, slots=4000, seed=0):
    arrivals, note = replay_traffic(path, 0.001, 512, mean, np.random.default_rng(seed))
    return list(islice(arrivals, slots)), note


def export(packets, times=None):
    """Wireshark's default columns. A packet is (source, destination, length), then perhaps protocol and info."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(["No.", "Time", "Source", "Destination", "Protocol", "Length", "Info"])
    for number, (source, destination, length, *more) in enumerate(packets):
        protocol, info = (*more, *("UDP", "")[len(more) :])
        writer.writerow(
            [number + 1, times[number] if times else number / 100, source, destination, protocol, length, info]
        )
    return text.getvalue()


def test_one_copy_is_the_capture_cut_into_whole_blocks_and_shifted(saved):
    # Four packets over 750 ms make a round of 1,000 slots, with 1 + 1 + 2 + 3 blocks.
    blocks, note = replay(saved("Time,Length\n5,60\n5.1,512\n5.1004,513\n5.75,1500\n"), mean=0.007)
    assert {type(each) for each in blocks} == {int}
    start = blocks.index(1)
    expected = np.zeros(1000, int)
    expected[[0, 100, 750]] = 1, 3, 3
    assert blocks[start : start + 3000] == expected.tolist() * 3
    assert "1.00 shifted copies" in note


@pytest.mark.parametrize("mean", [0, 0.05, 0.9, 1.5, 5.634, 300])
def test_the_load_is_reached_whether_one_copy_is_too_little_or_too_much(saved, mean):
    rng = np.random.default_rng(1)
    rows = zip(np.sort(rng.random(1000)) * 2, rng.integers(60, 1500, 1000))
    blocks, _ = replay(saved("Time,Length\n" + "\n".join(f"{at:.6f},{size}" for at, size in rows)), mean, 60_000)
    assert np.mean(blocks) == pytest.approx(mean, rel=0.005)
    assert min(blocks) >= 0


def test_a_capture_shorter_than_a_slot_still_gives_the_load(saved):
    assert np.mean(replay(saved("Time,Length\n0,100\n0.0001,100\n"), 2.5)[0]) == pytest.approx(2.5, rel=0.01)


def test_the_same_seed_gives_the_same_arrivals_and_another_gives_others(saved):
    path = saved("Time,Length\n0,900\n0.3,100\n1.7,1400\n")
    assert replay(path, seed=1) == replay(path, seed=1)
    assert replay(path, seed=1)[0] != replay(path, seed=2)[0]


def replay_with_peak_bytes(path):
    # The first replay pays for imports.
    replay(path, slots=1)
    tracemalloc.start()
    try:
        return replay(path, slots=20_000)[0], tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_sparse_day_takes_memory_by_its_packets_not_its_86_million_slots(saved):
    path = saved("Time,Length\n" + "\n".join(f"{second},1500" for second in range(0, 86_400, 60)))
    blocks, peak_bytes = replay_with_peak_bytes(path)
    assert peak_bytes < 30e6
    assert np.mean(blocks) == pytest.approx(3, rel=0.03)


def test_a_log_that_fills_a_million_slots_takes_under_seven_numbers_for_each(saved):
    path = saved("Timestamp,tx_brate downlink [Mbps]\n" + "\n".join(f"{250 * row},5" for row in range(4000)))
    assert replay_with_peak_bytes(path)[1] < 7 * 8e6


trains = st.dictionaries(st.integers(0, 39), st.integers(1, 5), min_size=1)


@given(trains, trains, st.integers(1, 100))
def test_the_overlay_equals_adding_up_every_shifted_copy(traffic, shifts, width):
    dense = np.array([traffic.get(slot, 0) for slot in range(40)])
    expected = sum(copies * np.roll(dense, shift) for shift, copies in shifts.items())
    pulses = [Pulses.summed(np.array(list(each)), np.array(list(each.values()))) for each in (traffic, shifts)]
    convolution, chunks = _Convolution(*pulses, 40), np.zeros((100 // width + 2, width), np.int64)
    for index, chunk in enumerate(chunks):
        convolution.add_to(chunk, index * width)
    assert chunks.ravel().tolist() == np.resize(expected, chunks.size).tolist()


TIMES = {
    "since the previous packet": ["0.000000", "0.750000", "0.001000", "61.500000", "0.250000"],
    "unix": ["1710374399.500000", "1710374400.250000", "1710374400.251000", "1710374461.751000", "1710374462.001000"],
    "hours and minutes": ["0.000000s", "0.750000s", "0.751000s", "1m  2.251000s", "1m  2.501000s"],
    "decimal commas": ["0,000000", "0,750000", "0,751000", "62,251000", "62,501000"],
}
CLOCKS = ["23:59:59.500000", "00:00:00.250000", "00:00:00.251000", "00:01:01.751000", "00:01:02.001000"]
for name, (before, after, end) in {
    "time of day over midnight": ("", "", ""),
    "date and time": ("2024-03-13 ", "2024-03-14 ", ""),
    "utc in nanoseconds": ("2024-03-13T", "2024-03-14T", "000Z"),
    "day of year": ("2024/073 ", "2024/074 ", ""),
    "day of year in utc": ("2024/073 ", "2024/074 ", "000Z"),
    "tshark": ("Mar  9, 2024 ", "Mar 10, 2024 ", "000 CET"),
    "tshark on windows": ("Mar  9, 2024 ", "Mar 10, 2024 ", "000 W. Europe Standard Time"),
}.items():
    TIMES[name] = [(after if index else before) + clock + end for index, clock in enumerate(CLOCKS)]
TIMES["date and time with a decimal comma"] = [time.replace(".", ",") for time in TIMES["date and time"]]
SECONDS = ["0", "0.75", "0.751", "62.251", "62.501"]
DOWNLOAD = [(SERVER, PHONE, size) for size in (100, 1500, 700, 3000, 60)]


@pytest.mark.parametrize("spelling", TIMES)
def test_each_of_wiresharks_time_formats_gives_the_same_arrivals(saved, spelling):
    assert replay(saved(export(DOWNLOAD, TIMES[spelling])))[0] == replay(saved(export(DOWNLOAD, SECONDS)))[0]


def test_an_export_sorted_by_another_column_or_with_grouped_digits_gives_the_same_arrivals(saved):
    clean = export(DOWNLOAD, SECONDS)
    header, *rows = clean.splitlines()
    expected = replay(saved(clean))[0]
    assert replay(saved("\n".join([header, *(rows[index] for index in (3, 1, 2, 0, 4))])))[0] == expected
    for mark in ",. ":
        assert replay(saved(clean.replace('"1500"', f'"1{mark}500"').replace('"3000"', f'"3{mark}000"')))[0] == expected


def test_equal_intervals_add_up_and_unix_times_out_of_order_dont(saved):
    expected = replay(saved(export(DOWNLOAD, ["0", "1", "2", "3", "4"])))[0]
    assert replay(saved(export(DOWNLOAD, ["0", "1", "1", "1", "1"])))[0] == expected
    shuffled = [f"{1_700_000_000 + index},{DOWNLOAD[index][2]}" for index in (3, 0, 4, 1, 2)]
    assert replay(saved("\n".join(["Time,Length", *shuffled])))[0] == expected


V6 = "2001:db8::"
DIRECTIONS = {
    "an upload": ([(PHONE, SERVER, 1500)] * 3 + [(SERVER, PHONE, 60)], 1, "private side"),
    "many users and servers, with broadcasts": (
        [(f"198.51.100.{n}", f"192.168.1.{n % 3}", 900) for n in range(9)]
        + [(f"192.168.1.{n % 3}", f"198.51.100.{n}", 900) for n in range(9)]
        + [(GATEWAY, "224.0.0.251", 1500), ("aa:bb:cc:00:00:01", "Broadcast", 42)],
        9,
        "private side, and to 2 more",
    ),
    "a private server with public users": (
        [(SERVER, GATEWAY, 74, "TCP", "50000  >  443 [SYN] Seq=0")]
        + [(GATEWAY, SERVER, 74, "TCP", "443  >  50000 [SYN, ACK] Seq=0")] * 2,
        2,
        "opens the connections",
    ),
    "a tunnel": (
        [(GATEWAY, PHONE, 200, "DNS"), (PHONE, GATEWAY, 80, "DNS"), (GATEWAY, PHONE, 160, "DNS")]
        + [(PHONE, GATEWAY, 1500)] * 3,
        2,
        "DNS",
    ),
    "a lab server with two users": (
        [(GATEWAY, f"10.45.0.{n}", 1500) for n in (2, 3, 2)] + [(f"10.45.0.{n}", GATEWAY, 60) for n in (2, 3)],
        3,
        "receives most of the bytes, and to 1 more",
    ),
    "a phone with two addresses that uploads to one server": (
        [(f"{V6}a", f"{V6}1", 1500)] * 5
        + [(f"{V6}1", f"{V6}b", 1500), (f"{V6}b", f"{V6}1", 60), (SERVER, PHONE, 60), (PHONE, SERVER, 60)],
        7,
        "receives most of the bytes",
    ),
    "a filtered export": ([(PHONE, SERVER, 100)] * 2, 2, "one way only"),
}


@pytest.mark.parametrize("case", DIRECTIONS)
def test_the_downlink_is_found_from_the_packets_and_the_note_says_how(saved, case):
    packets, used, reason = DIRECTIONS[case]
    _, note = replay(saved(export(packets)))
    assert f"; {used} of {len(packets)} rows used" in note
    assert reason in note


def test_tshark_fields_are_read_with_both_address_families(saved):
    rows = [f"0\t{SERVER}\t{PHONE}\t\t\t900", f"1\t{PHONE}\t{SERVER}\t\t\t60", f"2\t\t\t{V6}a\t{V6}1\t900"]
    header = "frame.time_relative\tip.src\tip.dst\tipv6.src\tipv6.dst\tframe.len"
    assert "2 of 3 rows used" in replay(saved("\n".join([header, *rows])))[1]


def test_a_log_is_spread_over_its_periods_with_repeats_averaged_and_gaps_closed(saved):
    # 4.096 Mbit/s is one block a slot.
    rows = [(0, 4.096), (250, 0), (250, 0), (500, 8.192), (60_000, 0)]
    text = "Timestamp,IMSI,,tx_brate downlink [Mbps]\n" + "\n".join(
        f"{17 * 10**11 + at},1,,{rate}" for at, rate in rows
    )
    blocks, note = replay(saved(text), mean=0.75)
    rounds = np.array(blocks[:1000] * 2)
    expected = np.repeat([1, 0, 2, 0], 250)
    assert any((rounds[start : start + 1000] == expected).all() for start in range(1000))
    assert "averaged: 1" in note
    assert "gaps closed: 1" in note


def test_users_of_one_log_add_up_and_a_base_stations_rate_is_in_bits(saved):
    users = "Timestamp,IMSI,tx_brate downlink [Mbps]\n0,1,1\n250,1,1\n0,2,3\n250,2,3\n"
    station = "time (ms),nof_ue,dl_brate,ul_brate\n0,2,4000000,9\n250,2,4000000,9\n"
    for text in (users, station):
        assert "0.5 s at 4 Mbit/s" in replay(saved(text))[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Time,Length\n0,60\n1,-5\n", "line 3: Length is '-5'"),
        ("Time,Length\n0,60\n1,60.5\n", "line 3: Length is '60.5', which is not a whole"),
        ("Time,Length\n0,60\n*REF*,60\n", r"line 3: Time is '\*REF\*'"),
        ("Time,Length\n59:58.1,60\n59:58.2,60\n", "line 2: .* spreadsheet has cut short"),
        ("Time,Length\n0,60\n", "two or more values of Time"),
        ("Time,Length\n7,60\n7,60\n", "two or more values of Time"),
        ("Time,Length\n0,0\n1,0\n", "no downlink traffic"),
        ("Time,Length\n0,60\n0.5,60\n0.1,60\n0.4,60\n", "goes up and down.*Delta"),
        ("Time,Length\n0,60\n100000,60\n", "too sparse.*longest silence is 100,000 s"),
        ("Time,Length\n0,60\n1700000000,60\n", "over the limit of 10,000,000,000 slots"),
        ("Time,Source,Destination\n0,a,b\n", "no known format of traffic"),
        ("Timestamp,tx_brate downlink [Mbps]\n1.7E+12,1\n1.7E+12,2\n", "spreadsheet rounded"),
        ("Timestamp,tx_brate downlink [Mbps]\n0,1\n250,-2\n", "line 3: .* negative"),
    ],
)
def test_traffic_that_cant_be_replayed_is_refused_with_the_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        replay(saved(text))


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("tractor_embb_04_10.csv", "9,160 of 11,025 rows used"),
        # In this call the uplink is the larger direction.
        ("tractor_urllc_05_18.csv", "21,401 of 44,835 rows used"),
        ("scope_multi4_1010123456004_metrics.csv", "1,050.8 s at 0.4 Mbit/s"),
    ],
)
def test_the_public_traffic_traces_give_their_downlink_at_the_asked_load(name, said):
    blocks, note = replay(real_trace(name), 8.5, 1_000_000)
    assert said in note
    assert np.mean(blocks) == pytest.approx(8.5, rel=0.01)


def test_a_real_calls_downlink_doesnt_depend_on_addresses_or_on_who_speaks_first(saved):
    header, _, _, *rows = real_trace("tractor_urllc_05_18.csv").read_text().splitlines()
    text = "\n".join([header, *rows[:5000]]).replace("172.30.1.250", "10.1.1.1").replace("172.30.1.1", "10.9.9.9")
    assert "packets to '10.9.9.9'" in replay(saved(text))[1]
