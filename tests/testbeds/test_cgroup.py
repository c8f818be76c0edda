import json
import os
import shutil
import threading
from contextlib import closing

import pytest

from slotwise.backends.testbeds.cgroup_files import PAGE_BYTES
from slotwise.backends.testbeds.cgroup_service import Limit
from slotwise.controller.errors import InputError
from slotwise.controller.problems.edge.spec import EdgeAllocation
from support.bridge import RULE, example, plug_in
from support.kernel import CGROUPS, CYCLE_SECONDS, bursty, own_cgroups, peak_reservation, running_in
from support.needs import need
from support.service import eventually

MIB = 2**20
# 60 ms of work, once a second.
PULSES = """import time
for _ in range(120):
    began, end = time.monotonic(), time.process_time() + 0.06
    while time.process_time() < end: pass
    time.sleep(max(began + 1 - time.monotonic(), 0))"""
BUSY = "import time\nend = time.monotonic() + 120\nwhile time.monotonic() < end: pass"


def node(root, *names, **changes):
    services = [{"name": name, "cgroup": name, "min_cpu_cores": 0.02} for name in names]
    return {"root": str(root), "slot_seconds": 0.1, "cpu_cores": 2, "services": services, **changes}


def allocation(cores, memory_bytes):
    return EdgeAllocation(cores, memory_bytes, [0.0] * len(cores))


@pytest.fixture
def v1(tmp_path):
    need(os.access(CGROUPS / "cpu/cpu.cfs_quota_us", os.W_OK), "needs root and cgroup v1")
    root = tmp_path / "cgroups"
    with own_cgroups(root, "a", "b", "b/inner"):
        yield root


def limits(root, name):
    files = ("cpu.cfs_quota_us", "cpu.cfs_period_us", "memory.soft_limit_in_bytes", "memory.limit_in_bytes")
    return [int((root / file.partition(".")[0] / name / file).read_text()) for file in files]


def test_a_bursty_load_gets_less_waste_than_a_peak_reservation_and_its_throttling_is_reported(v1, start_bridge):
    found = [limits(v1, name) for name in "ab"]
    with running_in(v1, "a", bursty(120)), running_in(v1, "b", bursty(120)):
        bridge = start_bridge("cgroup", node(v1, "a"), "--embedded")
        eventually(lambda: bridge.saw("bridge_started") and limits(v1, "a") != found[0])
        reserved = peak_reservation(plug_in("cgroup", node(v1, "b")), 3 * CYCLE_SECONDS)
        assert limits(v1, "b") == found[1]
        controlled = bridge.stop()["units"]["a"]
    # A burst wants one core, though on a busy machine it is not seen to.
    assert controlled["cpu_waste_seconds_total"] < 3 * CYCLE_SECONDS - reserved["cpu_used_seconds_total"]
    assert controlled["cpu_throttled_seconds_total"] > 0
    assert controlled["cpu_used_seconds_total"] > 0.4 * reserved["cpu_used_seconds_total"]
    assert limits(v1, "a") == found[0]


def readings(testbed, slots):
    """Each slot's applied and demanded cores, after one to settle in."""
    reports = [eventually(testbed.read, pause=0) for _ in range(1 + slots)][1:]
    return [report.applied_cpu_cores[0] for report in reports], [report.demand_cpu_cores[0] for report in reports]


def test_a_starved_service_demands_up_to_twice_what_it_got(v1):
    testbed = plug_in("cgroup", node(v1, "a", slot_seconds=1))
    testbed.apply(allocation([0.02], [0.0]), 0)
    with running_in(v1, "a", BUSY):
        applied, demand = readings(testbed, 3)
    # The kernel's least quota is 1 ms, here of 25.
    assert applied == [0.04] * 3
    assert 0.06 < max(demand) < 0.12


