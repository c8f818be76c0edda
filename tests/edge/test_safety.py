"""Nobody starves, memory is safe, and history is not lost."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import example, given, settings
from hypothesis import strategies as st

from slotwise.controller.assembly import build_cell
from slotwise.controller.core.messages import Weights
from slotwise.controller.problems.edge.forecast import ForecastSettings, Peaks
from slotwise.controller.problems.edge.problem import Edge
from slotwise.controller.problems.edge.spec import EdgeAllocation, EdgeReport, EdgeSpec
from slotwise.controller.problems.edge.vpa import PeakRecommender
from slotwise.controller.settings.backends import Backends
from support.edge import scenario, steady
from support.needs import real_trace

GB = 1e9
POLICIES = st.sampled_from(["sac", "rule"])
SEEDS = st.integers(0, 999)


def node(names, **more):
    sizes = {"cpu_cores": 16, "memory_bytes": 16 * GB, "bandwidth_bps": 16e6, "slot_seconds": 300}
    return EdgeSpec(cell_id="node", services=[{"name": str(name)} for name in names], **sizes | more)


def cell_for(spec, policy, seed=None, reward="formula"):
    """With a seed, `sac` has random weights: what holds then holds whatever it has learned."""
    cell = build_cell(spec, Backends(policy=policy, plane="out-of-band", reward=reward))
    if cell.learning and seed is not None:
        shape = cell.learning.trainer().weights()["actor"].shape
        cell.load(Weights(1, {"actor": np.random.default_rng(seed).normal(0, 0.3, shape).astype(np.float32)}))
    return cell


def play(cell, demands, start=0):
    """Demands [slot, service] in sixteenths of each resource. Returns what is decided [slot, resource, service]."""
    units, decided = np.array([[1], [GB], [1e6]]), []
    applied = [[0.0] * len(demands[0])] * 3
    for slot, demand in enumerate(demands, start):
        amounts = (units * demand).tolist()
        coming = amounts if cell.spec.reports_next_demand else ()
        given = cell.decide(EdgeReport(slot, *applied, *amounts, 0, *coming)).allocation
        applied = [given.cpu_cores, given.memory_bytes, given.bandwidth_bps]
        decided.append(applied / units)
    return np.array(decided)


def fair_shares(demands, room):
    """By progressive filling."""
    shares = np.zeros(len(demands))
    for rank, index in enumerate(np.argsort(demands)):
        shares[index] = min(demands[index], (room - shares.sum()) / (len(demands) - rank))
    return shares


@settings(max_examples=30)
@given(demands=st.lists(st.floats(0.01, 200), min_size=1, max_size=8), policy=POLICIES, known=st.booleans())
@example(demands=[200, 1], policy="sac", known=False)
def test_a_full_node_is_divided_max_min_fairly(demands, policy, known):
    cell = cell_for(node(range(len(demands)), reports_next_demand=known), policy)
    assert (play(cell, [demands] * 5) >= fair_shares(demands, 16) * (1 - 1e-6)).all()


@settings(max_examples=20)
@given(seed=SEEDS, policy=POLICIES, reward=st.sampled_from(["formula", "llm"]), delay=st.integers(0, 2))
def test_memory_is_never_less_than_the_use_just_reported_while_there_is_room(seed, policy, reward, delay):
    uses = np.random.default_rng(seed).choice([0, 0.01, 2.1, 7.5, 12], (60, 3), p=[0.3, 0.3, 0.2, 0.1, 0.1])
    decided = play(cell_for(node("abc", control_delay_slots=delay), policy, seed, reward), uses)
    assert (decided[:, 1] >= np.array([fair_shares(use, 16) for use in uses]) * (1 - 1e-9)).all()


@given(asked=st.lists(st.floats(), min_size=3, max_size=3), seed=SEEDS)
def test_no_plug_in_can_take_memory_that_is_in_use(asked, seed):
    problem, uses = Edge(node("abc")), np.random.default_rng(seed).uniform(0, 9, 3)
    observation = problem.observe(EdgeReport(0, *[(GB * uses).tolist()] * 6), [], True)
    safe = problem.protect(observation, problem.guard(EdgeAllocation(asked, asked, asked), 0), problem.blocks)
    assert (np.array(safe.memory_bytes) >= GB * fair_shares(uses, 16) * (1 - 1e-9)).all()
    assert problem.protect(observation, problem.guard(safe, 0), problem.blocks) is safe


@settings(max_examples=10)
@given(seed=SEEDS, policy=POLICIES, workdays=st.integers(2, 5), quiet=st.floats(0, 0.3), busy=st.floats(0.5, 12))
def test_after_a_quiet_weekend_a_service_has_its_memory_from_the_first_slot(seed, policy, workdays, quiet, busy):
    rng, day = np.random.default_rng(seed), [quiet] * 8 + [1] * 10 + [quiet] * 6
    uses = busy * np.array(day * workdays + [quiet] * 48 + day)[:, None]
    uses *= rng.uniform(0.95, 1, uses.shape)
    decided = play(cell_for(node("a", slot_seconds=3600), policy, seed), uses)
    assert (decided[-25:-1, 1] >= uses[-24:]).all()


@settings(max_examples=10)
@given(seed=SEEDS, policy=POLICIES, asleep=st.integers(1, 600), need=st.floats(0.01, 12))
@example(seed=0, policy="rule", asleep=295, need=8)
def test_a_service_that_wakes_from_no_demand_is_served_within_two_slots(seed, policy, asleep, need):
    awake = need * np.random.default_rng(seed).uniform(0.9, 1.1, (50, 1))
    decided = play(cell_for(node("a"), policy), np.vstack([np.zeros((asleep, 1)), awake]))[asleep:]
    assert (decided[:, 1] >= awake).all()
    assert (decided[1:] >= 0.9 * need).all()


def test_on_real_machines_memory_is_seldom_short_and_wastes_less_than_the_autoscaler():
    short, wasted = [], []
    for path in sorted(real_trace("fleet").glob("*.csv.gz"))[::3]:
        uses, peaks = np.loadtxt(path, delimiter=";", skiprows=1, usecols=6), Peaks(300.0, ForecastSettings())
        autoscaler, sizes = PeakRecommender(1, 300), []
        for use in uses.tolist():
            autoscaler.add(np.array([use]))
            sizes.append([peaks.add(use), *autoscaler.recommend()])
        gaps = (np.array(sizes[:-1]) - uses[1:, None])[len(uses) // 2 :]
        short.append((gaps[:, 0] < 0).mean())
        wasted.append(gaps.clip(0).mean(axis=0) / uses[len(uses) // 2 :].mean())
    ours, autoscalers = np.mean(wasted, axis=0)
    assert np.mean(short) <= 0.002
    assert ours <= 0.8 * autoscalers


def jobs(names, slots, start=0):
    """Each service has a job with a period and a size of its own."""
    return [[1 + ord(name) % 3 * (slot % (ord(name) - 90) == 0) for name in names] for slot in range(start, slots)]


@settings(max_examples=15)
@given(
    names=st.permutations("abcd").map(lambda names: names[:3]),
    policy=st.sampled_from(["rule", "percentile"]),
    change=st.sampled_from([{}, {"shortfall_cost": 3}, {"cpu_cores": 64, "memory_bytes": 99 * GB}]),
    reward=st.sampled_from(["formula", "llm"]),
)
def test_history_follows_a_service_by_name_through_any_change(names, policy, change, reward):
    before, unbroken = cell_for(node("abc"), policy), cell_for(node(names, **change), policy, reward=reward)
    resumed = cell_for(unbroken.spec, policy, reward=reward)
    play(before, jobs("abc", 100))
    play(unbroken, jobs(names, 100))
    resumed.problem.recall(safetensors.numpy.load(safetensors.numpy.save(before.problem.memory())))
    expected, decided = (play(cell, jobs(names, 120, 100), 100) for cell in (unbroken, resumed))
    kept = [name != "d" for name in names]
    np.testing.assert_allclose(decided[..., kept], expected[..., kept], rtol=0.05)


@pytest.mark.parametrize("change", [{"slot_seconds": 60}, {"control_delay_slots": 3}, {"reports_next_demand": True}])
def test_peaks_of_memory_outlast_a_change_of_timing_and_back(change):
    cells = [cell_for(node("a", **described), "rule") for described in ({}, change, {})]
    play(cells[0], [[7.5], [1]])
    for earlier, later in zip(cells, cells[1:]):  # noqa: RUF007
        later.problem.recall(earlier.problem.memory())
        decided = play(later, [[1]] * 5)
    assert decided[-1, 1] == pytest.approx([8.25])


def test_damaged_history_is_refused_and_changes_nothing():
    used, fresh = (cell_for(node("a"), "rule") for _ in "ab")
    play(used, [[1]] * 3)
    untouched, saved = fresh.problem.memory(), used.problem.memory()
    with pytest.raises(ValueError, match="peaks is not finite"):
        fresh.problem.recall(saved | {"peaks": saved["peaks"] * np.nan})
    np.testing.assert_equal(fresh.problem.memory(), untouched)


@pytest.mark.parametrize("policy", ["rule", "percentile"])
def test_history_of_format_1_is_as_good_as_having_seen_the_demand(policy):
    """The file is what the release saved of this world's first 400 slots."""
    world = scenario(steady(0.1, 0.1, 0.1, job_factor=3, noise=0.05), steady(0.2, 0.3, 0.2, noise=0.1)).world(0)
    unbroken, resumed = (cell_for(world.spec, policy) for _ in "ab")
    resumed.problem.recall(dict(np.load(Path(__file__).with_name("history-format-1.npz"))))
    for slot in range(424):
        report = world.step(slot, world.fallback(), 0)
        expected = unbroken.decide(report).allocation
        if slot >= 400:
            decided = resumed.decide(report).allocation
            for name in ("cpu_cores", "memory_bytes", "bandwidth_bps"):
                assert getattr(decided, name) == pytest.approx(getattr(expected, name), rel=0.06)


@pytest.mark.parametrize(
    ("recommended", "expected"), [((), 1.1), ([0], 1.1), ([3], 3), ([1.02], 1.02), (np.array([0.5]), 1.1)]
)
def test_a_callers_recommendation_replaces_the_forecast_only_while_it_covers_the_demand(recommended, expected):
    sizes = [GB * size for size in recommended]
    report = EdgeReport(0, [1], [GB], [0], [1], [GB], [0], recommended_cpu_cores=recommended)
    report.recommended_memory_bytes = sizes
    given = cell_for(node("a"), "rule").decide(report).allocation
    assert given.memory_bytes == pytest.approx([expected * GB])
    assert given.cpu_cores == pytest.approx([1 if expected == 1.1 else expected])
