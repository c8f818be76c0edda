import json
import os
import subprocess
import sys

import pytest

from support.bridge import EXAMPLES, RULE, example
from support.kernel import Host
from support.needs import need, program
from support.service import eventually, launch

TABLE = example("linux-tc")


@pytest.fixture(autouse=True)
def _may_make_namespaces():
    for name in ("ip", "tc", "unshare", "nsenter"):
        program(name)
    need(os.geteuid() == 0, "needs root, to make network namespaces")


@pytest.fixture
def host():
    with Host() as made:
        yield made


def test_in_the_demo_the_controller_halves_the_best_fixed_loss_counts_as_the_kernel_does_and_can_be_killed():
    command = [sys.executable, "-m", "slotwise.cli", "bridge", "linux-tc", "--demo", "--seconds", "8", "--json"]
    result = json.loads(subprocess.check_output(command))
    lost, offered = result["lost_packets"], result["offered_packets"]
    best_fixed = min(packets for lane, packets in lost.items() if "fixed" in lane)
    assert best_fixed > 0.03 * offered
    assert lost["the controller"] <= best_fixed / 2
    assert result["counts"]["controller"] == result["counts"]["kernel"]
    assert result["counts"]["kernel"]["served_bytes"] == 1500 * (offered - lost["the controller"])
    assert result["learning"]["rows"] > 0 and result["learning"]["class_bytes"] > 0
    assert result["after_kill"]["delivered_packets"] > 0.7 * result["after_kill"]["offered_packets"]


def test_drops_are_counted_as_the_kernel_does_and_only_given_classes_change_until_sigterm(host, start_bridge):
    found = host.classes()
    bridge = start_bridge("linux-tc", TABLE, *RULE, "--status-seconds", 0.6, wrapper=host.enter)
    during = eventually(lambda: bridge.saw("bridge_status") and host.classes())
    assert {name for name in found if found[name] != during[name]} == {"1:10", "1:20", "1:30"}
    assert "prio 2 quantum 3000" in during["1:10"] and "overhead 4" in during["1:10"]
    assert "ceil 40Mbit" in during["1:20"], "a class that could borrow still can"

    host.burst(500)
    eventually(lambda: not host.queue()["backlog"])
    statuses = len(bridge.events("bridge_status"))
    eventually(lambda: bridge.saw("bridge_status", statuses + 2))
    bulk, kernel = bridge.stop()["units"]["bulk"], host.queue()
    assert kernel["drops"] > 0
    assert (bulk["served_bytes_total"], bulk["lost_packets_total"]) == (kernel["bytes"], kernel["drops"])
    assert bulk["lost_bytes_total"] == 1000 * kernel["drops"]
    assert host.classes() == found


@pytest.mark.parametrize("segments", [3, 12])
def test_with_segmentation_offload_the_bytes_lost_are_those_offered_and_not_sent(host, start_bridge, segments):
    bridge = start_bridge("linux-tc", TABLE, *RULE, "--dry-run", "--status-seconds", 0.1, wrapper=host.enter)
    eventually(lambda: bridge.saw("bridge_status"))
    host.burst(400, segments)
    eventually(lambda: not host.queue()["backlog"])
    statuses = len(bridge.events("bridge_status"))
    eventually(lambda: bridge.saw("bridge_status", statuses + 2))
    bulk, kernel = bridge.stop()["units"]["bulk"], host.queue()
    assert kernel["drops"] > 100
    assert bulk["lost_bytes_total"] == pytest.approx(400 * segments * 1000 - kernel["bytes"], rel=0.05)


def test_where_every_class_borrows_the_link_is_a_quota_cell_and_ceilings_stay(host, start_bridge):
    host.run("tc", "-batch", "-", input="class change dev eth0 parent 1:1 classid 1:10 htb rate 20mbit ceil 50mbit")
    found = host.classes()
    bridge = start_bridge("linux-tc", TABLE, *RULE, "--status-seconds", 0.5, wrapper=host.enter)
    during = eventually(lambda: bridge.saw("bridge_status") and host.classes())
    assert "ceil 50Mbit" in during["1:10"] and "ceil 40Mbit" in during["1:20"]
    summary = bridge.stop()
    assert summary["units"]["video"]["applied_min_share"] > 0.6 and not summary["refused_reports"]
    assert host.classes() == found


