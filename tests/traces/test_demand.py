import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import pytest

from slotwise.controller.errors import InputError
from slotwise.simulator.traces.demand import read_demand
from slotwise.simulator.traces.traffic import replay_traffic
from support.needs import real_trace
from support.traces import columns, one

BITBRAINS = (
    "Timestamp [ms];\tCPU capacity provisioned [MHZ];\tCPU usage [MHZ];\tMemory capacity provisioned [KB];\t"
    "Memory usage [KB];\tNetwork received throughput [KB/s];\tNetwork transmitted throughput [KB/s]\n"
)
# vmTypeId, machineId, core, memory, nic. Machine 2 can host the most requests, but not type 30.
TYPES = [(10, 1, 0.9, 0.9, 0.9), (10, 2, 0.1, 0.01, 0.5), (20, 2, 0.2, 0.02, 0.25), (30, 3, 0.3, 0.03, 0.125)]
# vmTypeId, starttime
REQUESTS = [(20, 3.5), (10, -1.0), (30, 2.0), (10, 3.5), (99, 1.0), (20, None)]


def azure(path, types=TYPES, change="SELECT 1"):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE vm (vmId, tenantId, vmTypeId, priority, starttime, endtime)")
        database.execute("CREATE TABLE vmType (id, vmTypeId, machineId, core, memory, hdd, ssd, nic)")
        database.executemany("INSERT INTO vm (vmTypeId, starttime) VALUES (?, ?)", REQUESTS)
        database.executemany("INSERT INTO vmType (vmTypeId, machineId, core, memory, nic) VALUES (?,?,?,?,?)", types)
        database.executescript(change)
    return path


