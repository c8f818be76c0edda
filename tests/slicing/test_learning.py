import shutil
import tracemalloc
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

from slotwise.backends.algorithms.network import Network
from slotwise.backends.algorithms.torch_network import TorchNetwork
from slotwise.backends.policies import dqn
from slotwise.controller.assembly import build_cell, build_learner
from slotwise.controller.core.cell import Mode
from slotwise.controller.embedded import Embedded
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.problems.slicing.priority import RULE_ACTION
from slotwise.controller.settings.backends import Backends
from slotwise.controller.settings.service import ServiceSettings
from slotwise.controller.storage.archive import read_archive
from slotwise.controller.storage.policy_file import read_policy
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario
from support.service import eventually
from support.slicing import PAPER_SIZES, dqn_driver, history, part, scenario

FORMAT_1 = Path(__file__).with_name("format-1")
POLICIES = ["dqn", "dqn-paper"]
# Two slices, one of which must be guessed.
GUESSED = scenario(
    part("bulk", 10, queue_packets=200), part("tight", 20, 0.05, 0.2, deadline_slots=1, weight=4), control_delay_slots=3
)


def trained(described, slots, seed=0, **chosen):
    world = described.world(seed)
    driver = Lockstep(world.spec, Backends(seed=seed, **chosen))
    return driver, simulate(world, driver, slots)


def in_torch(flat, sizes, rows):
    """The network written the ordinary way, for autograd."""
    start = 0
    for index, (inputs, outputs) in enumerate(pairwise(sizes)):
        layer = flat[start : (start := start + (inputs + 1) * outputs)].view(inputs + 1, outputs)
        rows = torch.nn.functional.linear(rows.relu() if index else rows, layer[:-1].T, layer[-1])
    return rows


@pytest.mark.parametrize("sizes", [(10, 32, 32, 3), PAPER_SIZES])
def test_the_slot_path_chooses_the_action_that_torch_would(sizes):
    network = TorchNetwork(sizes, np.random.default_rng(0))
    rows = torch.randn(500, sizes[0], generator=torch.Generator().manual_seed(0)) * 3
    fast = Network(network.snapshot(), sizes)(rows.tolist())
    for slow in (network(rows), in_torch(network.flat, sizes, rows)):
        assert fast.argmax(1).tolist() == slow.argmax(1).tolist()
        np.testing.assert_allclose(fast, slow, atol=1e-5)


