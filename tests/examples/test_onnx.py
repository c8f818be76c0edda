"""A model that Stable-Baselines3 trained on Gymnasium, served as it is."""

import time
from collections import deque

import gymnasium
import numpy as np
import onnx as onnx_format
import pytest
import torch
from stable_baselines3 import DQN, PPO, SAC

from slotwise.backends.policies import onnx
from slotwise.cli.experiments.grid import names
from slotwise.cli.runs import run_in_process
from slotwise.controller import Backends, Client, InputError, SlotwiseError, Source
from slotwise.controller.assembly import build_cell, policy_for
from slotwise.controller.core.columns import applied_fields, columns_of
from slotwise.simulator.scenario import load_scenario
from support.service import launch
from support.slicing import history

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


class Deterministic(torch.nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, inputs):
        return self.policy(inputs, deterministic=True)


def export(module, inputs, path):
    torch.onnx.export(module, (torch.zeros(1, inputs),), path, dynamo=False)
    return path


def constant(path, inputs, outputs):
    layer = torch.nn.Linear(inputs, len(outputs))
    layer.weight.data.zero_()
    layer.bias.data = torch.tensor(outputs, dtype=torch.float32)
    return export(layer, inputs, path)


@pytest.mark.parametrize(
    ("algorithm", "problem", "scenario", "actions"),
    [
        (DQN, "Slicing", "slicing-paper", ""),
        (PPO, "Slicing", "slicing-stale", "shares"),
        (SAC, "Edge", "edge-paper", ""),
    ],
)
def test_a_trained_model_gives_the_same_actions_over_grpc_as_in_gymnasium(
    algorithm, problem, scenario, actions, tmp_path
):
    torch.set_num_threads(1)
    env = gymnasium.make(f"slotwise.simulator.gym:{problem}-v0", scenario=scenario, actions=actions).unwrapped
    # PPO's own initialisation gives every slice the same claim.
    network = {"net_arch": [16]} | ({"ortho_init": False} if algorithm is PPO else {})
    more = {"n_steps": 128, "n_epochs": 2} if algorithm is PPO else {"buffer_size": 1000, "train_freq": 4}
    model = algorithm("MlpPolicy", env, learning_rate=0.001, policy_kwargs=network, seed=1, **more).learn(300)
    path = export(Deterministic(model.policy), *env.observation_space.shape, tmp_path / "model.onnx")

    inputs, applied = env.reset(seed=5)[0], deque()
    step = env.world.step
    env.world.step = lambda *given: applied.append(report := step(*given)) or report
    for _ in range(150):
        inputs = env.step(model.predict(inputs, deterministic=True)[0])[0]
    in_gym = [[list(getattr(report, name)) for name in applied_fields(report)] for report in applied][
        env.world.spec.control_delay_slots :
    ]

    world = load_scenario(scenario).world(5)
    with launch(tmp_path, "--policy", f"onnx:{path}") as service, Client(service.address, 10) as client:
        made = [decision for _, decision in history(world, client.open(world.spec).decide, len(in_gym))]
    # The safety monitor may take the cell from so briefly trained a model.
    by_model = next((slot for slot, decision in enumerate(made) if decision.source != Source.POLICY), len(made))
    assert by_model >= 5
    served = [columns_of(decision.allocation) for decision in made[:by_model]]
    np.testing.assert_allclose(served, in_gym[:by_model], rtol=1e-4)
    assert len({str(each) for each in served}) > 1


def test_a_harmful_model_loses_the_cell_to_the_rule(tmp_path):
    path = constant(tmp_path / "model.onnx", 13, [1, 0, 0])
    summary = run_in_process(load_scenario("slicing-paper").world(0), Backends(policy=f"onnx:{path}"), 4000)
    assert summary["total"]["fallbacks"] == 1
    assert summary["tail"]["lost"] == 0


