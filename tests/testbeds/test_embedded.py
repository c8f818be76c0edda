import gc
import sys
import time
import weakref

import numpy as np
import pytest

from slotwise.controller.assembly import build_cell
from slotwise.controller.embedded import Embedded
from slotwise.controller.errors import InputError, ReportError
from slotwise.controller.problems.edge.spec import EdgeReport, EdgeSpec
from slotwise.controller.problems.slicing.spec import SlicingReport, SlicingSpec
from slotwise.controller.settings.service import ServiceSettings
from slotwise.controller.storage.transition_log import read_log
from slotwise.simulator.scenario import load_scenario
from support.bridge import example


def settings(tmp_path, **more):
    return ServiceSettings(listen="127.0.0.1:0", http="127.0.0.1:0", state_dir=tmp_path, policy="rule", **more)


def test_closing_leaves_the_interpreter_as_it_was_in_whatever_order(tmp_path):
    def interpreter():
        return sys.getswitchinterval(), gc.get_threshold(), gc.get_freeze_count()

    gc.unfreeze()
    before, spec = interpreter(), load_scenario("slicing-paper").world(0).spec
    first, second = (Embedded(spec, settings(tmp_path / name)) for name in "ab")
    first.close()
    assert interpreter() != before
    second.close()
    assert interpreter() == before


@pytest.mark.parametrize("scenario", ["slicing-stale", "edge-rightsizing"])
@pytest.mark.parametrize("log_megabytes", [0, 1])
def test_it_decides_as_the_core_does_and_a_bad_report_names_its_field(scenario, log_megabytes, tmp_path):
    world = load_scenario(scenario).world(0)
    core = build_cell(world.spec, settings(tmp_path))
    with Embedded(world.spec, settings(tmp_path, transition_log_megabytes=log_megabytes)) as controller:
        for slot in range(50):
            report = world.step(slot, world.fallback(), 0)
            report.learning_blocks = np.float32(0)
            assert controller.decide(report) == core.decide(report)
            controller.idle()
        report.learning_blocks = 10**6
        with pytest.raises(ReportError, match="learning_blocks"):
            controller.decide(report)
        assert sum(controller.service.answers.bucket_counts) == 50
    assert sum(record.HasField("report") for record in read_log(tmp_path)) == 50 * log_megabytes


def test_no_collection_walks_a_large_cell_and_garbage_is_freed_once_it_is_much(tmp_path):
    slices = [{"name": str(index), "deadline_slots": 10_000} for index in range(256)]
    spec = SlicingSpec(cell_id="large", blocks=256, block_bytes=1, slices=slices, control_delay_slots=64)
    walked = []

    def count(phase, about):
        if phase == "start":
            walked.append(sum(len(gc.get_objects(older)) for older in range(about["generation"] + 1)))

    with Embedded(spec, settings(tmp_path)) as controller:
        gc.callbacks.append(count)
        for slot in range(300):
            controller.decide(SlicingReport(slot, [1] * 256, [5.0] * 256, [1.0] * 256))
            controller.idle()
        gc.callbacks.remove(count)
        assert max(walked) < len(gc.get_objects()) / 3

        garbage = {str(number) for number in range(2 * controller.service._pauses._needed_blocks)}
        freed, cycle = weakref.ref(garbage), [garbage]
        cycle.append(cycle)
        gc.collect(1)
        del garbage, cycle
        controller.idle(1.0)
        assert freed() is None


def test_a_cell_that_expired_while_the_testbed_was_silent_is_opened_again(tmp_path):
    world, due = load_scenario("slicing-paper").world(0), time.monotonic() + 60
    with Embedded(world.spec, settings(tmp_path, idle_seconds=0.05)) as controller:
        while not controller.service.cells.expired and time.monotonic() < due:
            controller.idle(0.05)
        assert controller.allocate(world.step(0, [8, 7], 0), "the fallback") == ("the fallback", 0)
        while not controller.decide(world.step(1, [8, 7], 0)):
            assert time.monotonic() < due
            controller.idle(0.01)


def test_a_controller_that_cannot_start_says_why_and_frees_its_folder(tmp_path):
    spec = load_scenario("slicing-stale").world(0).spec
    with pytest.raises(InputError, match="two slices"):
        Embedded(spec, settings(tmp_path).model_copy(update={"policy": "dqn-paper"}))
    Embedded(spec, settings(tmp_path)).close()


@pytest.mark.parametrize(
    ("name", "flags", "reason"),
    [
        ("edgerik", (), "cgroup, edgeric, "),
        ("edgeric", ("--policy", "rule"), "pass --embedded"),
        ("edgeric", ("--embedded", "--policy", "rule", "--seconds", 0.1), "no report came"),
    ],
)
def test_a_bridge_that_cannot_work_fails_with_the_reason(name, flags, reason, start_bridge, sockets):
    table = example("edgeric", reports=f"ipc://{sockets}/m", control=f"ipc://{sockets}/w")
    assert reason in start_bridge(name, table, *flags).failure()


def test_a_large_node_that_is_filling_its_control_delay_gets_no_full_collection(tmp_path):
    sizes = {"cpu_cores": 512, "memory_bytes": 1e12, "bandwidth_bps": 1e9, "control_delay_slots": 64}
    spec = EdgeSpec(cell_id="large", services=[{"name": str(index)} for index in range(256)], **sizes)
    with Embedded(spec, settings(tmp_path)) as controller:
        before = gc.get_stats()[2]["collections"]
        for slot in range(200):
            controller.decide(EdgeReport(slot, *[[1.0 + slot % 3] * 256] * 6))
            controller.idle()
        controller.idle(1.0)
        assert gc.get_stats()[2]["collections"] == before