def test_azure_gives_each_request_once_in_time_order_from_the_file_or_its_zip(tmp_path):
    path = azure(tmp_path / "zone a?#%.sqlite")
    with zipfile.ZipFile(tmp_path / "azure.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, "../packing.sqlite")
    before = sorted(tmp_path.iterdir())
    for (demand,), note in (read_demand(path), read_demand(tmp_path / "azure.zip")):
        assert columns(demand) == [[0.1, 0.3, 0.2, 0.1], [0.01, 0.03, 0.02, 0.01], [0.5, 0.125, 0.25, 0.5]]
        assert demand.step_seconds is None
        assert "4 of 6 requests used" in note
        assert "sized on machine 2" in note
    assert sorted(tmp_path.iterdir()) == before


def test_azure_without_nic_values_has_no_bandwidth(tmp_path):
    demand = one(azure(tmp_path / "a.sqlite", change="UPDATE vmType SET nic = NULL"))
    assert {name: len(usage.values) for name, usage in demand.usage.items()} == {"cpu": 4, "memory": 4}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("DROP TABLE vmType", "lacks the tables"),
        ("ALTER TABLE vm RENAME TO old; CREATE VIEW vm AS SELECT * FROM old", "lacks the tables"),
        ("ALTER TABLE vmType DROP COLUMN core", "no such column: core"),
        ("UPDATE vmType SET core = 8 WHERE vmTypeId = 20", "core of type 20 on machine 2 is 8"),
        ("UPDATE vmType SET memory = 'big'", "memory of type 10 on machine 1 is 'big'"),
        ("DELETE FROM vm", "none of the 0 rows"),
        ("DELETE FROM vmType", "none of the 6 rows"),
    ],
)
def test_a_database_that_isnt_azures_is_refused_with_the_cause(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        one(azure(tmp_path / "a.sqlite", change=change))


def test_a_database_that_was_cut_short_is_refused(tmp_path, saved):
    with pytest.raises(InputError, match="can't be read as Azure"):
        one(saved(azure(tmp_path / "a.sqlite").read_bytes()[:5000]))


@pytest.mark.parametrize("start", [0, 1_400_000_000])
def test_bitbrains_averages_repeats_skips_a_stopped_machine_and_scales_the_network_by_its_peak(saved, start):
    rows = [
        (0, 2000, 500, 4e6, 1e6, 10, 2),
        (300, 2000, 200, 4e6, 2e6, 0, 40),
        (300, 2000, 600, 4e6, 2e6, 0, 0),
        (600, 0, 0, 0, 0, 0, 0),
        (1200, 1000, 1020, 4e6, 3e6, 0, 0),
    ]
    text = BITBRAINS + "\n".join(";\t".join(map(str, (start + at, *rest))) for at, *rest in rows)
    (demand,), note = read_demand(saved(text))
    assert columns(demand) == [[0.25, 0.2, 1], [0.25, 0.5, 0.75], [0.25, 0.5, 0]]
    assert demand.step_seconds == 300
    for said in ("4 of 5 rows complete", "averaged: 1", "gaps: 1"):
        assert said in note


def test_alibaba_is_in_percent_even_when_every_value_is_under_one(saved):
    demand = one(saved("cpu_util_percent,mem_util_percent,net_in,net_out\n0.5,0.25,0.1,0.2\n"))
    assert columns(demand) == [[0.005], [0.0025], [0.002]]


def test_alibabas_own_file_has_no_header_and_gives_each_machine_without_its_failed_measurements(saved):
    rows = ["m_2,10,99,99,,,9,9,3", "m_1,20,30,80,,,5,7,-1", "m_1,10,20,70,,,6,4,3", "m_1,30,101,-1,,,6,4,3"]
    (second, first), _ = read_demand(saved("\n".join(rows)))
    assert (first.name, first.step_seconds, columns(first)) == ("m_1", 10, [[0.2, 0.3], [0.7, 0.8], [0.06, 0.07]])
    assert (second.name, columns(second)) == ("m_2", [[0.99], [0.99], [0.09]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ram\n0.5\n", [None, [0.5], None]),
        ("CPU (%),mem_pct,Network %\n0.5,50,5\n", [[0.005], [0.5], [0.05]]),
        ("cpu_util,mem_util\n5,50\n", [[0.05], [0.5], None]),
        ("memory_mb,memory_total_gb\n500,4\n", [None, [0.125], None]),
        ("cpu_request,cpu_usage\n0.9,0.1\n", [[0.1], None, None]),
        ("cpu,memory\n%,[%]\n0.5,25\n", [[0.005], [0.25], None]),
        ("cpu_cores,cpu_capacity,memory_mb,memory_total_mb\n2,8,1024,4096\n", [[0.25], [0.25], None]),
        ('memory;memory capacity\n"1.000.000,5";"4.000.002,0"\n', [None, [0.25], None]),
        ("bandwidth_mbps\n50\n200\n", [None, None, [0.25, 1]]),
        ("cpu,memory\n0.1,\n0.2,\n", [[0.1, 0.2], None, None]),
        ("cpu,memory\n0.1,n/a\n0.2,0.3\n", [[0.2], [0.3], None]),
        ("time,cpu,size\n1,0.1,9\n2,0.2,9\n", [[0.1, 0.2], None, None]),
        ("vmId,starttime,core\n1,6.5,0.1\n2,6.0,0.2\n3,6.0,0.3\n", [[0.2, 0.3, 0.1], None, None]),
    ],
)
def test_a_plain_csv_is_read_in_the_units_that_its_titles_give(saved, text, expected):
    assert columns(one(saved(text))) == expected


@pytest.mark.parametrize(
    ("first", "second", "step_seconds"),
    [
        ("2024-03-13 23:55", "2024-03-14 00:00", 300),
        ("2024-03-31T01:55:00+01:00", "2024-03-31T03:00:00+02:00", 300),
        ("13/03/2024 23:55", "14/03/2024 00:00", 300),
        ("3/13/24 11:55 PM", "3/14/24 12:00 AM", 300),
        ("01/02/2024 10:00", "01/02/2024 10:05", 300),
        ("01.02.2024", "02.02.2024", 86_400),
        ("13 Mar 2024 23:55", "14 Mar 2024 00:00", 300),
        ("2024-05-01 00:10:00 UTC", "2024-05-01 00:20:00 UTC", 600),
        ("12/03/2024 23:55", "13/03/2024", 300),
        ("11:55 AM", "12:00 PM", 300),
        ("23:55", "00:00", 300),
        ("1710374100000", "1710374400000", 300),
    ],
)
def test_the_step_comes_from_times_in_any_spelling(saved, first, second, step_seconds):
    demand = one(saved(f"time,cpu\n{second},0.2\n{first},0.1\n"))
    assert (columns(demand)[0], demand.step_seconds) == ([0.1, 0.2], step_seconds)


@pytest.mark.parametrize(
    "text",
    [
        "Time (min),cpu\n0,0\n360,0\n",
        "date,cpu\n45365.25,0\n45365.5,0\n",
        "date,time,cpu\n2024-03-13,20:00,0\n2024-03-14,02:00,0",
    ],
)
def test_a_title_or_a_date_column_completes_the_time(saved, text):
    assert one(saved(text)).step_seconds == 21_600


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cpu\n0.5\n37\n", "line 3: cpu is '37'.*--columns cpu=cpu:%"),
        ("cpu_mhz\n0.5\n", "line 2: cpu_mhz is '0.5'.*column cpu_capacity"),
        ("cpu_util,mem_util\n0.5,50\n", "line 2: .* a fraction or in percent.*--columns cpu=cpu_util:%"),
        ("cpu_usage,cpu_load\n0.5,0.1\n", "each of cpu_usage, cpu_load could be cpu"),
        ("memory\n5 parsecs\n", "line 2: .* unknown unit"),
        ("time,cpu\n13/02/2024,0\n02/14/2024,0\n", "line 3: .* in another order"),
        ("cpu %\n350\n", "line 2: .* well over the whole machine.*:%core"),
        ("cpu\n50%\n0.5\n", "line 3: .* not in the other rows'"),
        ("cpu\n-0.1\n", "line 2: .* negative"),
        ("cpu_mhz,cpu_limit_cores\n512,4\n", "line 2: .* doesn't go with"),
        ("memory,memory capacity\n512,4\n", "line 2: .* Name both units"),
        ("cpu,cpu capacity\n0,0\n", "capacity above 0"),
        ("time,cpu\n01/02/2024,0\n02/02/2024,0\n", "line 3: .* day and month could be either way"),
        ("time,cpu\n45365.25,0\n45365.5,0\n", "line 2: .* s, ms or days"),
        ("time,cpu\n2024-03-13,0\nsoon,0\n", "line 3: time is 'soon'"),
        ("time,cpu\n1.7E+12,0\n1.7E+12,0\n", "every row has the same time"),
    ],
)
def test_demand_that_could_be_misread_is_refused_with_the_line_and_the_fix(saved, text, message):
    with pytest.raises(InputError, match=f"(?s){message}"):
        one(saved(text))