def test_the_written_out_gradient_and_adam_equal_torchs():
    sizes = (5, 8, 7, 3)
    network = TorchNetwork(sizes, np.random.default_rng(0))
    flat = network.flat.clone().requires_grad_()
    optimiser = torch.optim.Adam([flat], 0.01)
    for seed in range(20):
        rows = torch.randn(16, 5, generator=torch.Generator().manual_seed(seed)).requires_grad_()
        optimiser.zero_grad()
        in_torch(flat, sizes, rows).square().sum().backward()
        slope = 2 * network(rows.detach())
        network.backward(slope)
        torch.testing.assert_close(network.gradient, flat.grad, atol=1e-4, rtol=1e-3)
        torch.testing.assert_close(network.input_gradient(slope), rows.grad, atol=1e-4, rtol=1e-3)
        optimiser.step()
        network.adam(0.01)
    torch.testing.assert_close(network.flat, flat.detach(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("policy", ["dqn", "dqn-paper"])
def test_a_trainer_keeps_none_of_a_rounds_batches(policy):
    learning = build_cell(scenario().cell_spec(), Backends(policy=policy)).learning
    trainer, rng = learning.trainer(), np.random.default_rng(0)
    rows = rng.random((64, trainer.batch_rows, learning.layout.width), np.float32)
    batches = learning.layout.batches(rows, rows[..., 0], None)
    tracemalloc.start()
    trainer.update(batches)
    kept_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept_bytes < batches.observation.nbytes / 2


def test_dqn_paper_learns_to_move_blocks_to_the_busy_slice():
    lopsided = scenario(part("busy", 20, queue_packets=100), part("quiet", 2, deadline_slots=30), blocks=13)
    _, result = trained(lopsided, 16_000, policy="dqn-paper", plane="out-of-band")
    assert sum(stretch["lost"] for stretch in result.history[:50]) > 1000
    assert result.tail["lost"] < 0.01 * result.tail["offered"]


@pytest.mark.parametrize("policy", ["dqn", "rule"])
def test_headroom_keeps_losses_under_delay_below_75_a_second(policy):
    assert trained(load_scenario("slicing-stale"), 30_000, policy=policy)[1].total["qos_loss_per_second"] < 75


def test_dqn_without_weights_is_the_rule():
    decisions = []
    for policy in ("dqn", "rule"):
        world = GUESSED.world(0)
        cell = build_cell(world.spec, Backends(policy=policy, plane="out-of-band"))
        decisions.append([decision.allocation for _, decision in history(world, cell.decide, 1000)])
    assert decisions[0] == decisions[1]


def test_dqn_runs_sixteen_slices_on_273_blocks_from_backlog_and_served_bytes_alone():
    channel = {"least": 0.8, "greatest": 1.2}
    slices = [part(f"s{i}", 28, 0.1, 0.1, deadline_slots=1 + 3 * i, channel=channel) for i in range(16)]
    wide = scenario(*slices, blocks=273, control_delay_slots=4, reports_loss=False, reports_latency=False)
    driver, result = trained(wide, 4000)
    assert driver.learner.updates > dqn.DQN.rule_updates
    assert driver.cell.policy_failures == 0
    assert result.tail["lost"] < 0.005 * result.tail["offered"]


@pytest.mark.parametrize("policy", POLICIES)
def test_the_same_seed_gives_the_same_run(policy):
    first, again, other = (trained(GUESSED, 3000, seed, policy=policy, plane="static:1")[1] for seed in (1, 1, 2))
    assert first.total["updates"] > 0
    assert first.history == again.history != other.history


@pytest.mark.parametrize("policy", POLICIES)
def test_saving_and_restoring_a_learner_changes_nothing(policy):
    driver, _ = trained(GUESSED, 3000, policy=policy, plane="out-of-band")
    restored = build_learner(driver.cell.spec, Backends(policy=policy, seed=5))
    restored.restore(driver.learner.state())
    np.testing.assert_equal(restored.state(), driver.learner.state())
    np.testing.assert_equal(restored.weights().arrays, driver.learner.weights().arrays)
    assert restored.version == driver.cell.policy_version > 0


def test_training_that_diverges_is_set_back_and_never_published():
    driver, _ = trained(GUESSED, 2000, policy="dqn-paper", plane="out-of-band")
    learner, before = driver.learner, driver.learner.weights()
    learner.reward.score = lambda outcomes: np.full(outcomes.shape[:-1], np.nan, np.float32)
    learner.feed(learner.replay.contents()[:64, :-1].tobytes())
    assert learner.train() is None
    assert learner.divergences == 1
    np.testing.assert_equal(learner.state()["trainer/q"][0], before.arrays["q"])


def test_dqn_paper_is_rewarded_by_eq_4_whatever_the_weights():
    world = GUESSED.model_copy(update={"control_delay_slots": 0}).world(0)
    cell = build_cell(world.spec, Backends(policy="dqn-paper", plane="out-of-band"))
    reports = [report for report, _ in history(world, cell.decide, 200)]
    layout = cell.learning.layout
    rewards = cell.problem.formula(layout.outcomes(layout.decode(cell.experience.collect()))).sum(axis=1)
    assert (rewards + 12).tolist() == [(one.served_bytes[0] + 4 * one.served_bytes[1]) / 512 for one in reports[1:]]


def test_dqn_learns_from_real_outcomes_that_tcp_queues_can_spare_blocks():
    world = load_scenario("slicing-tcp").world(0)
    keen = {"first_epsilon": 0.3, "exploring_updates": 3000, "margin_weight": 0.005}
    driver = dqn_driver(world.spec, plane="out-of-band", monitored=False, **keen)
    learned, plain = (
        simulate(world, driver, 50_000).tail,
        trained(load_scenario("slicing-tcp"), 50_000, policy="rule")[1].tail,
    )
    assert learned["qos_loss"] < plain["qos_loss"] / 2
    assert learned["served"] > 0.9 * plain["served"]


def test_a_rows_reward_is_the_whole_cells_loss_against_its_usual_one():
    world = scenario(
        *[part(name, 10, deadline_slots=2, weight=weight) for name, weight in zip("abc", (1, 2, 5))]
    ).world(0)
    cell = build_cell(world.spec, Backends(plane="out-of-band"))
    list(history(world, cell.decide, 3000))
    layout = cell.learning.layout
    rewards = cell.problem.formula(layout.outcomes(layout.decode(cell.experience.collect()))).sum(axis=1)
    assert rewards[1000:].mean() == pytest.approx(-1, abs=0.1)


def test_a_policy_file_of_format_1_loses_no_more_than_it_did():
    """The first release wrote the folder. With these weights, frozen, it lost the figure below on the same traffic."""
    weights, world = (
        read_policy(next(FORMAT_1.glob("policies/*/versions/*"))).weights,
        load_scenario("slicing-stale").world(0),
    )
    cell = build_cell(world.spec, Backends())
    cell.load(weights)
    cell.mode = Mode.FROZEN
    assert simulate(world, cell, 20_000).total["qos_loss"] <= 1044
    assert (cell.policy_version, cell.policy_failures) == (weights.version, 0)


def test_a_trained_learner_that_goes_back_to_weights_of_format_1_acts_as_the_rule():
    driver, _ = trained(GUESSED, 3000, plane="out-of-band")
    driver.cell.load(driver.learner.adopt(read_policy(next(FORMAT_1.glob("policies/*/versions/*"))).weights.arrays))
    rows = np.random.default_rng(0).normal(size=(100, driver.cell.policy.inputs))
    assert set(driver.cell.policy.actor.act(rows, False)) == {RULE_ACTION}


def test_a_state_folder_of_format_1_resumes_with_its_counts_and_learns_on(tmp_path):
    folder, world = shutil.copytree(FORMAT_1, tmp_path / "state"), load_scenario("slicing-stale").world(0)
    version, _, updates = read_archive(next(folder.glob("policies/*/checkpoints/*"))).arrays["counts"]
    settings = ServiceSettings(state_dir=folder, listen="127.0.0.1:0", http="127.0.0.1:0", plane="out-of-band")
    with Embedded(world.spec, settings) as controller:
        served = controller.service.cells.open[world.spec.cell_id]
        assert served.cell.policy_version == version
        assert served.cell.problem.memory()["averages"][:, 1] == pytest.approx([10, 6, 3.2], rel=0.15)
        assert eventually(
            lambda: controller.idle(0.05) or served.policy.figures.get("learner_updates_total", 0) == updates
        )
        for _ in history(world, controller.decide, 1000):
            controller.idle()
        assert eventually(
            lambda: controller.idle(0.05) or served.policy.figures.get("learner_updates_total", 0) > updates
        )
        assert eventually(lambda: controller.idle(0.05) or served.cell.policy_version > version)
    assert not list(folder.rglob("*damaged*")) and len(list(folder.glob("policies/*"))) == 1
