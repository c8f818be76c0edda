"""The sizes that the Kubernetes bridge gets, from a real Prometheus that holds a synthetic namespace."""

from contextlib import closing

import numpy as np
import pytest

from slotwise.backends.sizing.live import Recommender
from slotwise.controller.prometheus import Prometheus
from support.prometheus import backfill, serving, workload

DAY, END = 288, 1_700_006_400
SECONDS = END + 300 * np.arange(1 - 12 * DAY, 1)
# Each service has a job at night that takes four times the usual. That of service 0 begins in this step.
JOB_STEP = len(SECONDS) - 20


def namespace():
    rng, steps = np.random.default_rng(0), np.arange(len(SECONDS))
    for number in range(12):
        job = np.log(4) * ((steps - JOB_STEP + 23 * number) % DAY < 6)
        use = np.exp(job + rng.normal(0, 0.05, (2, len(steps)))) * [[0.5], [1e9]]
        yield from workload("shop", f"old{number}", SECONDS, *use)
    yield from workload("shop", "new", SECONDS[-15:], 0.2, np.full(15, 2e8))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    backfill(folder := tmp_path_factory.mktemp("live"), namespace())
    with serving(folder) as url, closing(Prometheus(url)) as server:
        yield server


def sizes(recommender, step, cost=19):
    """For `step`, by workload."""
    return {key.workload: size for key, size in recommender.sizes(SECONDS[step - 1], lambda _: cost).items()}


def test_it_sees_a_nightly_job_coming_and_sizes_a_service_that_came_later(server):
    recommender = Recommender(server, "shop", [], 14)
    calm, busy = sizes(recommender, JOB_STEP - 40), sizes(recommender, JOB_STEP + 1)
    assert recommender.models.keys() == {"cpu", "memory"} and "new" not in busy
    assert 0.5 < calm["old0"][0] < 0.7 and 1e9 < calm["old0"][1] < 3e9
    assert 1.9 < busy["old0"][0] < 2.8 and 4e9 < busy["old0"][1] < 1e10
    cores, memory = sizes(recommender, len(SECONDS))["new"]
    assert 0.2 < cores < 0.4 and 2e8 < memory < 1e9
    frugal, generous, beyond = (sizes(recommender, len(SECONDS), cost)["old0"][0] for cost in (3, 70, 500))
    assert 0 < frugal < generous and beyond == 0


def test_a_history_that_is_read_step_by_step_gives_the_same_sizes_as_one_read_at_once(server):
    stepwise, at_once = Recommender(server, "shop", [], 2), Recommender(server, "shop", [], 2)
    for step in (*range(JOB_STEP - 2, JOB_STEP + 3), len(SECONDS) - 1):
        sizes(stepwise, step)
    found = sizes(stepwise, len(SECONDS))
    assert found == sizes(at_once, len(SECONDS))
    # Two days are too few for the model, so CPU is left to the controller, and memory covers the job.
    assert not stepwise.models and found["old0"] == (0, pytest.approx(1.1 * 4e9, rel=0.15))