def test_a_service_that_is_throttled_and_still_gets_its_work_done_demands_what_it_uses(v1):
    testbed = plug_in("cgroup", node(v1, "a", slot_seconds=1))
    testbed.apply(allocation([0.15], [0.0]), 0)
    with running_in(v1, "a", PULSES):
        _, demand = readings(testbed, 4)
    figures = testbed.figures()
    assert sum(demand) / 4 == pytest.approx(0.06, abs=0.02)
    assert figures["cpu_throttled_seconds_total"][0] > 0.05 > figures["cpu_shortfall_seconds_total"][0]


@pytest.mark.parametrize(("service", "limited", "quota"), [("b/inner", "b", 1000), ("b", "b/inner", 12_500)])
def test_starvation_by_a_parents_or_a_childs_limit_is_seen_and_named(v1, caplog, service, limited, quota):
    (v1 / "cpu" / limited / "cpu.cfs_period_us").write_text("50000")
    (v1 / "cpu" / limited / "cpu.cfs_quota_us").write_text("2000")
    testbed = plug_in("cgroup", node(v1, service, slot_seconds=1))
    testbed.apply(allocation([0.5], [0.0]), 0)
    assert limits(v1, service)[0] == quota
    if limited == "b":
        testbed.restore()
    with running_in(v1, "b/inner", BUSY):
        applied, demand = readings(testbed, 3)
    assert max(wanted / had for had, wanted in zip(applied, demand)) > 1.5
    assert {"cgroup": service, "limit_of": limited} in [record.args for record in caplog.records]


def test_on_v1_a_quota_is_never_set_below_a_childs_which_the_kernel_would_refuse(v1):
    (v1 / "cpu/b/inner/cpu.cfs_quota_us").write_text("5000")
    testbed = plug_in("cgroup", node(v1, "b"))
    testbed.apply(allocation([0.05], [0.0]), 0)
    assert limits(v1, "b")[0] == 5000


def test_a_dry_run_scores_the_sizes_that_it_proposes_and_changes_nothing(v1, start_bridge):
    found = limits(v1, "a")
    with running_in(v1, "a", PULSES):
        summary = start_bridge("cgroup", node(v1, "a"), *RULE, "--dry-run", "--seconds=3").process.communicate()[0]
    figures = json.loads(summary)["units"]["a"]
    assert not any("bandwidth" in name for name in figures)
    # With no limit it has both cores, and would waste six core-seconds.
    assert figures["applied_cpu_cores"] == pytest.approx(figures["asked_cpu_cores"], abs=0.25)
    assert figures["cpu_waste_seconds_total"] < 3 and figures["cpu_shortfall_seconds_total"] > 0
    assert limits(v1, "a") == found


def test_a_service_outlives_a_decision_of_no_memory_and_can_still_grow(v1, caplog):
    hard_limit = limits(v1, "a")[-1]
    with running_in(v1, "a", f"held = b'x' * {64 * MIB}\ninput()\nmore = b'x' * {128 * MIB}") as process:
        testbed = plug_in("cgroup", node(v1, "a"))
        eventually(lambda: testbed.read() and testbed.figures()["working_set_bytes"][0] > 64 * MIB, pause=0)
        testbed.apply(allocation([1.0], [0.0]), 0)
        soft_limit, reported = limits(v1, "a")[-2], eventually(testbed.read).applied_memory_bytes[0]
        if "limit_has_no_effect" in caplog.messages:
            assert (soft_limit, reported) == (hard_limit, testbed.spec.memory_bytes)
        else:
            assert 80 * MIB < reported <= soft_limit < 128 * MIB
        assert limits(v1, "a")[-1] == hard_limit
        process.stdin.write(b"\n")
        assert process.wait(60) == 0


WEB = {
    "cpu.max": "max 100000\n",
    "cpu.stat": "usage_usec 1000000\nuser_usec 900000\nsystem_usec 100000\nnr_throttled 0\nthrottled_usec 0\n",
    "memory.current": f"{500 * MIB}\n",
    "memory.stat": f"anon {300 * MIB}\nfile {200 * MIB}\ninactive_file {100 * MIB}\n",
    "memory.high": "max\n",
    "memory.max": "max\n",
}


