"""A latency SLO, on synthetic services. benchmarks/latency_slo.py has a real one."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from slotwise.backends.policies.sac import Sac
from slotwise.controller.assembly import build_cell
from slotwise.controller.core.messages import Proposal
from slotwise.controller.errors import ReportError
from slotwise.controller.problems.edge.spec import EdgeAllocation, EdgeReport
from slotwise.controller.settings.backends import Backends
from support.edge import cpu_quota, hold_slo


def swinging(slots):
    return 100 - 68 * np.cos(np.arange(slots) * np.pi / 60)


def queue(least_seconds, spare_cores):
    """Like M/M/1. The SLO of 0.1 s is just met with `spare_cores` beyond the use."""

    def serve(cores, rate, rng):
        use = rate / 100
        waited = (0.1 - least_seconds) * spare_cores / max(cores - use, 1e-3) * rng.lognormal(0, 0.1)
        return min(use, cores), least_seconds + waited

    return serve


@settings(max_examples=8, phases=[Phase.generate])
@given(
    least_seconds=st.floats(0, 0.08), spare_cores=st.floats(0.1, 1.5), rate=st.floats(20, 200), seed=st.integers(0, 99)
)
def test_the_rule_holds_an_slo_whatever_headroom_that_takes(least_seconds, spare_cores, rate, seed):
    (cores, use, latency), _ = hold_slo(queue(least_seconds, spare_cores), [rate] * 1500, "rule", seed=seed)
    assert (latency[500:] > 0.1).mean() <= 0.01
    assert (cores - use)[1000:].mean() < 4 * spare_cores


def test_under_a_swinging_rate_the_rule_needs_far_less_cpu_than_a_fixed_limit_that_does_as_well():
    rates, rng, serve = swinging(1500), np.random.default_rng(0), cpu_quota()
    (cores, _, latency), _ = hold_slo(cpu_quota(), rates, "rule")
    fixed = np.array([serve(cores[300:].mean() / 0.8, rate, rng)[1] for rate in rates])
    assert (latency[300:] > 0.1).mean() <= min(0.01, (fixed > 0.1).mean())


def test_sac_learns_from_real_latencies_to_hold_an_slo_with_less_cpu_than_the_rule():
    """The rule takes headroom to grow with the use. This service needs most of it when it is quiet."""

    def serve(cores, rate, rng):
        return queue(0.01, 0.8 - rate / 250)(cores, rate, rng)

    (learned, cell), (rule, _) = (hold_slo(serve, swinging(3000), policy) for policy in ("sac", "rule"))
    assert learned[0, 2000:].mean() < 0.97 * rule[0, 2000:].mean()
    assert (learned[2] > 0.1).mean() <= 0.01
    assert cell.safety.fallbacks == cell.policy_failures == 0


def test_a_policy_that_leaves_a_service_no_headroom_is_replaced_by_the_rule(monkeypatch):
    def bare(self, observation, blocks, explore):
        return Proposal(EdgeAllocation([max(observation.estimates[0].demand, 0.05)], [0.0], [0.0]))

    monkeypatch.setattr(Sac, "act", bare, raising=False)
    monkeypatch.setattr(Sac, "is_rule", False)
    (_, _, latency), cell = hold_slo(cpu_quota(), [150] * 300, "sac")
    assert cell.safety.fallbacks == 1
    assert latency[-100:].max() <= 0.1


def test_a_starved_service_that_finishes_no_request_is_given_more():
    def serve(cores, rate, rng):
        return (min(2 * cores, rate), 0) if cores < rate else (rate, 0.01)

    (cores, _, _), _ = hold_slo(serve, [0.05] * 300 + [3] * 10, "rule")
    assert cores[-4:].min() >= 3


def test_an_slo_that_no_cpu_can_hold_is_reported_and_takes_a_bounded_amount():
    (cores, _, _), cell = hold_slo(lambda cores, rate, rng: (0.1, 0.3), [0] * 50, "rule")
    assert cores[-1] == pytest.approx(1.1)
    assert "CPU is not the cause" in cell.notices()[0]


def test_the_margin_outlasts_a_restart_and_a_report_must_have_the_latency():
    (cores, use, latency), cell = hold_slo(queue(0.01, 0.1), [100] * 400, "rule")
    resumed = build_cell(cell.spec, Backends(policy="rule"))
    resumed.problem.recall(cell.problem.memory())
    report = EdgeReport(400, [cores[-1]], [0], [0], [use[-1]], [0], [0])
    with pytest.raises(ReportError, match="latency_seconds"):
        resumed.decide(report)
    report.latency_seconds = [latency[-1]]
    assert resumed.decide(report).allocation.cpu_cores == pytest.approx([cores[-1]], rel=0.05)
