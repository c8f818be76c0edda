"""Each test makes one mistake that integrators make, in a simulated cell that a real controller answers."""

import json
import subprocess
import sys
from collections import deque
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from slotwise.controller.assembly import build_cell
from slotwise.controller.check.diagnosis import diagnose
from slotwise.controller.client.client import Client
from slotwise.controller.errors import ReportError
from slotwise.controller.service.served import caller_faults
from slotwise.controller.settings.backends import Backends
from slotwise.controller.transport.wire import CODECS, write_error, write_spec
from slotwise.proto.v1.watch_pb2 import WatchResponse
from slotwise.simulator.scenario import bundled, load_scenario
from support.history import marked_report, marked_spec


def faults(
    scenario="slicing-paper",
    spoil=lambda report: {},
    *,
    delay=0,
    apply=None,
    pace=1,
    late=0,
    echo=False,
    slots=400,
    seed=0,
    policy="",
    **described,
):
    world = load_scenario(scenario).world(seed)
    spec = world.spec.model_copy(update=described)
    cell, codec, watched = (
        build_cell(spec, Backends(policy=policy)),
        CODECS[spec.problem],
        WatchResponse(cell=write_spec(spec)),
    )
    due = deque([None] * (world.spec.control_delay_slots + delay + 1))
    for slot in range(slots):
        decision = due.popleft()
        allocation = decision.allocation if decision else world.fallback()
        report = world.step(
            slot, apply(allocation) if apply else allocation, decision.learning_blocks if decision else 0
        )
        report = replace(report, **spoil(report), **({"applied_blocks": allocation} if echo else {}))
        record = watched.records.add(time_seconds=slot * spec.slot_seconds * pace)
        codec.write_report(record.report, report)
        record.report.late_decisions = late
        try:
            due.append(cell.decide(report))
            codec.write_decision(record.decision, due[-1])
        except ReportError as error:
            due.append(None)
            write_error(record.decision.error, error)
    watched.caller_faults.extend(caller_faults(cell))
    return [f"{each.topic}: {each.seen} {each.remedy}" for each in diagnose(watched) if each.fault]


def scaled(factor, *names):
    return lambda report: {name: [factor * amount for amount in getattr(report, name)] for name in names}


def accumulated(name):
    sums = [0]

    def spoil(report):
        sums[0] = sums[0] + np.array(getattr(report, name))
        return {name: sums[0].tolist()}

    return spoil