@pytest.fixture
def v2(tmp_path):
    """A test double of a v2 hierarchy: plain files with the kernel's names and formats."""
    (tmp_path / "cgroup.controllers").write_text("cpu memory\n")
    for name in ("nginx", "inference", "other"):
        (folder := tmp_path / f"system.slice/{name}.service").mkdir(parents=True)
        for file, text in WEB.items():
            (folder / file).write_text(text)
    return tmp_path


def contents(root):
    return {str(path.relative_to(root)): path.read_text().strip() for path in root.rglob("*") if path.is_file()}


def on_v2(root, **changes):
    return plug_in(
        "cgroup", example("cgroup", root=str(root), cpu_cores=64, memory_bytes=2**33, slot_seconds=0.05) | changes
    )


def test_on_v2_it_writes_cpu_max_and_memory_high_and_nothing_else_and_restores_them(v2):
    found, testbed = contents(v2), on_v2(v2)
    eventually(testbed.read)
    testbed.apply(allocation([0.5, 0.001], [1024.0 * MIB, 1.0]), 0)
    eventually(lambda: contents(v2)["system.slice/inference.service/memory.high"] not in ("max", ""))
    assert dict(contents(v2).items() - found.items()) == {
        "system.slice/nginx.service/cpu.max": "50000 100000",
        "system.slice/nginx.service/memory.high": str(1024 * MIB),
        "system.slice/inference.service/cpu.max": "1000 100000",
        "system.slice/inference.service/memory.high": str((400 + 50 + 16) * MIB),
    }
    assert eventually(testbed.read).applied_memory_bytes == [1024 * MIB, 466 * MIB]
    testbed.restore()
    assert contents(v2) == found


def test_a_limit_set_by_another_is_reported_and_what_is_read_again_under_a_memory_limit_is_demand(v2):
    testbed, folder = on_v2(v2), v2 / "system.slice/nginx.service"
    (folder / "cpu.max").write_text("20000 100000\n")
    (folder / "memory.high").write_text(f"{500 * MIB}\n")
    (folder / "memory.stat").write_text(
        f"inactive_file {100 * MIB}\nworkingset_refault_file {80 * MIB // PAGE_BYTES}\n"
    )
    report = eventually(testbed.read)
    assert report.applied_cpu_cores == [0.2, 64]
    assert report.demand_memory_bytes == [(480 + 120 + 32) * MIB, (400 + 100 + 32) * MIB]


def test_demand_doubles_under_starvation_and_grows_faster_if_a_raise_has_not_ended_it(v2):
    testbed, ratios = on_v2(v2), []
    for slot, cores in enumerate((0.1, 0.1, 0.2), 1):
        testbed.apply(allocation([cores, 1], [1024.0 * MIB] * 2), 0)
        counters = {"usage_usec": 1e6 + 1e4 * slot, "nr_periods": 1e3 * slot, "nr_throttled": 1e3 * slot}
        stat = "".join(f"{name} {count:.0f}\n" for name, count in (counters | {"throttled_usec": 1e6 * slot}).items())
        (v2 / "system.slice/nginx.service/cpu.stat").write_text(stat)
        before = testbed.figures()["cpu_shortfall_seconds_total"][0]
        eventually(testbed.read)
        ratios.append(1 + (testbed.figures()["cpu_shortfall_seconds_total"][0] - before) / 0.01)
    assert ratios == pytest.approx([2, 2, 4])


def test_a_write_that_reclaims_holds_up_neither_the_slot_nor_a_raise(v2, monkeypatch):
    testbed, reclaimed, write = on_v2(v2), threading.Event(), Limit._write
    high = v2 / "system.slice/nginx.service/memory.high"

    def write_and_reclaim(limit, text):
        write(limit, text)
        assert text != str(466 * MIB) or reclaimed.wait(60)

    monkeypatch.setattr(Limit, "_write", write_and_reclaim)
    testbed.apply(allocation([0.5, 0.5], [0.0, 1024.0 * MIB]), 0)
    eventually(lambda: high.read_text() == str(466 * MIB))
    testbed.apply(allocation([0.5, 0.5], [1024.0 * MIB] * 2), 0)
    assert high.read_text() == str(1024 * MIB)
    reclaimed.set()
    testbed.restore()
    assert high.read_text() == "max"