def test_traffic_given_as_demand_and_the_reverse_are_told_apart(saved, tmp_path):
    for header in ("Time,Length", "Timestamp,tx_brate downlink [Mbps]"):
        with pytest.raises(InputError, match=r"holds traffic, not demand"):
            one(saved(f"{header}\n1,2\n"))
    for path in (saved("cpu,memory\n0.1,0.2\n"), azure(tmp_path / "a.sqlite")):
        with pytest.raises(InputError, match=r"holds demand, not traffic"):
            replay_traffic(path, 0.001, 512, 1, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("name", "steps", "step_seconds", "mean_cpu"),
    [
        ("bitbrains_rnd_2013-8_vm35.csv", 8617, 300, 0.04147),
        ("bitbrains_rnd_2013-8_vm20.csv", 115, 300, 0.00978),
        ("alibaba2018_machine_usage_8d_300s.csv", 2243, None, 0.40176),
        ("azure_packing2020_m12_day6_200requests.csv", 200, None, 0.1082),
    ],
)
def test_the_public_demand_traces_are_read_whole(name, steps, step_seconds, mean_cpu):
    demand = one(real_trace(name))
    cpu, memory, bandwidth = columns(demand)
    assert (len(cpu), len(memory), demand.step_seconds) == (steps, steps, step_seconds)
    assert np.mean(cpu) == pytest.approx(mean_cpu, rel=1e-3)
    assert (bandwidth is None) == name.startswith("azure")
