"""Exports of common tools, with invented values: each is read rightly, or refused with the option that reads it."""

import json
import pickle
import shlex

import gymnasium
import numpy as np
import pytest
from typer.testing import CliRunner

from slotwise.cli.main import build_app
from slotwise.controller.errors import InputError
from slotwise.simulator.scenario import load_scenario
from slotwise.simulator.traces.columns import with_columns
from slotwise.simulator.traces.demand import read_demand
from slotwise.simulator.traces.rates import read_drive, read_log, read_traffic_table
from slotwise.simulator.traces.wireshark import read_capture
from support.needs import real_trace

MIB = 2**20


def amounts(path):
    return {
        (each.name, name, "real" if usage.real else "share"): usage.values.round(6).tolist()
        for each in read_demand(path)[0]
        for name, usage in each.usage.items()
    }


def as_suggested(read, path):
    """The option that ends the refusal, and the path with it."""
    with pytest.raises(InputError) as refusal:
        read(path)
    flag, option = shlex.split(str(refusal.value).splitlines()[-1])
    assert flag == "--columns"
    return option, *with_columns([path], option)


def matrix(*labels):
    result = [{"metric": each, "values": [[1.7e9, "0.5"], [1.7e9 + 30, f"{at}"]]} for at, each in enumerate(labels)]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


KNOWN = {
    "Materna, with no capacity in MHz": (
        "Timestamp;CPU cores;CPU capacity provisioned [MHZ];CPU usage [MHZ];CPU usage [%];Memory usage [KB];"
        "Memory capacity provisioned [KB]\n01.02.2020 00:00:00;4;0;900;112,50;1024;4096\n",
        {("trace", "cpu", "real"): [4.5], ("trace", "memory", "real"): [MIB]},
    ),
    "two services": (
        "time,Name,CPU %\n0,my api,70%\n0,sum,1%\n5,my\u00a0api,60%\n5,sum,3%\n",
        {("my api", "cpu", "share"): [0.7, 0.6], ("sum", "cpu", "share"): [0.01, 0.03]},
    ),
    "a pod's containers, one with no limit": (
        "time,Pod,Container,CPU (millicores),cpu limit\n0,p,main,200,500\n0,p,log,5,0\n",
        {("p/main", "cpu", "real"): [0.2], ("p/log", "cpu", "real"): [0.005]},
    ),
    "docker stats as JSON fields": (
        "Container,Name,CPUPerc,MemUsage,MemPerc\nf00,api,250.00%,1.5GiB / 2GiB,75%\nf00,api,5%,512MiB / 2GiB,25%\n",
        {("api", "cpu", "real"): [2.5, 0.05], ("api", "memory", "real"): [1536 * MIB, 512 * MIB]},
    ),
    "docker stats as shown": (
        "NAME\tCPU %\tMEM USAGE / LIMIT\tMEM %\napi\t20.00%\t5MB / 1GB\t0.5%\n",
        {("api", "cpu", "real"): [0.2], ("api", "memory", "real"): [5e6]},
    ),
    "kubectl top": (
        "NAME    CPU(cores)   MEMORY(bytes)\napi-0   1500m        1Gi\napi-0   2            64Mi\n",
        {("api-0", "cpu", "real"): [1.5, 2], ("api-0", "memory", "real"): [1024 * MIB, 64 * MIB]},
    ),
    "thousands that only another column shows": (
        "cpu %;memory_mb\n12,5;2.048\n",
        {("trace", "cpu", "share"): [0.125], ("trace", "memory", "real"): [2048e6]},
    ),
}


@pytest.mark.parametrize("case", KNOWN)
def test_a_known_export_gives_each_service_in_its_real_units(saved, case):
    text, expected = KNOWN[case]
    assert amounts(saved(text)) == expected


