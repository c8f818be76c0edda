import math
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Histogram, start_http_server

from slotwise.backends.testbeds.latency import quantile
from slotwise.backends.testbeds.series import Counters
from slotwise.controller.errors import InputError
from slotwise.controller.problems.edge.spec import EdgeAllocation
from slotwise.controller.prometheus import Series
from support.bridge import plug_in
from support.service import eventually

BOUNDS = (0.01, 0.05, 0.1, math.inf)
SLO = {"latency_slo_seconds": 0.05, "latency_histogram": "request_seconds"}


@given(st.lists(st.floats(0.001, 1), min_size=1, max_size=300), st.sampled_from([0.5, 0.9, 0.99]))
def test_with_a_bucket_at_the_slo_the_quantile_is_above_it_exactly_when_too_many_requests_were(latencies, share):
    counts = {bound: sum(each <= bound for each in latencies) for bound in BOUNDS}
    assert (quantile(counts, share, 0.05) > 0.05) == (counts[0.05] < share * len(latencies))


def test_a_counter_grows_across_a_reset_and_no_sample_counts_twice():
    def advance(seconds, values):
        series = Series({"pod": "web"}, np.array(seconds, float), np.array(values, float))
        return [(each.amount, each.seconds) for each in counters.advance([series])]

    counters = Counters()
    assert advance([0], [100]) == []
    assert advance([0, 10, 20, 30], [100, 110, math.nan, 5]) == [(15, 30)]
    assert advance([10, 30], [110, 5]) == []


@pytest.fixture
def exporter():
    registry = CollectorRegistry()
    histogram = Histogram("request_seconds", "", ["path", "code"], registry=registry, buckets=BOUNDS)
    server, _ = start_http_server(0, "127.0.0.1", registry)
    yield histogram, f"http://me:secret@127.0.0.1:{server.server_port}/metrics", server
    server.shutdown()
    server.server_close()


def cgroups(root, **web):
    """A test double of two v2 cgroups, of which `web` has an SLO."""
    (root / "cgroup.controllers").touch()
    for name in ("web", "batch"):
        (root / name).mkdir()
        (root / name / "cpu.max").write_text("max 100000")
        (root / name / "cpu.stat").write_text("usage_usec 0")
    services = [{"name": "web", "cgroup": "web", **web}, {"name": "batch", "cgroup": "batch"}]
    return closing(
        plug_in("cgroup", {"root": str(root), "slot_seconds": 0.3, "manages_memory": False, "services": services})
    )


def test_a_slot_reports_the_quantile_of_its_own_requests_and_a_dry_run_reports_none(tmp_path, exporter, caplog):
    histogram, url, server = exporter
    ok, failed, other = (histogram.labels(*each) for each in (("/api", 200), ("/api", 500), ("/health", 200)))
    ok.observe(5)
    with cgroups(tmp_path, **SLO, metrics_url=url, latency_labels={"path": "/api"}, latency_quantile=0.9) as testbed:
        assert [eventually(testbed.read).latency_seconds for _ in range(3)] == [[0, 0]] * 3
        for series, seconds in [(other, 5), (failed, 0.07), (failed, 0.07), *[(ok, 0.002)] * 8]:
            series.observe(seconds)
        assert eventually(lambda: eventually(testbed.read).latency_seconds[0]) == pytest.approx(0.075)
        assert testbed.figures()["slo_missed_slots_total"] == [1, 0]

        testbed.propose(EdgeAllocation([0.1] * 2, [0.0] * 2, [0.0] * 2))
        ok.observe(0.002)
        while testbed.figures()["slo_slots_total"][0] < 2:
            assert eventually(testbed.read).latency_seconds == [0, 0]

        server.shutdown()
        server.server_close()
        eventually(lambda: testbed.read() and "latency_unknown" in caplog.messages)
    assert "secret" not in str([record.args for record in caplog.records if record.name == "slotwise"])


@pytest.mark.parametrize(
    ("web", "reason"),
    [
        ({"latency_slo_seconds": 0.05}, "go together"),
        (SLO, "set its metrics_url, or prometheus"),
        (SLO | {"latency_histogram": "request_time"}, "set latency_unit_seconds"),
        (SLO | {"latency_histogram": 'request_seconds{job="web"}'}, "latency_histogram"),
    ],
)
def test_an_slo_that_can_not_be_measured_is_refused(tmp_path, web, reason):
    with pytest.raises(InputError, match=reason):
        cgroups(tmp_path, **web)
