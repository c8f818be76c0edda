"""Each case is one example of a property that holds over seeded worlds."""

import tracemalloc
from collections import deque
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from slotwise.controller.assembly import build_cell
from slotwise.controller.core.messages import Proposal
from slotwise.controller.problems.slicing.link import Link, Queue, Requirement
from slotwise.controller.problems.slicing.problem import Slicing
from slotwise.controller.problems.slicing.spec import SlicingSpec
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario
from support.slicing import dqn_driver, part, scenario, scenarios

few = settings(max_examples=20, deadline=None)
seeds = st.integers(0, 1000)
policies = st.sampled_from(["rule", "dqn", "trained"])
reports = st.fixed_dictionaries({"reports_block_bytes": st.booleans(), "reports_loss": st.booleans()})
TERSE = {"reports_block_bytes": False, "reports_loss": False}
limits = st.sampled_from([None, 50_000.0, 1e12])


@cache
def trained_weights():
    """Of a cell in which priorities matter, with no margin for the rule, so that they do get changed."""
    world = load_scenario("slicing-tcp").world(0)
    driver = dqn_driver(world.spec, plane="out-of-band", margin_weight=0.0, first_epsilon=0.5, exploring_updates=10**6)
    simulate(world, driver, 8000)
    return driver.learner.weights()


def cell_of(*slices, blocks=20, **more):
    named = [{"name": f"s{index}", **terms} for index, terms in enumerate(slices)]
    return SlicingSpec(cell_id="cell", blocks=blocks, block_bytes=100, slices=named, **more)


def controller(spec, policy, memory=None):
    """From a report to an allocation and learning blocks."""
    if policy == "greedy":
        return greedy(spec)
    cell = build_cell(spec, Backends(policy="dqn" if policy == "trained" else policy))
    if policy == "trained":
        cell.load(trained_weights())
    if memory:
        cell.problem.recall(memory)

    def decide(report):
        decision = cell.decide(report)
        cell.experience.collect()
        return decision.allocation, decision.learning_blocks

    return decide


def greedy(spec):
    """A plug-in that gives everything to the first slice, with only the problem's protection after it."""
    problem, in_flight = Slicing(spec), deque(maxlen=spec.control_delay_slots)
    proposal = Proposal([spec.blocks] + [0] * (len(spec.slices) - 1))

    def decide(report):
        observation = problem.observe(report, list(in_flight), report.slot > 0)
        allocation = problem.protect(observation, proposal.allocation, spec.blocks)
        assert sum(allocation) <= spec.blocks
        in_flight.append(allocation)
        return allocation, 0

    return decide