def stale(slots, every=1):
    """Counters that are this many slots old, and are read only once in `every`."""
    past = []

    def spoil(report):
        past.append(report)
        old = past[max(len(past) - 1 - slots, 0) // every * every]
        return {name: getattr(old, name) for name in CODECS["slicing"].report_columns if name != "applied_blocks"}

    return spoil


def only_use(report):
    return {"demand_cpu_cores": list(map(min, report.demand_cpu_cores, report.applied_cpu_cores))}


@pytest.mark.parametrize("scenario", bundled())
def test_a_sound_cell_has_no_fault(scenario):
    assert faults(scenario) == []


MISTAKES = {
    "bits": ({"spoil": scaled(8, "served_bytes", "backlog_bytes")}, "units: A slot serves 8 times"),
    "packets": ({"spoil": scaled(1 / 512, "served_bytes", "backlog_bytes")}, "not packets"),
    "backlog in bits": ({"spoil": scaled(8, "backlog_bytes")}, "falls by more than was served"),
    "a running counter": ({"spoil": accumulated("served_bytes")}, "served_bytes of 'files', 'interactive' only ever"),
    "microseconds": ({"spoil": scaled(1000, "mean_latency_slots")}, "latency in slots"),
    "a missing field": ({"spoil": lambda report: {"lost_bytes": ()}}, "fields: 400 of 400 reports were refused. lost_"),
    "a negative delay": ({"spoil": scaled(-1, "mean_latency_slots")}, "mean_latency_slots[1]: must be from 0"),
    "no slot number": ({"spoil": lambda report: {"slot": 0}}, "Every report has slot 0"),
    "frame numbers": ({"spoil": lambda report: {"slot": report.slot // 10}}, "90% of reports repeat"),
    "timestamps": ({"spoil": lambda report: {"slot": 1000 * report.slot}}, "rises by about 1,000"),
    "a wrap": ({"spoil": lambda report: {"slot": report.slot % 256}}, "slot_modulus = 256"),
    "a short wrap": ({"spoil": lambda report: {"slot": report.slot % 20}}, "slots: 361 of 400 reports were refused"),
    "skipped slots": ({"spoil": lambda report: {"slot": report.slot * 4 // 3}}, "33% of reports come after a gap"),
    "a slow loop": ({"pace": 10}, "timing: A slot takes 0.01 s"),
    "late decisions": ({"late": 1}, "missed the caller's deadline"),
    "a hidden delay": ({"delay": 3}, "control_delay_slots = 3"),
    "another order": ({"apply": lambda blocks: blocks[::-1]}, "in another order"),
    "no effect": ({"apply": lambda blocks: [5, 5]}, "never changes"),
    "use as applied": ({"apply": lambda blocks: [max(blocks[0] - 1, 0), blocks[1]]}, "not what was used"),
    "unpaid learning": ({"spoil": lambda report: {"learning_blocks": 0}}, "nothing is being learned"),
    "millicores": ({"scenario": "edge-rightsizing", "spoil": scaled(1000, "demand_cpu_cores")}, "not millicores"),
    "megabytes": ({"scenario": "edge-rightsizing", "spoil": scaled(1e-6, "demand_memory_bytes")}, "Send bytes"),
    "cpu time": ({"scenario": "edge-rightsizing", "spoil": accumulated("demand_cpu_cores")}, "running counter"),
    "use as demand": ({"scenario": "edge-rightsizing", "spoil": only_use}, "use plus what was denied"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_with_its_remedy(mistake):
    options, expected = MISTAKES[mistake]
    assert expected in "\n".join(faults(**options))


SLICING = [name for name in bundled() if name.startswith("slicing")]


@pytest.mark.parametrize("scenario", SLICING)
@pytest.mark.parametrize("lag", [30, 300])
def test_stale_counters_are_a_fault(scenario, lag):
    assert "stale" in "\n".join(faults(scenario, stale(lag), slots=2000, seed=lag))


@pytest.mark.parametrize("scenario", SLICING)
def test_decisions_that_are_echoed_and_not_applied_are_a_fault(scenario):
    split = load_scenario(scenario).world(0).fallback()
    found = faults(scenario, lambda report: {"learning_blocks": 0}, apply=lambda blocks: split, echo=True, slots=2000)
    assert "not applied" in "\n".join(found)


def test_the_age_or_period_of_stale_counters_is_named():
    assert "applied 300 slots earlier" in "\n".join(faults("slicing-stale", stale(300), policy="random", slots=2000))
    assert "only once in 300 slots" in "\n".join(faults("slicing-stale", stale(0, every=300), slots=2000))


def test_too_few_reports_are_no_fault_of_the_cells():
    assert faults(slots=5) == []
    unheard = WatchResponse(cell=write_spec(marked_spec(slot_seconds=60)))
    assert [finding.fault for seconds in (10, 300) for finding in diagnose(unheard, seconds)] == [False, True]


def test_a_steady_demand_that_is_met_exactly_is_not_taken_for_use():
    assert not faults("edge-rightsizing", lambda report: {"demand_memory_bytes": [1e8] * len(report.demand_cpu_cores)})


def test_a_wrap_that_was_described_is_no_fault():
    assert faults(spoil=lambda report: {"slot": report.slot % 256}, slot_modulus=256) == []


def short_watch(slots, decided, applied, **described):
    watched = WatchResponse(cell=write_spec(marked_spec(**described)))
    for slot, blocks, had in zip(slots, decided, applied):
        record = watched.records.add(decision={"source": "SOURCE_RULE", "slicing": {"blocks": blocks}})
        CODECS["slicing"].write_report(record.report, replace(marked_report(slot), applied_blocks=had))
    return " ".join(f"{each.seen} {each.remedy}" for each in diagnose(watched))


@pytest.mark.parametrize(("first_applied", "expected"), [([8, 7], "never changes"), ([7, 7], "take effect")])
def test_a_few_slots_that_agree_by_chance_are_not_taken_for_a_long_delay(first_applied, expected):
    said = short_watch(range(50), [[8, 7]] * 6 + [[3, 12]] * 44, [first_applied] + [[8, 7]] * 49)
    assert expected in said and "control_delay_slots =" not in said


def test_a_long_gap_in_slot_numbers_that_wrap_is_not_called_a_fall():
    said = short_watch([*range(10), *range(160, 170)], [[8, 7]] * 20, [[8, 7]] * 20, slot_modulus=256)
    assert "after a gap" in said and "fell" not in said


def test_the_command_watches_a_live_cell_and_fails_with_what_is_wrong(start_service):
    service, world = start_service("--policy", "rule"), load_scenario("slicing-paper").world(0)
    command = [sys.executable, "-m", "slotwise.cli", "check", "--connect", service.address]
    with Client(service.address, 30) as client:
        cell = client.open(world.spec)
        idle = subprocess.run([*command, "--seconds", "0.1"], capture_output=True, text=True)
        assert idle.returncode == 1 and "FAULT (reports): No report came" in idle.stdout

        with subprocess.Popen([*command, "--json", "--seconds", "1"], stdout=subprocess.PIPE) as check:
            for slot in count():
                report = world.step(slot, [6, 9], 0)
                spoiled = {"backlog_bytes": [1.0]} if slot % 7 == 0 else scaled(8, "served_bytes")(report)
                client.decide_many([(cell, replace(report, **spoiled))])
                if check.poll() is not None:
                    break
            findings = json.load(check.stdout)["findings"]
    assert check.returncode == 1
    assert {"fields", "units", "applied"} <= {finding["topic"] for finding in findings if finding["fault"]}
