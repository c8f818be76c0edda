"""Trains the default policies for intents, by a scripted, noisy judge that reads only the prompt.

The judge is a test double behind a real HTTP endpoint. `calls` is every request that reached it.
"""

import argparse
import json
import sys
import tempfile
from itertools import product
from pathlib import Path

from slotwise.controller.settings.backends import Backends

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.intents import INTENT, RESERVE_GB, SCENARIOS, run_edge, run_quotas, run_slices
from support.judge import ScriptedJudge

NODE, LINK, CELL = (SCENARIOS / f"{name}.toml" for name in ("node", "link", "cell"))
# The intent, then how and where it is run, and for how many slots.
CASES = {
    "headroom": (INTENT, run_edge, "edge-paper", 20_000),
    "reserve": (f"keep {RESERVE_GB} GB of memory free", run_edge, "edge-paper", 20_000),
    "db": ("30% memory headroom for db only", run_edge, NODE, 8640),
    "night": ("30% memory headroom at night only", run_edge, NODE, 8640),
    "voice": ("Protect voice first", run_slices, LINK, 60_000),
    "video": ("Protect video first", run_slices, LINK, 60_000),
    "voice-quota": ("Protect voice first", run_quotas, CELL, 10_000),
    "video-quota": ("Protect video first", run_quotas, CELL, 10_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--rewards", nargs="+", default=["rule", "llm"], help="also formula and llm-direct")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    parser.add_argument("--noise", type=float, default=5, help="the judge's standard deviation, in points of 100")
    given = parser.parse_args()
    for case, reward, seed in product(given.cases, given.rewards, given.seeds):
        intent, run, scenario, slots = CASES[case]
        with ScriptedJudge(noise=given.noise, seed=seed) as judge, tempfile.TemporaryDirectory() as folder:
            chosen = {"rule": {"policy": "rule"}, "formula": {}}.get(reward, {"reward": reward, "intent": intent})
            figures = run(scenario, Backends(seed=seed, llm_url=judge.url, state_dir=folder, **chosen), slots)
        print(json.dumps({"case": case, "reward": reward, "seed": seed, "calls": judge.calls, **figures}), flush=True)


if __name__ == "__main__":
    main()