def test_a_changed_file_is_loaded_and_a_bad_one_leaves_the_earlier_model_deciding(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx, "POLL_SECONDS", 0.01)
    path, world = constant(tmp_path / "model.onnx", 21, [1, -1, -1]), load_scenario("slicing-stale").world(0)
    cell = build_cell(world.spec, Backends(policy=f"onnx:{path}"))
    slots = history(world, cell.decide, 3000)

    def wait_for(condition):
        assert any(condition() or time.sleep(0.01) for _ in slots)

    wait_for(lambda: cell.turn.asked.allocation == [22, 0, 0])
    constant(tmp_path / "new.onnx", 21, [-1, 1, -1]).replace(path)
    wait_for(lambda: cell.turn.asked.allocation == [0, 22, 0])
    path.write_text("no model")
    wait_for(lambda: "can't use" in cell.policy.notice)
    constant(tmp_path / "new.onnx", 5, [0]).replace(path)
    wait_for(lambda: "5 inputs" in cell.policy.notice)
    assert cell.turn.asked.allocation == [0, 22, 0]
    assert any("the earlier model goes on" in notice for notice in cell.notices())


@pytest.mark.parametrize(
    ("argument", "reason"),
    [
        ("", "needs a file"),
        (":missing.onnx", "can't use"),
        (":{}", "'move' has 13 and 1"),
        (":{}#other", "actions must"),
    ],
)
def test_a_model_that_cannot_be_served_is_refused_with_the_reason(argument, reason, tmp_path):
    policy = "onnx" + argument.format(constant(tmp_path / "model.onnx", 4, [0, 0]))
    with pytest.raises(InputError, match=reason):
        build_cell(load_scenario("slicing-paper").cell_spec(), Backends(policy=policy))


@pytest.mark.parametrize("name", ["my model.onnx", "lr=0.1,seed=2.onnx", "12:30, best one.onnx"])
def test_a_models_path_may_have_spaces_commas_and_colons(name, tmp_path):
    policy = f"onnx:{constant(tmp_path / name, 13, [0, 1, 0])}"
    assert run_in_process(load_scenario("slicing-paper").world(0), Backends(policy=policy), 10)["policy"] == policy
    assert names([f"dqn,{policy}, fixed:3/4 random"]) == ["dqn", policy, "fixed:3/4", "random"]
    assert policy_for("slicing", Backends(policy=f"sac, {policy},percentile")) == policy


def test_weights_in_a_file_of_their_own_can_be_written_again_while_they_are_served(tmp_path):
    path, inputs = tmp_path / "model.onnx", np.ones(21, np.float32)

    def write(seed):
        torch.manual_seed(seed)
        layers = torch.nn.Sequential(torch.nn.Linear(21, 2048), torch.nn.Linear(2048, 3))
        onnx_format.save(
            onnx_format.load(export(layers, 21, path)), path, save_as_external_data=True, location="model.onnx.data"
        )
        return pytest.approx(layers(torch.tensor(inputs)).tolist(), abs=1e-4)

    first, watched = write(0), onnx.WatchedFile(path)
    model, weights = watched.model, tmp_path / "model.onnx.data"
    weights.write_bytes(bytes(weights.stat().st_size))
    assert model(inputs)[0].tolist() == first
    weights.unlink()
    second = write(1)
    watched.poll()
    assert any(watched.model(inputs)[0].tolist() == second or time.sleep(0.1) for _ in range(50))


def test_a_model_that_answers_in_whole_numbers_is_served_with_discrete_actions(tmp_path):
    env = gymnasium.make("slotwise.simulator.gym:Quota-v0", actions="levels").unwrapped
    policy = PPO("MlpPolicy", env, policy_kwargs={"net_arch": [8]}, seed=0).policy
    path = export(Deterministic(policy), *env.observation_space.shape, tmp_path / "model.onnx")

    def decisions(suffix):
        cell = build_cell(env.world.spec, Backends(policy=f"onnx:{path}{suffix}"))
        return [decision for _, decision in history(load_scenario("quota-sla").world(0), cell.decide, 20)]

    assert decisions("") == decisions("#levels")
    with pytest.raises(InputError, match="whole numbers"):
        decisions("#shares")


def test_a_model_that_fits_several_actions_says_which_it_got(tmp_path):
    spec, path = load_scenario("edge-paper").world(0).spec, constant(tmp_path / "model.onnx", 15, [0, 0, 0])
    (notice,) = build_cell(spec, Backends(policy=f"onnx:{path}")).notices()
    assert "'relative'" in notice and "#absolute" in notice
    assert build_cell(spec, Backends(policy=f"onnx:{path}#absolute")).notices() == []


def test_a_service_does_not_start_with_a_missing_model(tmp_path):
    with pytest.raises(SlotwiseError, match=r"can't use .*missing\.onnx"):
        launch(tmp_path, "--policy", "onnx:missing.onnx")
