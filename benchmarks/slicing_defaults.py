"""The default policy and plane beside the rule and the clairvoyant reference. One JSON line a scenario and seed."""

import argparse
import json
import statistics
from collections.abc import Sequence
from contextlib import closing
from itertools import accumulate, cycle, pairwise, takewhile
from pathlib import Path
from typing import Any

from benchmarks.generated import generate
from benchmarks.real_traffic import traced_scenarios
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.clairvoyant import run_clairvoyant
from slotwise.simulator.loop import Result, simulate
from slotwise.simulator.scenario import load_scenario

CONTENDERS = {"dqn": {}, "rule": {"policy": "rule"}, "dqn-paper": {"policy": "dqn-paper", "plane": "dynamic"}}
# Numbers below 3000 were used in tuning.
HELD_OUT = range(3000, 3020)
RECOVERED_SECONDS = 5


def run(scenario: Any, contender: str, seed: int, slots: int, traces: Sequence[Path]) -> Result:
    seconds = max(round(slots * scenario.slot_seconds), 1)
    if contender == "clairvoyant":
        return run_clairvoyant(scenario, seed, slots, traces, seconds)
    world = scenario.world(seed, traces)
    with closing(Lockstep(world.spec, Backends(seed=seed, **CONTENDERS[contender]))) as driver:
        return simulate(world, driver, slots, points=seconds)


def recovery_seconds(scenario: Any, result: Result, reference: Result) -> list[int]:
    """After each change: the wait for five seconds in a row whose avoidable loss is as usual for the new phase.

    Usual is at most 1.5 times the mean of the phase's second half, plus 0.1% of what is offered.
    """
    avoidable = [own["qos_loss"] - best["qos_loss"] for own, best in zip(result.history, reference.history)]
    ends = accumulate(cycle(round(phase.seconds) for phase in scenario.slices[0].traffic))
    waits = []
    for start, end in pairwise(takewhile(lambda second: second <= len(avoidable), ends)):
        usual = 1.5 * max(statistics.mean(avoidable[(start + end) // 2 : end]), 0)
        limit = usual + result.history[start]["offered"] / 1000
        calm = (at for at in range(start, end) if statistics.mean(avoidable[at : at + RECOVERED_SECONDS]) <= limit)
        waits.append(next(calm, end) - start)
    return waits


def measure(name: str, scenario: Any, traces: Sequence[Path], given: argparse.Namespace) -> None:
    slots = given.slots or scenario.slots
    for seed in given.seeds:
        results = {who: run(scenario, who, seed, slots, traces) for who in given.contenders}
        row: dict[str, Any] = {"scenario": name, "delay": scenario.control_delay_slots, "seed": seed, "slots": slots}
        for who, result in results.items():
            row["offered"] = result.total["offered"]
            row[who] = {key: result.total.get(key) for key in ("lost", "qos_loss", "samples_forwarded", "fallbacks")}
            row[who]["tail_qos_loss"] = result.tail["qos_loss"]
            if len(scenario.slices[0].traffic) > 1 and who != "clairvoyant" and "clairvoyant" in results:
                row[who]["recovery_seconds"] = recovery_seconds(scenario, result, results["clairvoyant"])
        print(json.dumps(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", help="a scenario, 'generated', or the folder with the public traces")
    parser.add_argument("--contenders", nargs="+", default=["dqn", "rule", "clairvoyant"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--slots", type=int)
    given = parser.parse_args()
    if given.what == "generated":
        cases = {f"generated {number}": (generate(number), []) for number in HELD_OUT}
    elif Path(given.what).is_dir():
        cases = traced_scenarios(Path(given.what))
    else:
        cases = {given.what: (load_scenario(given.what), [])}
    for name, (scenario, traces) in cases.items():
        measure(name, scenario, traces, given)


if __name__ == "__main__":
    main()