@pytest.mark.parametrize("by", ["path", "pattern", "command"])
def test_a_recreated_container_is_followed_and_gets_back_its_own_limit(v2, by):
    old, new = v2 / "docker-1.scope", v2 / ("docker-1.scope" if by == "path" else "docker-2.scope")
    (v2 / "system.slice/nginx.service").rename(old)
    service = {"name": "web", "cgroup": old.name if by == "path" else "docker-*.scope"}
    if by == "command":
        shutil.copytree(old, v2 / "docker-9.scope")
        (v2 / "id").write_text("1\n")
        service["id_command"] = ["cat", str(v2 / "id")]
    with closing(on_v2(v2, services=[service])) as testbed:
        testbed.apply(allocation([0.5], [1024.0 * MIB]), 0)
        shutil.rmtree(old)
        (v2 / "system.slice/other.service").rename(new)
        (new / "cpu.max").write_text("70000 100000")
        (v2 / "id").write_text("2\n")
        eventually(lambda: eventually(testbed.read).applied_cpu_cores == [0.7])
        testbed.apply(allocation([0.25], [1024.0 * MIB]), 0)
        assert (new / "cpu.max").read_text() == "25000 100000"
        testbed.restore()
    assert (new / "cpu.max").read_text() == "70000 100000"


def test_it_sends_no_learning_traffic_and_what_it_does_not_manage_counts_in_no_figure(v2):
    testbed = on_v2(v2, manages_memory=False)
    assert testbed.spec.learning_out_of_band and testbed.spec.unmanaged == ("memory", "bandwidth")
    assert all(name.startswith("cpu_") for name in testbed.figures())


def test_an_idle_service_keeps_a_tenth_of_a_core_unless_the_node_is_too_small(v2):
    assert [on_v2(v2, cpu_cores=cores).spec.services[1].min_cpu_cores for cores in (64, 0.36)] == [0.1, 0.09]


def test_a_service_whose_cgroup_has_gone_does_not_stop_the_others(v2):
    testbed = on_v2(v2)
    shutil.rmtree(v2 / "system.slice/nginx.service")
    assert eventually(testbed.read).demand_memory_bytes == [0, 532 * MIB]
    testbed.apply(allocation([0.5, 0.25], [0.0, 0.0]), 0)
    assert contents(v2)["system.slice/inference.service/cpu.max"] == "25000 100000"
    assert not (v2 / "system.slice/nginx.service").exists()


def test_a_cgroup_that_loses_one_controller_stops_nothing_and_has_the_others_limit_restored(v2):
    testbed, (nginx, inference) = on_v2(v2), (v2 / f"system.slice/{name}.service" for name in ("nginx", "inference"))
    testbed.apply(allocation([0.5, 0.25], [1024.0 * MIB] * 2), 0)
    (nginx / "cpu.max").unlink()
    (nginx / "cpu.stat").write_text("usage_usec 1000000\nuser_usec 900000\nsystem_usec 100000\n")
    assert eventually(testbed.read).demand_memory_bytes == [0, 532 * MIB]
    (inference / "memory.high").unlink()
    testbed.restore()
    assert ((nginx / "memory.high").read_text(), (inference / "cpu.max").read_text()) == ("max", "max 100000")


@pytest.mark.parametrize(
    ("cgroups", "reason"),
    [
        (["/"], "below the root"),
        (["system.slice/../.."], "below the root"),
        (["system.slice", "/system.slice/nginx.service"], "none inside another"),
        (["system.slice/nginx.service", "system.slice/nginx.service/"], "a cgroup of its own"),
        (["system.slice/*.service"], "3 cgroups match"),
        (["system.slice/ngnix.service"], "ngnix.service: No such file"),
    ],
)
def test_a_cgroup_that_it_should_not_or_cannot_touch_is_refused(v2, cgroups, reason):
    with pytest.raises(InputError, match=reason):
        on_v2(v2, services=[{"name": str(index), "cgroup": path} for index, path in enumerate(cgroups)])
