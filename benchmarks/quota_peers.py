"""SLA windows missed while learning from a cold start: dqn and sac beside Stable-Baselines3's SAC and PPO.

python -m benchmarks.quota_peers [--seeds 5] [--slot-seconds 1]
Each learns on the same traffic for the same steps, with its default settings. The peers run on both encodings:
`shares`, where they set the minimums, and `bids`, where they correct our rule as our own policies do.
"""

import argparse
import json
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import gymnasium
import stable_baselines3
import torch

from benchmarks.quota import run
from slotwise.simulator.scenario import bundled, load_scenario


def peer(algorithm: str, actions: str, path: Path, slots: int, seed: int) -> float:
    env = gymnasium.make("slotwise.simulator.gym:Quota-v0", scenario=str(path), actions=actions, episode_slots=slots)
    episodes = []

    def go_on(step: dict, _: dict) -> bool:
        episodes.extend(info["figures"] for info in step["infos"] if "figures" in info)
        return not episodes

    getattr(stable_baselines3, algorithm)("MlpPolicy", env, seed=seed).learn(slots, callback=go_on)
    return episodes[0]["sla_violations"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--slot-seconds", type=float, default=1.0)
    parser.add_argument("--actions", default="shares,bids")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with TemporaryDirectory() as folder:
        path, text = Path(folder, "quota-shifting.toml"), bundled()["quota-shifting"].read_text()
        path.write_text(text.replace("slot_seconds = 0.1", f"slot_seconds = {options.slot_seconds}"))
        scenario, seeds = load_scenario(str(path)), range(options.seeds)
        slots = scenario.world(0).natural_slots

        def show(name: str, violations: list[float]) -> None:
            row = {"slot_seconds": scenario.slot_seconds, "steps": slots, "policy": name}
            print(json.dumps(row | {"violations_percent": round(100 * mean(violations), 2)}), flush=True)

        for policy in ("dqn", "sac"):
            show(policy, [run(scenario, seed, policy)["sla_violations"] for seed in seeds])
        for actions in options.actions.split(","):
            for algorithm in ("PPO", "SAC"):
                show(f"SB3 {algorithm}, {actions}", [peer(algorithm, actions, path, slots, seed) for seed in seeds])


if __name__ == "__main__":
    main()
