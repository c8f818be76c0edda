"""No decision exceeds the node, whatever the policy, the plane and the reports."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise.controller.assembly import build_cell
from slotwise.controller.core.messages import Budget, Proposal, Source, Weights
from slotwise.controller.errors import InputError, ReportError, validated
from slotwise.controller.problems.edge.problem import Edge
from slotwise.controller.problems.edge.spec import QUANTITIES, EdgeAllocation, EdgeReport, EdgeSpec
from slotwise.controller.settings.backends import Backends

POLICIES = ("sac", "sac-paper", "rule", "percentile", "bayes", "bayes:relative", "random")
PLANES = ("spare", "dynamic", "static:1", "out-of-band")
NODE = {"cell_id": "node", "cpu_cores": 8, "memory_bytes": 32e9, "bandwidth_bps": 1e8}


def node(*services, **more):
    named = [{"name": f"s{index}", **service} for index, service in enumerate(services or [{}])]
    return validated(EdgeSpec, NODE | {"services": named} | more, "node")


@st.composite
def nodes(draw):
    count = draw(st.integers(1, 5))
    part = st.sampled_from([0, 1e-7, 0.1 / count, 0.49 / count])
    services = [
        {
            "min_cpu_cores": 16 * draw(part),
            "min_memory_bytes": 64e9 * draw(part),
            "min_bandwidth_bps": 1e8 * draw(part),
            "min_rate_bps": 1e8 * draw(part),
        }
        for _ in range(count)
    ]
    return node(
        *services,
        blocks=draw(st.sampled_from([2, 7, 1000])),
        slot_seconds=draw(st.sampled_from([1e-6, 0.001, 86_400])),
        control_delay_slots=draw(st.integers(0, 3)),
        reports_next_demand=draw(st.booleans()),
        shortfall_cost=draw(st.sampled_from([None, 0.01, 1000])),
    )


def report(spec, slot, allocation, demand, learning_blocks=0):
    applied = [getattr(allocation, quantity) for quantity in QUANTITIES]
    coming = demand if spec.reports_next_demand else ()
    return EdgeReport(slot, *applied, *demand, learning_blocks, *coming)


def assert_feasible(spec, allocation, learning_blocks):
    assert 0 <= learning_blocks <= spec.blocks
    rooms = (spec.cpu_cores, spec.memory_bytes, spec.bandwidth_bps * ((spec.blocks - learning_blocks) / spec.blocks))
    for index, (quantity, room) in enumerate(zip(QUANTITIES, rooms)):
        amounts = getattr(allocation, quantity)
        assert sum(amounts) <= room
        assert all(amount >= part.floors[index] for amount, part in zip(amounts, spec.services, strict=True))


def drive(cell, seed, slots=40):
    """Wild demand, from none to far beyond the node. Yields each decision."""
    spec, rng = cell.spec, np.random.default_rng(seed)
    due = [(EdgeAllocation(*[[0.0] * len(spec.services)] * 3), 0)] * (spec.control_delay_slots + 1)
    for slot in range(slots):
        shares = rng.choice([0, 1e-12, 0.01, 0.3, 2, 1e20], (3, len(spec.services)), p=[0.2, 0.1, 0.3, 0.3, 0.07, 0.03])
        demand = np.minimum(shares * np.array(spec.capacity)[:, None], 1e15).tolist()
        allocation, learning_blocks = due.pop(0)
        decision = cell.decide(report(spec, slot, allocation, demand, learning_blocks))
        due.append((decision.allocation, decision.learning_blocks))
        yield decision


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("plane", PLANES)
@pytest.mark.parametrize("policy", POLICIES)
@settings(max_examples=8)
@given(spec=nodes(), seed=st.integers(0, 99), reward=st.sampled_from(["formula", "llm"]))
def test_every_decision_fits_the_node_and_every_sample_is_finite(policy, plane, spec, seed, reward):
    cell = build_cell(spec, Backends(policy=policy, plane=plane, seed=seed, reward=reward))
    for decision in drive(cell, seed):
        assert_feasible(spec, decision.allocation, decision.learning_blocks)
        if policy in ("sac", "rule", "percentile"):
            assert all(bps >= part.limit_bps for bps, part in zip(decision.allocation.bandwidth_bps, spec.services))
    assert cell.policy_failures == 0, cell.last_policy_failure
    assert all(np.isfinite(values).all() for values in cell.problem.figures().values())
    if cell.learning:
        rows = cell.learning.layout.decode(cell.experience.collect())
        assert np.isfinite(rows).all()
        assert np.isfinite(cell.problem.formula(cell.learning.layout.outcomes(rows))).all()


@given(
    spec=nodes(),
    columns=st.lists(st.lists(st.floats(), max_size=6), min_size=3, max_size=3),
    wanted=st.integers(0, 1000),
    forced=st.integers(0, 1000),
)
def test_any_proposal_is_made_feasible_and_then_left_alone(spec, columns, wanted, forced):
    problem = Edge(spec)
    ones = [[1.0] * len(spec.services)] * 3
    observation = problem.observe(report(spec, 0, EdgeAllocation(*ones), ones), [], True)
    proposal = Proposal(problem.guard(EdgeAllocation(*columns), 0))
    feasible, taken = problem.commit(observation, proposal, Budget(0, wanted, min(forced, wanted)), True)
    assert taken <= wanted
    assert_feasible(spec, feasible, taken)
    assert problem.guard(feasible, taken) is feasible


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_weights_that_overflow_break_no_limit():
    spec = node({"min_rate_bps": 1e6}, {"min_cpu_cores": 1})
    cell = build_cell(spec)
    count = len(cell.learning.trainer().weights()["actor"])
    cell.load(Weights(1, {"actor": np.random.default_rng(0).choice([-1e30, 1e30], count).astype(np.float32)}))
    for decision in drive(cell, 0):
        assert_feasible(spec, decision.allocation, decision.learning_blocks)
        assert decision.allocation.bandwidth_bps[0] >= 1e6


def test_metrics_sum_each_resource_over_time_in_base_units():
    spec = node(slot_seconds=2)
    problem = Edge(spec)
    problem.observe(report(spec, 0, EdgeAllocation([1.0], [3e9], [4e6]), [[3.0], [1e9], [8e6]]), [], True)
    figures = problem.figures()
    assert figures["shortfall_cpu_seconds_total"] == pytest.approx([4])
    assert figures["waste_memory_byte_seconds_total"] == pytest.approx([4e9])
    assert figures["demand_bandwidth_bytes_total"] == pytest.approx([2e6])


def test_a_resource_that_is_not_managed_gets_its_floor_and_counts_in_no_figure():
    spec = node({"min_memory_bytes": 1e6}, unmanaged=["memory"])
    cell, amounts = build_cell(spec, Backends(policy="rule")), [[1.0], [9e9], [1e6]]
    decision = cell.decide(report(spec, 0, EdgeAllocation([1.0], [32e9], [1e6]), amounts))
    assert decision.allocation.memory_bytes == [1e6]
    assert not any(values[0] for name, values in cell.problem.figures().items() if "memory_byte_seconds" in name)


def test_reporting_none_of_a_resource_that_is_not_managed_overrides_no_decision():
    spec = node(unmanaged=["bandwidth"])
    cell, allocation = build_cell(spec, Backends(plane="out-of-band")), EdgeAllocation([1.0], [1e9], [0.0])
    for slot in range(5):
        decided = cell.decide(report(spec, slot, allocation, [[1.0], [1e9], [0.0]])).allocation
        allocation = EdgeAllocation(decided.cpu_cores, decided.memory_bytes, [0.0])
    assert cell.overridden == 0


def test_a_service_with_a_higher_cost_of_shortfall_gets_more_headroom():
    spec, rng = node({"shortfall_cost": 100}, {}, shortfall_cost=2), np.random.default_rng(0)
    cell = build_cell(spec, Backends(policy="rule"))
    for slot, cores in enumerate(rng.uniform(0.7, 1.3, 50)):
        amounts = [[cores] * 2] * 3
        dear, cheap = cell.decide(report(spec, slot, EdgeAllocation(*amounts), amounts)).allocation.cpu_cores
    assert dear > 1.2 * cheap


def test_in_a_short_node_headroom_gives_way_before_demand():
    problem = Edge(node({}, {}))
    wanted, needed = [7.0] * 3 + [5.0] * 3, [2.0] * 3 + [5.0] * 3
    assert problem.node.divide(wanted, needed, problem.blocks).cpu_cores == pytest.approx([3, 5])


def test_learning_takes_only_bandwidth_that_no_service_was_given():
    spec = node(reports_next_demand=True, blocks=10)
    problem, demand = Edge(spec), [[1.0], [1e9], [6.5e7]]
    observation = problem.observe(report(spec, 0, EdgeAllocation(*demand), demand), [], True)
    proposal = problem.rule(observation, 10)
    assert problem.commit(observation, proposal, Budget(most=9), True) == (proposal.allocation, 3)
    squeezed, taken = problem.commit(observation, proposal, Budget(most=9, least=5), True)
    assert (squeezed.bandwidth_bps, taken) == (pytest.approx([5e7]), 5)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"demand_cpu_cores": [math.nan]}, r"demand_cpu_cores\[0\]"),
        ({"applied_memory_bytes": [-1.0]}, r"applied_memory_bytes\[0\]"),
        ({"demand_bandwidth_bps": []}, "demand_bandwidth_bps"),
        ({"next_cpu_cores": [1.0]}, "next_cpu_cores"),
        ({"learning_blocks": 1001}, "learning_blocks"),
    ],
)
def test_a_bad_report_names_its_field_and_leaves_the_cell_usable(change, field):
    spec, ones = node(), [[1.0]] * 3
    cell, bad = build_cell(spec), report(spec, 0, EdgeAllocation(*ones), ones)
    for name, value in change.items():
        setattr(bad, name, value)
    with pytest.raises(ReportError, match=field):
        cell.decide(bad)
    assert cell.decide(report(spec, 0, EdgeAllocation(*ones), ones)).source is Source.POLICY


@pytest.mark.parametrize(
    ("services", "reason"),
    [
        ([{"min_cpu_cores": 5}] * 2, "need 10, but cpu_cores is 8"),
        ([{"max_latency_seconds": 0.01}], "need 8e\\+08, but bandwidth_bps"),
        ([{"name": "same"}] * 2, "two services are named"),
    ],
)
def test_a_node_that_cannot_hold_its_services_is_refused(services, reason):
    with pytest.raises(InputError, match=reason):
        node(*services)