ASKED = {
    "cpu=mean_cpu:cores,memory=mean_mem:MiB": (
        "mean_cpu,mean_mem\n1.5,100\n",
        {("trace", "cpu", "real"): [1.5], ("trace", "memory", "real"): [100 * MIB]},
    ),
    "time=Time,cpu=api|db 1:cores": (
        "Time,api,db 1\n2024-01-01 00:00,1,2\n2024-01-01 00:01,3,\n",
        {("api", "cpu", "real"): [1, 3], ("db 1", "cpu", "real"): [2]},
    ),
    "time=Time,cpu=*:cores": (
        'Time,"{a=1,b=2}",db\n2024-01-01 00:00,1,2\n',
        {("{a=1,b=2}", "cpu", "real"): [1], ("db", "cpu", "real"): [2]},
    ),
    "time=Time,service=Series,cpu=Value:cores": (
        "Series;Time;Value\ncpu;2024-01-01T00:00:00Z;0.5\n",
        {("cpu", "cpu", "real"): [0.5]},
    ),
    "time=time,service=series,cpu=value:cores": (
        matrix({"pod": "a", "id": "7"}, {"pod": "b"}),
        {("a", "cpu", "real"): [0.5, 0], ("b", "cpu", "real"): [0.5, 1]},
    ),
    "time=timestamp,service=CPU,cpu=%usr:%": (
        "timestamp,CPU,%usr,%idle\n10:00:00,0,5,95\n10:00:00,1,7,93\n",
        {("0", "cpu", "share"): [0.05], ("1", "cpu", "share"): [0.07]},
    ),
    "service=host+tier": (
        "time,host,tier,cpu\n0,h,front,0.9\n0,h,back,0.1\n",
        {("h/front", "cpu", "share"): [0.9], ("h/back", "cpu", "share"): [0.1]},
    ),
    "service=job": (
        "time,job,cpu\n0,a,0.9\n1,b,0.1\n10,a,0.8\n11,b,0.2\n",
        {("a", "cpu", "share"): [0.9, 0.8], ("b", "cpu", "share"): [0.1, 0.2]},
    ),
    "time=time:dmy": ("time,cpu\n01/02/2024,0.1\n02/01/2024,0.2\n", {("trace", "cpu", "share"): [0.2, 0.1]}),
}


@pytest.mark.parametrize("option", ASKED)
def test_any_other_table_is_refused_with_the_option_that_reads_it(saved, option):
    text, expected = ASKED[option]
    suggested, path = as_suggested(read_demand, saved(text))
    assert suggested == option
    assert amounts(pickle.loads(pickle.dumps(path))) == expected


@pytest.mark.parametrize(
    ("text", "option", "message"),
    [
        ("a,b\n1,2\n", "cpu=c:cores", "'c:cores' is not TITLE or TITLE:UNIT. Its columns are 'a', 'b'"),
        ("a,b\n1,2\n", "cpu=a:GiB", "'a:GiB' is not TITLE"),
        ("a,b\n1,2\n", "gpu=a", "with the roles time, .*gpu"),
        ("a,b,c\n1,2,3\n", "cpu=a|b:cores,memory=c:MB", "only a time and one resource"),
        ("a,b\n1,2\n", ["cpu=a", "cpu=b"], "once, or once for each file"),
        (matrix({"__name__": "container_cpu_usage_seconds_total"}), "cpu=value:cores", "holds a counter"),
        ('{"status": "error"}', "", "not a whole reply"),
    ],
)
def test_an_option_that_doesnt_fit_the_file_is_refused_with_the_cause(saved, text, option, message):
    with pytest.raises(InputError, match=message):
        read_demand(*with_columns([saved(text)], option))


def test_one_resource_stands_in_for_another_only_when_asked(saved):
    path = saved("cpu\n0.5\n")
    for option, memory_bytes in ((None, 0), ("cpu=cpu,memory=cpu", 128e9)):
        world = load_scenario("edge-paper").world(0, with_columns([path], option))
        report = world.step(0, world.fallback(), 0)
        assert (report.demand_cpu_cores, report.demand_memory_bytes) == ([32], [memory_bytes])