def test_on_real_queues_with_real_tcp_more_slas_are_kept_than_with_no_control():
    command = [sys.executable, "-m", "benchmarks.kernel_quota", "--seconds", "20"]
    results = json.loads(subprocess.check_output(command, cwd=EXAMPLES.parents[1]))
    alone = results["no control"]["sla_violations"]
    assert max(results[policy]["sla_violations"] for policy in ("rule", "default")) < alone


def test_a_dry_run_shows_what_it_would_ask_and_changes_nothing(host, start_bridge):
    found = host.classes()
    bridge = start_bridge("linux-tc", TABLE, *RULE, "--dry-run", "--status-seconds", 0.1, wrapper=host.enter)
    eventually(lambda: bridge.saw("bridge_status", 2))
    assert host.classes() == found
    video = bridge.stop()["units"]["video"]
    assert video["asked_blocks"] > video["applied_blocks"] + 1


def test_the_found_rates_hold_while_the_controller_is_away_and_control_resumes(host, start_bridge, tmp_path):
    found, address = host.classes(), "127.0.0.1:50051"
    bridge = start_bridge("linux-tc", TABLE | {"slot_seconds": 0.1}, "--connect", address, wrapper=host.enter)
    eventually(lambda: bridge.saw("controller_away"))
    for _ in range(2):
        assert eventually(lambda: host.classes() == found)
        with launch(tmp_path / "service", "--policy", "rule", wrapper=host.enter, listen=address):
            eventually(lambda: host.classes() != found)
    summary = bridge.stop()
    assert summary["decided"] and summary["fallback_slots"]
    assert host.classes() == found


def test_what_a_killed_bridge_found_is_restored_by_the_next(host, start_bridge):
    found = host.classes()
    killed = start_bridge("linux-tc", TABLE, *RULE, wrapper=host.enter)
    eventually(lambda: killed.saw("bridge_started") and host.classes() != found)
    assert "another bridge" in start_bridge("linux-tc", TABLE, *RULE, wrapper=host.enter).failure()
    killed.process.kill()
    bridge = start_bridge("linux-tc", TABLE, *RULE, "--status-seconds", 0.1, wrapper=host.enter)
    eventually(lambda: bridge.saw("bridge_status"))
    bridge.stop()
    assert bridge.events("earlier_bridge_did_not_restore")
    assert host.classes() == found


def test_when_a_class_is_deleted_reports_go_stale_the_rest_are_restored_and_it_is_not_made_again(host, start_bridge):
    found = host.classes()
    bridge = start_bridge("linux-tc", TABLE, *RULE, wrapper=host.enter)
    eventually(lambda: bridge.saw("bridge_started") and host.classes() != found)
    host.run("tc", "class", "del", "dev", "eth0", "classid", "1:20")
    del found["1:20"]
    eventually(lambda: bridge.saw("reports_stale") and host.classes() == found)
    assert "no HTB class 1:20" in bridge.log


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"interface": "eth9"}, "no interface 'eth9'"),
        ({"learning_class": "1:99"}, "no HTB class 1:99"),
        ({"learning_class": "1:1"}, "must be a leaf"),
        ({"slices": [{"name": "a", "class": "1:10", "slas": [{"rate_mbps": 1}]}]}, "class 1:10 can't"),
        ({"slot_seconds": 0.001}, "set slot_seconds to"),
    ],
)
def test_a_description_that_does_not_fit_the_interface_is_refused(host, start_bridge, changes, reason):
    assert reason in start_bridge("linux-tc", TABLE | changes, *RULE, wrapper=host.enter).failure()