def run(spec, decide, arrivals, channel=None, every=1, stale=0):
    """Blocks, packets served and packets queued, each [slot, slice]. Counters are `stale` slots old."""
    link = Link(spec, [Queue(Requirement(terms, spec.block_bytes)) for terms in spec.slices])
    count, channel = len(spec.slices), np.ones_like(arrivals) if channel is None else channel
    due = deque([([spec.blocks // count] * count, 0)] * (spec.control_delay_slots + 1))
    past, rows, begun = deque(maxlen=stale + 1), [], np.zeros(count)
    for slot, (packets, carried) in enumerate(zip(arrivals.tolist(), channel)):
        blocks, learning = latest = due.popleft()
        whole, begun = np.divmod(begun + blocks * carried, 1)
        past.append(report := link.step(slot, packets, blocks, whole.tolist(), carried.tolist()))
        rows.append((blocks, report.served_bytes, report.backlog_bytes))
        sent = replace(past[0], slot=slot, applied_blocks=blocks, learning_blocks=learning)
        due.append(decide(sent) if slot % every == 0 else due[-1] if due else latest)
    blocks, served, queued = np.array(rows).swapaxes(0, 1)
    return blocks, served / spec.block_bytes, queued / spec.block_bytes


def poisson(seed, means, slots):
    return np.random.default_rng(seed).poisson(means, (slots, len(means))).astype(float)


@few
@given(
    seeds,
    policies,
    reports,
    st.integers(0, 4),
    st.integers(0, 20),
    st.integers(5, 1500),
    st.sampled_from([0, 0.01]),
    limits,
)
@example(0, "dqn", TERSE, 0, 10, 20, 0, 50_000.0)
def test_within_200_slots_of_an_outage_a_slice_is_served_as_before(
    seed, policy, told, delay, deadline, slots, left, limit
):
    voice = {"weight": 10, "deadline_slots": deadline}
    spec = cell_of(voice, {"queue_limit_bytes": limit}, control_delay_slots=delay, **told)
    arrivals = poisson(seed, [4, 30], 1000 + slots + 700)
    channel = np.ones_like(arrivals)
    channel[1000 : 1000 + slots, 0] = left
    _, served, _ = run(spec, controller(spec, policy), arrivals, channel)
    before, after = (served[span, 0].sum() / arrivals[span, 0].sum() for span in (slice(500, 1000), slice(-500, None)))
    assert after > before - 0.05 > 0.7


@few
@given(seeds, policies, st.integers(0, 4), st.integers(1, 20), st.floats(1e-3, 0.5))
@example(0, "dqn", 0, 10, 1e-3)
def test_a_collapsed_channel_estimate_in_format_1_memory_starves_nobody(seed, policy, delay, deadline, efficiency):
    spec = cell_of({"weight": 10, "deadline_slots": deadline}, {"queue_limit_bytes": 5e4}, control_delay_slots=delay)
    mean = min(4, 640 * efficiency)
    memory = {"averages": np.array([[1 / 1024, mean, mean, mean, 0, efficiency], [1 / 1024, 30, 30, 30, 0, 1]])}
    arrivals = poisson(seed, [4, 30], 700)
    _, served, _ = run(spec, controller(spec, policy, memory), arrivals)
    assert served[200:, 0].sum() > 0.9 * arrivals[200:, 0].sum()


@few
@given(
    seeds,
    policies | st.just("greedy"),
    reports,
    st.integers(0, 4),
    st.none() | st.integers(1, 20),
    limits,
    st.integers(1, 100),
)
@example(0, "dqn", TERSE, 0, None, None, 1)
def test_a_slice_that_can_not_use_blocks_gets_only_enough_to_find_out(
    seed, policy, told, delay, deadline, limit, weight
):
    dead = {"weight": weight, "deadline_slots": deadline, "queue_limit_bytes": limit}
    spec = cell_of(dead, {"queue_limit_bytes": limit}, control_delay_slots=delay, **told)
    arrivals = poisson(seed, [4, 7], 1200)
    blocks, served, _ = run(spec, controller(spec, policy), arrivals, np.ones_like(arrivals) * [0, 1])
    assert 0 < blocks[200:, 0].mean() < 0.02 * spec.blocks
    assert served[:, 1].sum() > 0.99 * arrivals[:, 1].sum()


@few
@given(seeds, policies, st.integers(0, 4), st.sampled_from([None, 1e12]), st.sampled_from([0.5, 1, 100]))
@example(0, "dqn", 0, None, 100)
def test_an_upload_into_a_queue_with_no_limit_does_not_hold_up_a_light_slice(seed, policy, delay, limit, weight):
    spec = cell_of(
        {"queue_limit_bytes": limit}, {"queue_limit_bytes": limit, "weight": weight}, control_delay_slots=delay
    )
    arrivals = poisson(seed, [0, 4], 1500)
    arrivals[100, 0] = 1e6
    _, served, queued = run(spec, controller(spec, policy), arrivals)
    assert queued[:, 1].max() < 4 * 75
    assert served[200:].sum(axis=1).mean() > 0.98 * spec.blocks


@few
@given(
    seeds,
    policies | st.just("greedy"),
    reports,
    st.integers(0, 16),
    st.integers(4, 100),
    st.lists(
        st.tuples(st.floats(0.01, 1000), st.none() | st.integers(1, 30), limits, st.floats(0.2, 2)),
        min_size=2,
        max_size=6,
    ),
)
def test_a_backlogged_slice_gets_a_tenth_of_its_weights_share_over_any_1000_slots(
    seed, policy, told, delay, size, slices
):
    terms = [dict(zip(("weight", "deadline_slots", "queue_limit_bytes"), one)) for one in slices]
    spec = cell_of(*terms, blocks=size, control_delay_slots=delay, **told)
    weights, *_, carried = zip(*slices)
    arrivals = poisson(seed, [3 * size] * len(slices), 1600)
    blocks, _, _ = run(spec, controller(spec, policy), arrivals, np.ones_like(arrivals) * carried)
    totals = np.cumsum(blocks, axis=0)
    assert ((totals[1000:] - totals[:-1000]).min(axis=0) >= 100 * size * np.array(weights) / sum(weights)).all()


@settings(max_examples=6, deadline=None)
@given(
    seeds,
    policies,
    st.integers(100, 256),
    st.floats(0.4, 1.5),
    st.floats(0.2, 0.8),
    st.integers(0, 6),
    st.integers(1, 12),
)
@example(0, "dqn", 256, 1.0, 0.5, 4, 2)
def test_slices_that_each_need_a_fraction_of_a_block_lose_about_as_little_as_under_fixed(
    seed, policy, count, each, load, delay, deadline
):
    slices = [{"deadline_slots": deadline}] * count
    spec = cell_of(*slices, blocks=round(count * each), control_delay_slots=delay, reports_loss=True)
    arrivals = poisson(seed, [load * each] * count, 400)

    def lost(chosen):
        _, served, queued = run(spec, controller(spec, chosen), arrivals)
        return 1 - (served[150:].sum() + queued[-1].sum() - queued[149].sum()) / arrivals[150:].sum()

    assert lost(policy) <= 1.05 * lost("fixed") + 1e-4


@few
@given(seeds, policies, st.integers(2, 4), st.integers(0, 3), reports)
@example(0, "dqn", 2, 0, TERSE)
def test_reports_of_every_few_slots_do_not_waste_the_link(seed, policy, every, delay, told):
    spec = cell_of({"queue_limit_bytes": 1.5e5}, {"deadline_slots": 70}, blocks=15, control_delay_slots=delay, **told)
    arrivals = poisson(seed, [5.6, 8.5], 2000)
    _, served, queued = run(spec, controller(spec, policy), arrivals, every=every)
    assert served.sum() + queued[-1].sum() == arrivals.sum()
    assert queued[500:].sum(axis=1).mean() < 60


@few
@given(st.sampled_from(["rule", "dqn"]), st.integers(6, 40), st.floats(0.2, 0.7), st.integers(0, 2), limits)
@example("rule", 10, 0.44, 0, None)
def test_a_burst_that_takes_several_slots_is_begun_in_time(policy, deadline, size, delay, limit):
    spec = cell_of(
        {"weight": 4, "deadline_slots": deadline + delay}, {"queue_limit_bytes": limit}, control_delay_slots=delay
    )
    arrivals = poisson(0, [0, 30], 1000)
    arrivals[100:900:100, 0] = round(size * deadline * spec.blocks)
    _, served, _ = run(spec, controller(spec, policy), arrivals)
    assert served[:, 0].sum() == arrivals[:, 0].sum()


@settings(max_examples=4, deadline=None)
@given(seeds, policies, st.integers(50, 500), st.integers(0, 1))
@example(0, "dqn", 300, 0)
@example(0, "trained", 300, 1)
def test_stale_counters_leave_a_backlog_like_a_fixed_splits(seed, policy, stale, floor):
    spec = cell_of(*[{"queue_limit_bytes": 1.5e5, "min_blocks": floor}] * 2, blocks=15)
    arrivals = poisson(seed, [5.6, 8.5], 8000)
    ours, fixed = (run(spec, controller(spec, name), arrivals, stale=stale)[2] for name in (policy, "fixed:6/9"))
    assert ours[-3000:].mean() < 3 * fixed[-3000:].mean()


@few
@given(seeds, st.integers(0, 4))
def test_a_caller_that_only_echoes_decisions_is_told_and_not_learned_from(seed, delay):
    world = scenario(part("a", 11), part("b", 18), blocks=15, control_delay_slots=delay).world(seed)
    cell, due = build_cell(world.spec, Backends(plane="out-of-band")), deque([[7, 8]] * (delay + 1))
    for slot in range(3000):
        due.append(cell.decide(replace(world.step(slot, [7, 8], 0), applied_blocks=due.popleft())).allocation)
    assert "do not follow applied_blocks" in " ".join(cell.notices())
    assert cell.experience.forwarded < 1500


@given(scenarios())
def test_fresh_counters_are_never_taken_for_stale_ones(described):
    world = described.world(0)
    cell = build_cell(world.spec, Backends(policy="rule"))
    simulate(world, cell, 500)
    assert not cell.notices()


def test_the_memory_of_the_largest_cell_and_its_twin_does_not_grow_with_the_deadline():
    curve = [{"latency_slots": 150 * point, "qos": 1 - point / 64} for point in range(64)]
    spec = cell_of(*[{"deadline_slots": 10_000, "qos_curve": curve}] * 256, blocks=256)
    link = Link(spec, [Queue(Requirement(terms, spec.block_bytes)) for terms in spec.slices])
    report = link.step(0, [1.0] * 256, [0] * 256, [0.0] * 256, [1.0] * 256)
    tracemalloc.start()
    problem = Slicing(spec)
    twin = problem.twin(problem.observe(report, [], False), True)
    used_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert twin and used_bytes < 4e6


@given(st.integers(200, 10_000), seeds)
@settings(max_examples=5, deadline=None)
def test_a_long_deadline_is_kept_although_ages_are_coarse(deadline, seed):
    spec = cell_of({"deadline_slots": deadline, "weight": 1e4}, {"queue_limit_bytes": 1000.0, "weight": 9e3}, blocks=10)
    arrivals = poisson(seed, [3, 30], deadline + 1000)
    _, served, queued = run(spec, controller(spec, "rule"), arrivals)
    assert queued[-1, 0] > deadline
    assert served[:, 0].sum() + queued[-1, 0] > 0.999 * arrivals[:, 0].sum()


@given(st.permutations("abcd"), st.integers(1, 4), st.sampled_from([256, 512]), st.sampled_from([0.001, 0.002]))
def test_traffic_averages_follow_a_slice_by_name_whatever_else_changes(order, kept, block_bytes, slot_seconds):
    world = scenario(*[part(name, users) for name, users in zip("abc", (2, 6, 12))]).world(0)
    before = Slicing(world.spec)
    for slot in range(50):
        before.observe(world.step(slot, world.fallback(), 0), [], slot > 0)
    names = order[:kept]
    changed = scenario(*[part(name, weight=2) for name in names], block_bytes=block_bytes, slot_seconds=slot_seconds)
    after = Slicing(changed.cell_spec())
    after.recall(before.memory())
    mean_bytes = dict(zip("abc", before.memory()["averages"][:, 1] * 512)) if slot_seconds == 0.001 else {}
    assert after.memory()["averages"][:, 1] * block_bytes == pytest.approx([mean_bytes.get(name, 0) for name in names])
