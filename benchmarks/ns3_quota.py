"""SLAs in the ns-3 LTE cell of examples/ns3: no control, the best static quota in hindsight, `rule` and the default.

Build the example first. Each controlled run has a new service, so it starts cold.
"""

import argparse
import itertools
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))
from support.service import Launched  # noqa: E402

# Ways to give 96% to control, video and premium, in steps of 12%.
STATIC = [(a, b, 96 - a - b, 4) for a, b in itertools.product(range(24, 61, 12), range(12, 49, 12)) if a + b <= 84]


def simulate(cell, *flags):
    result = json.loads(subprocess.check_output([cell, *flags]))
    missed = {name: round(part["missed"], 3) for name, part in result["slices"].items() if name != "bulk"}
    return {"sla_violations": result["sla_violations"], "bulk_mbps": result["slices"]["bulk"]["mbps"], "missed": missed}


def baselines(cell, *flags):
    static = {
        percents: simulate(cell, *flags, "--min-shares=" + ",".join(str(percent / 100) for percent in percents))
        for percents in STATIC
    }
    best = min(static, key=lambda percents: static[percents]["sla_violations"])
    return {"no control": simulate(cell, *flags), "best static": static[best] | {"percents": best}}


def controlled(cell, policy_flags, *flags):
    with TemporaryDirectory() as folder, Launched(Path(folder), *policy_flags, command="serve", settings={}) as service:
        return simulate(cell, f"--connect={service.address}", *flags)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cell", default=ROOT / "examples/ns3/build/cell")
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--slot-ms", type=int, default=100)
    parser.add_argument("--only", choices=("baselines", "policies"))
    chosen = parser.parse_args()
    for seed in chosen.seeds:
        world = f"--seconds={chosen.seconds}", f"--seed={seed}", f"--slot-ms={chosen.slot_ms}"
        results = {} if chosen.only == "policies" else baselines(chosen.cell, *world)
        if chosen.only != "baselines":
            results["rule"] = controlled(chosen.cell, ("--policy", "rule"), *world)
            results["default"] = controlled(chosen.cell, (), *world)
        print(json.dumps({"seed": seed, **results}), flush=True)
