import json

import pytest
from typer.testing import CliRunner

from slotwise.backends.planes.fixed import OutOfBand, Static
from slotwise.cli.main import build_app
from slotwise.controller import Client, SlicingReport, SlicingSpec
from slotwise.controller.assembly import build_cell, build_problem
from slotwise.controller.core.cell import Cell, Mode
from slotwise.controller.core.messages import Proposal
from slotwise.controller.core.plugins import Context, installed, problem_type
from slotwise.controller.errors import InputError, SlotwiseError
from slotwise.controller.explain import explain, in_units
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario
from support.service import start_service  # noqa: F401

SPEC = SlicingSpec(
    cell_id="a", blocks=10, block_bytes=100, slices=[{"name": "voice", "min_blocks": 2}, {"name": "video"}]
)
REPORT = SlicingReport(7, applied_blocks=[5, 5], backlog_bytes=[400, 600], served_bytes=[500, 500])


class Fixed:
    """A test double of a policy."""

    def __init__(self, allocation):
        self.allocation = allocation

    def act(self, observation, blocks, explore):
        return Proposal(list(self.allocation))


def explained(allocation, plane=OutOfBand, mode=Mode.ONLINE, trusted=True):
    problem = build_problem(SPEC)
    argument = "1" if plane is Static else ""
    cell = Cell(problem, "double", Fixed(allocation), Fixed(allocation), plane(Context(problem, argument=argument)))
    cell.mode, cell.safety.policy_trusted = mode, trusted
    decision = cell.decide(REPORT)
    explanation = explain(cell)
    assert explanation["allocations"]["decided"] == {"blocks": decision.allocation}
    return {step: its["blocks"] for step, its in explanation["allocations"].items()}, " ".join(explanation["reasons"])


def test_it_says_what_the_policy_changed_of_what_the_rule_would_have_given():
    steps, reasons = explained([8, 2])
    rule = build_cell(SPEC, Backends(policy="rule")).decide(REPORT).allocation
    assert steps == {"rule": rule, "policy": [8, 2], "decided": [8, 2]}
    assert f"video blocks from {rule[1]} to 2" in reasons and "Neither the limits" in reasons


def test_it_says_what_a_floor_did():
    steps, reasons = explained([0, 10])
    assert steps["within limits"] == [2, 8] and "corrected: voice blocks from 0 to 2" in reasons


@pytest.mark.parametrize(
    ("how", "reason"), [({"mode": Mode.SHADOW}, "shadow mode"), ({"trusted": False}, "safety monitor had taken")]
)
def test_it_says_why_the_rule_decided_instead(how, reason):
    steps, reasons = explained([8, 2], **how)
    assert steps["decided"] == steps["rule"] != steps["policy"] and reason in reasons


def test_it_says_that_the_policy_failed_and_how():
    steps, reasons = explained(None)
    assert "policy" not in steps and "the rule stood in" in reasons and "TypeError" in reasons


def test_it_says_what_the_plane_took():
    assert "learning plane took 1 of the 10 blocks" in explained([7, 2], Static)[1]


@pytest.mark.parametrize("problem", installed("problems"))
def test_asking_changes_no_later_decision(problem):
    def decisions(asks):
        world = load_scenario(problem_type(problem).default_scenario).world(0)
        cell, made = build_cell(world.spec), []

        class Driver:
            counts = cell.counts

            def decide(self, report):
                made.append(cell.decide(report))
                assert not asks or json.dumps(explain(cell), allow_nan=False)
                return made[-1]

        simulate(world, Driver(), 150)
        return made

    assert decisions(asks=True) == decisions(asks=False)


def test_amounts_are_in_an_operators_units():
    values = {"memory_bytes": 2.5e9, "bandwidth_bps": 999, "min_share": 0.125, "cpu_cores": 1.23456}
    assert [in_units(*each) for each in values.items()] == ["2.5 GB", "999 bit/s", "12.5%", "1.235 cores"]


def test_the_command_explains_a_running_cell_and_the_same_slot_from_its_log(start_service, tmp_path):  # noqa: F811
    def slotwise(*arguments):
        return CliRunner().invoke(build_app(), ["explain", *map(str, arguments)], catch_exceptions=False).stdout

    service = start_service("--policy", "rule", state_dir=tmp_path, transition_log_megabytes=1)
    world, live = load_scenario("slicing-stale").world(0), {}
    with Client(service.address, deadline_seconds=60) as client:
        cell = client.open(world.spec)
        with pytest.raises(SlotwiseError, match="no decision yet"):
            slotwise("--connect", service.address)
        for slot in range(60):
            cell.decide(world.step(slot, world.fallback(), 0))
            if slot in (40, 59):
                live[slot] = json.loads(slotwise("--connect", service.address, "--json"))
        assert "control\n  seen: applied blocks" in slotwise("--connect", service.address)
    assert service.stop() == 0
    for slot, chosen in ((40, ["--slot", 40]), (59, [])):
        logged = json.loads(slotwise("--state-dir", tmp_path, "--json", *chosen))
        assert logged["slot"] == slot and logged["seen"] == live[slot]["seen"]
        assert logged["allocations"]["rule"] == live[slot]["allocations"]["rule"]
    with pytest.raises(InputError, match="has no slot 99"):
        slotwise("--state-dir", tmp_path, "--slot", 99)
