"""The default policy and plane beside the rule and the clairvoyant reference. One JSON line a scenario and seed."""

import argparse
import json
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.generated import generate
from benchmarks.real_traffic import traced_scenarios
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.clairvoyant import run_clairvoyant
from slotwise.simulator.loop import Result, simulate
from slotwise.simulator.scenario import load_scenario

CONTENDERS = {"dqn-paper": {"policy": "dqn-paper", "plane": "dynamic"}}
# Numbers below these were in view during the design.
HELD_OUT = range(4000, 4020)


def run(scenario: Any, contender: str, seed: int, slots: int, traces: Sequence[Path]) -> Result:
    if contender == "clairvoyant":
        return run_clairvoyant(scenario, seed, slots, traces)
    world = scenario.world(seed, traces)
    with closing(
        Lockstep(world.spec, Backends(seed=seed, **CONTENDERS.get(contender, {"policy": contender})))
    ) as driver:
        return simulate(world, driver, slots)


def measure(name: str, scenario: Any, traces: Sequence[Path], given: argparse.Namespace) -> None:
    slots = given.slots or scenario.slots
    for seed in given.seeds:
        results = {who: run(scenario, who, seed, slots, traces) for who in given.contenders}
        row: dict[str, Any] = {"scenario": name, "delay": scenario.control_delay_slots, "seed": seed, "slots": slots}
        for who, result in results.items():
            row[who] = {key: result.total.get(key) for key in ("served", "qos_loss", "samples_forwarded", "fallbacks")}
            row[who] |= {
                "lost_or_late": result.total["lost_or_late_percent"] / 100,
                "tail_qos_loss": result.tail["qos_loss"],
            }
        print(json.dumps(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", help="a scenario, 'generated', or the folder with the public traces")
    parser.add_argument("--contenders", nargs="+", default=["dqn", "rule", "clairvoyant"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--numbers", nargs="+", type=int, default=HELD_OUT, help="of the generated scenarios")
    parser.add_argument("--slots", type=int)
    given = parser.parse_args()
    if given.what == "generated":
        cases = {f"generated {number}": (generate(number), []) for number in given.numbers}
    elif Path(given.what).is_dir():
        cases = traced_scenarios(Path(given.what))
    else:
        cases = {given.what: (load_scenario(given.what), [])}
    for name, (scenario, traces) in cases.items():
        measure(name, scenario, traces, given)


if __name__ == "__main__":
    main()
