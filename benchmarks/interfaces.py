"""Each problem through each interface, on a generated cell and on one with ten times its units, as JSON lines.

Slots are the mean microseconds from report to decision, back to back, under a trained policy that goes on learning.
`onnx` is embedded, and `gym` is a step without its simulator. Commands are in seconds, Python's start included,
and `check` watches for up to 3 s.
"""

import argparse
import json
import subprocess
import threading
import time
from contextlib import closing
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from benchmarks import edge_rightsizing, generated, quota_generated
from benchmarks.service_load import running_service
from slotwise.cli.launch import RUN_MODULE
from slotwise.controller import Client, Embedded, Lockstep
from slotwise.controller.core.flat import first_fitting
from slotwise.controller.core.plugins import Context
from slotwise.controller.settings.backends import Backends
from slotwise.controller.settings.service import ServiceSettings
from slotwise.controller.storage.policy_file import PolicyFile, write_policy
from slotwise.simulator.gym import ScenarioEnv
from slotwise.simulator.loop import simulate

SLOTS = 1000
# What makes a scenario, the name of its units, and the capacities that grow with them.
PROBLEMS = {
    "slicing": (generated.generate, "slices", ("blocks",)),
    "quota": (partial(quota_generated.generate, shifting=True), "slices", ("blocks", "link_bps")),
    "edge": (edge_rightsizing.generate, "services", ("cpu_cores", "memory_bytes", "bandwidth_bps")),
}


def scaled(problem, number, times):
    generate, units, capacities = PROBLEMS[problem]
    scenario = generate(number)
    parts = [
        part.model_copy(update={"name": f"{part.name}-{copy}"})
        for copy in range(times)
        for part in getattr(scenario, units)
    ]
    return scenario.model_copy(
        update={units: tuple(parts)} | {name: times * getattr(scenario, name) for name in capacities}
    )


def trained(scenario, folder):
    """A policy file, reports under that policy, and its features and actions."""
    world, reports = scenario.world(0), []
    with closing(Lockstep(world.spec, Backends(plane="out-of-band"))) as driver:
        while driver.cell.learning.is_rule:
            simulate(world, driver, SLOTS)
            driver.cell.restart()

        def decide(report):
            reports.append(report)
            return driver.cell.decide(report)

        simulate(world, SimpleNamespace(decide=decide, counts=driver.counts), SLOTS)
        file = PolicyFile(world.spec.problem, driver.cell.policy_name, driver.learner.weights())
    write_policy(folder / "policy", file.archive().encode())
    return world.spec.model_copy(update={"slot_modulus": SLOTS}), reports, first_fitting(Context(driver.cell.problem))


def write_model(path, flat):
    """A network of Stable-Baselines3's default size, with random weights."""
    sizes = flat.inputs, 64, 64, flat.rows * flat.space.actions
    rng, nodes, weights = np.random.default_rng(0), [], []
    for layer, shape in enumerate(pairwise(sizes)):
        weights.append(numpy_helper.from_array(rng.normal(0, 0.05, shape).astype(np.float32), f"w{layer}"))
        nodes.append(helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"y{layer}"]))
        nodes.append(helper.make_node("Tanh", [f"y{layer}"], [f"x{layer + 1}"]))
    ends = [[helper.make_tensor_value_info(f"x{at}", TensorProto.FLOAT, [1, sizes[at]])] for at in (0, 3)]
    graph = helper.make_graph(nodes, "policy", *ends, weights)
    path.write_bytes(
        helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    )


def slot_us(decide, reports, after=lambda: None):
    """Of the second of two laps."""
    spent = []
    for report in reports * 2:
        began = time.perf_counter()
        assert decide(report)
        spent.append(time.perf_counter() - began)
        after()
    return round(np.mean(spent[len(reports) :]) * 1e6)


def embedded_us(spec, reports, folder, **settings):
    with Embedded(spec, ServiceSettings(state_dir=folder, listen="127.0.0.1:0", http="127.0.0.1:0", **settings)) as own:
        spent = slot_us(own.decide, reports, own.idle)
        assert not own.service.cells.open[spec.cell_id].cell.policy_failures
        return spent


def gym_us(problem, scenario, reports):
    with patch("slotwise.simulator.gym.load_scenario", lambda _: scenario):
        env = ScenarioEnv(problem, episode_slots=10 * SLOTS)
    env.world.step = lambda slot, *_: reports[slot % SLOTS]
    env.action_space.seed(0)
    return slot_us(env.step, [env.action_space.sample() for _ in reports])


def command_seconds(*arguments):
    began = time.perf_counter()
    done = subprocess.run([*RUN_MODULE, "slotwise.cli", *map(str, arguments)], capture_output=True)
    # `check` exits with 1, since reports that are played back don't follow the decisions.
    assert done.stdout and b"Traceback" not in done.stderr, done.stderr
    return round(time.perf_counter() - began, 2)


def served(spec, reports, folder):
    figures, flags = {}, ("--start-from", folder / "policy", "--transition-log-megabytes", 100)
    with running_service(*flags) as (service, _):
        service.wait_for("learner_ready")
        for name, address in (("local", f"local:{service.state_dir}/socket"), ("grpc", service.address)):
            with Client(address, deadline_seconds=10) as client:
                cell = client.open(spec.model_copy(update={"cell_id": name}))
                figures[f"{name}_us"] = slot_us(cell.decide, reports)
                if name == "grpc":
                    live = "--cell", name, "--connect", service.address
                    figures |= {f"{each}_s": command_seconds(each, *live) for each in ("status", "explain")}
                    caller = threading.Timer(1, slot_us, [cell.decide, reports[:500]])
                    caller.start()
                    figures["check_s"] = command_seconds("check", "--seconds", 3, *live)
                    caller.join()
        logged = "--cell", "local", "--slot", SLOTS - 1, "--state-dir", service.state_dir
        return figures | {"explain_logged_s": command_seconds("explain", *logged)}


def measure(problem, number, times):
    scenario = scaled(problem, number, times)
    with TemporaryDirectory() as name:
        spec, reports, flat = trained(scenario, folder := Path(name))
        write_model(folder / "model.onnx", flat)
        return {
            "problem": problem,
            "units": len(spec.unit_names),
            "embedded_us": embedded_us(spec, reports, folder / "a", start_from=[folder / "policy"]),
            "onnx_us": embedded_us(spec, reports, folder / "b", policy=f"onnx:{folder}/model.onnx"),
            "gym_us": gym_us(problem, scenario, reports),
            **served(spec, reports, folder),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--number", type=int, default=901, help="of the generated scenarios")
    given = parser.parse_args()
    for problem in given.problems:
        for times in (1, 10):
            print(json.dumps(measure(problem, given.number, times)), flush=True)