def test_the_services_of_one_file_run_at_their_real_sizes_on_one_clock(saved):
    path = saved("time,service,cpu_cores,cpu_limit\n0,big,50,64\n60,big,40,64\n120,big,45,64\n60,late,0.25,1\n")
    world = load_scenario("edge-rightsizing").world(0, [path])
    demands = [world.step(slot, world.fallback(), 0).demand_cpu_cores for slot in range(3)]
    assert [service.name for service in world.spec.services] == ["big", "late"]
    assert np.array(demands) == pytest.approx(np.array([[50, 0], [40, 0.25], [45, 0]]))
    assert (world.spec.slot_seconds, world.spec.cpu_cores) == (60, 100.5)


CAPTURES = {
    "made at the server": ["0,U,S,STUN,120", "0.001,S,U,STUN,80", "0.1,S,U,UDP,1400", "0.2,S,U,UDP,1400"],
    "with nothing to go by": ["0,U,S,UDP,2000", "0.1,S,U,UDP,1440", "0.2,S,U,UDP,1440"],
}


@pytest.mark.parametrize("case", CAPTURES)
def test_a_capture_whose_direction_is_in_doubt_asks_for_the_users_address(saved, case):
    rows = "\n".join(CAPTURES[case]).replace(",U,", ",10.1.0.7,").replace(",S,", ",10.2.0.1,")
    path = saved("Time,Source,Destination,Protocol,Length\n" + rows)
    option, path = as_suggested(lambda path: read_capture(read_traffic_table(path)), path)
    assert option == "address=10.1.0.7"
    assert read_capture(read_traffic_table(path)).size_bytes.sum() == 2880


def test_a_base_stations_log_asks_for_the_unit_of_its_time(saved):
    path = saved("time;nof_ue;dl_brate\n0;1;800\n1;1;1600\n#eof\n")
    option, path = as_suggested(lambda path: read_log(read_traffic_table(path)), path)
    recording = read_log(read_traffic_table(path))
    assert (option, recording.duration_seconds, recording.size_bytes.tolist()) == ("time=time:s", 2, [100, 200])


def test_a_drive_test_averages_repeated_seconds_and_holds_a_missing_cqi(saved):
    rows = ["00,10,1000", "00,12,3000", "01,-,0", "02,7,500"]
    drive = read_drive(saved("Timestamp,CQI,DL_bitrate\n" + "\n".join(f"2021.06.07_08.09.{row}" for row in rows)))
    assert (drive.step_seconds, drive.cqi.tolist(), drive.downlink_bps.tolist()) == (1, [11, 11, 7], [2e6, 0, 5e5])


def test_a_public_drive_test_has_a_cqi_for_each_second():
    drive = read_drive(real_trace("drive/B_2019.11.26_15.02.50.csv.gz"))
    assert (drive.step_seconds, len(drive.cqi), np.isnan(drive.cqi).any()) == (1, 3559, False)


def test_the_option_reaches_run_compare_and_gymnasium(saved, tmp_path):
    path, option = saved("a,b\n" + "16,0\n" * 20), "cpu=a:cores"
    common = ["edge-paper", "--policy=rule", "--trace", str(path), "--columns", option]
    run, compare = (
        CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
        for arguments in (
            ["run", *common, "--slots=20", "--json"],
            ["compare", *common, "--slots=20", "--seeds=1", "--jobs=1", "--out", str(tmp_path / "out")],
        )
    )
    assert json.loads(run.stdout)["total"]["resources"]["cpu"]["demand"] == pytest.approx(0.25)
    assert compare.exit_code == 0
    environment = gymnasium.make("slotwise.simulator.gym:Edge-v0", scenario="edge-paper", traces=[path], columns=option)
    environment.reset(seed=0)
    assert "a as cores" in environment.unwrapped.world.notes[0]
