"""`llm` against `llm-direct`, `formula` and the rule, by a scripted, noisy judge that wants 30% memory headroom.

The judge is a test double behind a real HTTP endpoint. `calls` is every request that reached it.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from slotwise.controller.settings.backends import Backends

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.headroom import INTENT, run_for_headroom
from support.judge import ScriptedJudge


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rewards", nargs="+", default=["rule", "formula", "llm", "llm-direct"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--slots", type=int, default=20_000)
    parser.add_argument("--noise", type=float, default=5, help="the judge's standard deviation, in points of 100")
    given = parser.parse_args()
    for reward in given.rewards:
        for seed in given.seeds:
            with ScriptedJudge(noise=given.noise, seed=seed) as judge, tempfile.TemporaryDirectory() as folder:
                chosen = {"policy": "rule"} if reward == "rule" else {"reward": reward}
                backends = Backends(seed=seed, llm_url=judge.url, state_dir=folder, **chosen)
                if backends.reward != "formula":
                    backends = backends.model_copy(update={"intent": INTENT})
                figures = run_for_headroom(backends, given.slots)
            calls = {"calls": judge.calls, "distinct_prompts": len(judge.prompt_hashes)}
            print(json.dumps({"reward": reward, "seed": seed, **calls, **figures}), flush=True)


if __name__ == "__main__":
    main()
