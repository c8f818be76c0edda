"""The example algorithm: plain torch with autograd, on-policy, from a package of its own."""

import runpy
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from slotwise.controller import Backends, Client, Lockstep
from slotwise.controller.assembly import build_cell, build_learner
from slotwise.controller.core import plugins
from slotwise.controller.core.cell import Mode
from slotwise.simulator.loop import simulate
from support.edge import scenario, steady
from support.examples import EXAMPLES, install
from support.service import launch
from support.slicing import history

SOURCE = EXAMPLES / "algorithm/ppo_algorithm.py"
NOISY = scenario(*[steady(0.2, 0.2, 0.2, noise=0.2)] * 4)
PPO = Backends(policy="ppo", plane="out-of-band")


@pytest.fixture
def ppo(monkeypatch):
    loaded = runpy.run_path(str(SOURCE))["Ppo"]
    monkeypatch.setitem(plugins.installed("edge_policies"), "ppo", SimpleNamespace(load=lambda: loaded))


def test_it_has_at_most_a_hundred_lines():
    assert len(SOURCE.read_text().splitlines()) <= 100


@pytest.mark.parametrize("mode", [Mode.ONLINE, Mode.SHADOW])
def test_it_learns_headroom_also_while_the_rule_decides_and_resumes_from_a_checkpoint(ppo, mode):
    world = NOISY.world(0)
    driver = Lockstep(world.spec, PPO)
    driver.cell.mode = mode
    first = driver.learner.weights()
    simulate(world, driver, 2500)
    restored = build_learner(world.spec, PPO)
    restored.restore(driver.learner.state())
    np.testing.assert_equal(restored.state(), driver.learner.state())

    def cpu_shortfall(weights):
        world = NOISY.world(1)
        cell = build_cell(world.spec, PPO)
        cell.load(weights)
        list(history(world, cell.decide, 40))
        return np.mean(
            [max(part.demand_cpu_cores[0] - asked, 0) for part, asked in proposals(world, cell)], dtype=float
        )

    assert cpu_shortfall(restored.weights()) < cpu_shortfall(first) / 2


def proposals(world, cell):
    """Each report, with the CPU that the policy had asked for the first service, whoever then decided."""
    cell.mode, asked = Mode.FROZEN, None
    cell.restart()
    for report, _ in history(world, cell.decide, 300):
        if asked is not None:
            yield report, asked
        asked = cell.turn.asked.allocation.cpu_cores[0]


def test_an_on_policy_trainer_gets_each_row_once_and_only_from_its_latest_weights(ppo):
    world = NOISY.world(0)
    driver, given = Lockstep(world.spec, PPO), []
    learner, update = driver.learner, driver.learner.trainer.update
    learner.trainer.update = lambda batches: given.append((learner.version, batches)) or update(batches)
    simulate(world, driver, 600)
    assert len(given) > 2
    assert all((batches.follow_up[..., -1] == version).all() for version, batches in given)
    rows = np.concatenate([batches.observation[0] for _, batches in given])
    assert len(np.unique(rows, axis=0)) == len(rows)


def test_it_learns_in_the_service_whose_slot_path_loads_no_torch(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", install("algorithm", tmp_path)["PYTHONPATH"])
    world, ends = NOISY.world(0), time.monotonic() + 120
    started = launch(tmp_path / "state", "--policy", "ppo", exchange_seconds=0.05)
    with started as service, Client(service.address, 10) as client:
        for _, decision in history(world, client.open(world.spec).decide, 10**6):
            assert time.monotonic() < ends
            if decision.policy_version > 3:
                break
        assert service.metric("slotwise_learner_updates_total") >= 3
        assert "libtorch" not in Path(f"/proc/{service.process.pid}/maps").read_text()
