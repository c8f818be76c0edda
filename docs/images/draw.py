"""Draws the README's plot from real runs: `python docs/images/draw.py`."""

from pathlib import Path

from slotwise.cli.experiments.estimates import across
from slotwise.cli.experiments.grid import RULE
from slotwise.cli.experiments.parallel import run_trials
from slotwise.cli.experiments.store import Store
from slotwise.cli.experiments.trial import Trial
from slotwise.cli.reports.plots import over_time, picture
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.scenario import load_scenario

SCENARIO = "slicing-stale"
SLOTS = 200_000
SEEDS = 5
POLICIES = {"default policy, learning from a cold start": "dqn", RULE: RULE}


def main() -> None:
    trials = [
        Trial(name, load_scenario(SCENARIO), Backends(policy=policy, seed=seed), SLOTS)
        for name, policy in POLICIES.items()
        for seed in range(SEEDS)
    ]
    runs = run_trials(trials, Store(Path("results") / SCENARIO))
    title = f"Weighted QoS lost a second on {SCENARIO} (synthetic): mean and range of {SEEDS} seeds"
    plot = over_time(runs, title, "qos_loss_per_second")
    Path(__file__).with_name(f"{SCENARIO}.png").write_bytes(picture([plot], inches=8, kind="png"))
    for name, each in runs.items():
        print(f"{name}: {across(each, 'tail', 'qos_loss_per_second')} in the last quarter")


if __name__ == "__main__":
    main()
