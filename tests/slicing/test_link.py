from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise.controller.assembly import build_cell
from slotwise.controller.problems.slicing.link import Queue, Requirement
from slotwise.controller.problems.slicing.spec import SliceSpec
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario
from slotwise.simulator.traffic import Traffic, on_off_arrivals
from support.slicing import part, scenario, scenarios


@given(scenarios(), st.sampled_from(["rule", "random"]))
def test_packets_are_conserved(described, policy):
    world = described.world(0)
    total = simulate(world, build_cell(world.spec, Backends(policy=policy)), 150).total
    for row in (total, *total["slices"].values()):
        assert row["offered"] == row["served"] + row["lost"] + row["queued"]


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 7)), max_size=60),
    st.none() | st.integers(0, 6),
    st.integers(1, 20),
    st.booleans(),
)
def test_a_queue_agrees_with_a_model_that_holds_each_packet(slots, deadline, limit, drops_oldest):
    queue = Queue(
        Requirement(SliceSpec(name="q", deadline_slots=deadline, queue_limit_bytes=limit, drops_oldest=drops_oldest), 1)
    )
    held = []
    for now, (arrivals, capacity) in enumerate(slots):
        offered = held + [now] * arrivals
        held = offered[-limit:] if drops_oldest else offered[:limit]
        waits, held = [now - born for born in held[:capacity]], held[capacity:]
        held = [born for born in held if deadline is None or now - born < deadline]
        latencies = (min(waits), np.mean(waits), max(waits)) if waits else (0, 0, 0)
        lost = len(offered) - len(waits) - len(held)
        assert queue.step(arrivals, capacity) == pytest.approx((len(waits), lost, *latencies))
        assert queue.backlog == len(held)


def test_a_soft_curve_charges_a_late_packet_part_of_its_worth():
    curve = [{"latency_slots": 1, "qos": 1}, {"latency_slots": 5, "qos": 0}]
    queue = Queue(Requirement(SliceSpec(name="q", qos_curve=curve), 1))
    for arrivals, capacity in [(2, 0), (0, 1), (0, 0), (0, 1)]:
        queue.step(arrivals, capacity)
    assert (queue.served, queue.lost, queue.qos_lost) == (2, 0, 0.5)


@pytest.mark.parametrize(("users", "off_to_on", "on_to_off"), [(16, 0.5, 0.92), (17, 0.5, 0.5), (16, 0.05, 0.2)])
def test_traffic_has_the_mean_of_eq_9_and_the_memory_of_its_chain(users, off_to_on, on_to_off):
    traffic = Traffic(users=users, off_to_on=off_to_on, on_to_off=on_to_off)
    packets = np.array(list(islice(on_off_arrivals([traffic], 0.001, np.random.default_rng(0)), 200_000)))
    activity = off_to_on / (off_to_on + on_to_off)
    assert packets.mean() == pytest.approx(users * activity, rel=0.01)
    assert packets.var() == pytest.approx(users * activity * (1 - activity), rel=0.03)
    assert np.corrcoef(packets[1:], packets[:-1])[0, 1] == pytest.approx(1 - off_to_on - on_to_off, abs=0.01)


def test_phases_follow_each_other_and_start_over():
    phases = [Traffic(users=users, off_to_on=1, on_to_off=0, seconds=0.002) for users in (3, 7)]
    assert list(islice(on_off_arrivals(phases, 0.001, np.random.default_rng(0)), 6)) == [3, 3, 7, 7, 3, 3]


def test_the_papers_scenario_offers_the_traffic_of_table_1():
    means = [part.mean_packets for part in load_scenario("slicing-paper").slices]
    assert means == pytest.approx([5.634, 8.5], abs=1e-3)


@settings(max_examples=10)
@given(st.integers(2, 8), st.integers(2, 6), st.integers(5, 30))
def test_tcp_flows_fill_the_blocks_that_they_get_and_offer_little_more(blocks, flows, rtt_slots):
    limit = max(blocks * rtt_slots, 20 * flows)
    world = scenario(part("a", flows, 1, 0, tcp_rtt_slots=rtt_slots, queue_packets=limit)).world(0)
    for slot in range(10_000):
        world.step(slot, [blocks], 0)
    (queue,) = world.link.queues
    assert 0 < queue.lost < 0.02 * queue.offered
    assert queue.served > 0.9 * blocks * 10_000
