from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.backends.planes.dynamic import Dynamic
from slotwise.backends.planes.fixed import Static
from slotwise.backends.planes.spare import SpareSettings
from slotwise.controller.assembly import build_cell
from slotwise.controller.core.plugins import Context
from slotwise.controller.problems.slicing.problem import Slicing, greedy
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario
from support.slicing import part, scenario

CONTEXT = Context(Slicing(scenario().cell_spec()), argument="1")
levels = st.lists(st.integers(0, 12), min_size=2, max_size=2)


def run(described, slots, **chosen):
    world = described.world(0)
    cell = build_cell(world.spec, Backends(**chosen))
    return cell, simulate(world, cell, slots)


@given(st.integers(1, 15), levels, levels, st.integers(1, 20), st.integers(1, 3))
def test_the_greedy_allocation_equals_brute_force(blocks, expiring, pressed, wanted, sample_blocks):
    def rank(split):
        *given, learning = split
        unmet = [sum(min(0, have - need) for have, need in zip(given, claim)) for claim in (expiring, pressed)]
        return min(learning, sample_blocks, wanted), *unmet, min(0, learning - wanted)

    feasible = [split for split in product(range(blocks + 1), repeat=3) if sum(split) <= blocks]
    claimed, learning = greedy(blocks, [0, 0], expiring, pressed, wanted, sample_blocks)
    assert (*claimed, learning) in feasible
    assert rank((*claimed, learning)) == max(map(rank, feasible))


def test_a_pressed_queue_can_not_stop_samples_from_leaving():
    flooded = scenario(part("a", 40, queue_packets=300), part("b"), sample_price_blocks=3)
    _, result = run(flooded, 4000, policy="dqn-paper", plane="dynamic")
    assert result.tail["samples_forwarded"] == pytest.approx(result.tail["learning_slot_decisions"] + 1, abs=2)
    assert result.tail["samples_forwarded"] > 150


@pytest.mark.parametrize(("slots", "rho"), [(0, 0.2), (999, 0.2), (100_000, 0.12), (10**7, 0.01)])
def test_rho_follows_eq_13(slots, rho):
    plane = Dynamic(CONTEXT)
    plane.resume({"slots": slots})
    assert plane.progress()["rho"] == pytest.approx(rho)


def test_early_rejection_is_as_likely_as_the_queue_is_full():
    plane = Static(CONTEXT)
    assert sum(plane.admit(0.7) for _ in range(10_000)) == pytest.approx(3000, rel=0.05)


@pytest.mark.parametrize(("plane", "rate"), [("static:1", 333), ("static:2", 667), ("out-of-band", 1000)])
def test_a_fixed_plane_carries_the_papers_sample_rate(plane, rate):
    _, result = run(load_scenario("slicing-paper"), 4000, policy="dqn-paper", plane=plane)
    assert result.tail["samples_per_second"] == pytest.approx(rate, abs=1)


def test_spare_blocks_pay_for_learning_on_the_papers_link_without_loss():
    _, result = run(load_scenario("slicing-paper"), 20_000)
    assert result.total["lost"] == 0
    assert result.total["samples_per_second"] > 250


def test_in_overload_learning_neither_starves_nor_takes_much():
    overloaded = scenario(part("a", 14, queue_packets=100), part("b", 14, queue_packets=100))
    cell, result = run(overloaded, 10 * SpareSettings().review_slots)
    assert result.tail["samples_forwarded"] > 100
    assert result.tail["learning_blocks"] < 0.001 * 12 * result.slots / 4
    assert cell.plane.progress()["eagerness"] < 0.2


def test_a_shift_in_traffic_makes_learning_eager_again():
    phases = [{"users": users, "off_to_on": 0.5, "on_to_off": 0.5, "seconds": 32} for users in (6, 14)]
    shifting = scenario({"name": "a", "traffic": phases})
    assert run(shifting, 32_000)[0].plane.progress()["eagerness"] < 0.2
    assert run(shifting, 36_000)[0].plane.progress()["eagerness"] == 1
