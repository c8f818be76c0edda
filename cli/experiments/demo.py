"""A real service that learns from a cold start, beside the rule on the same traffic."""

from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from slotwise.cli.display import console, number
from slotwise.cli.experiments.comparison import page
from slotwise.cli.experiments.grid import RULE
from slotwise.cli.experiments.store import Store
from slotwise.cli.launch import Launched
from slotwise.cli.remote_runs import RemoteDriver
from slotwise.cli.reports.publish import point_to, write_report
from slotwise.cli.runs import Summary, run_in_process, summarise
from slotwise.controller.client.client import Client
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.loop import READINGS, simulate
from slotwise.simulator.scenario import load_scenario
from slotwise.simulator.world import Scenario, World

SCENARIO = "slicing-stale"
TRIAL_SLOTS = 1000
LINES = 8
SHOWN = (
    "slotwise_decisions_total",
    "slotwise_policy_version",
    "slotwise_learner_updates_total",
    "slotwise_samples_forwarded_total",
    "slotwise_learning_applied_blocks_total",
    "slotwise_slice_lost_bytes_total",
)


def run_demo(seconds: float, out: Path) -> None:
    screen, scenario, store = console(), load_scenario(SCENARIO), Store(out)
    with TemporaryDirectory() as folder, Launched(Path(folder)) as service, Client(service.address) as client:
        screen.print(f"The service listens on {service.address}, with metrics at http://{service.http}/metrics")
        service.wait_for("learner_ready")
        slots = READINGS * max(round(seconds * _slots_a_second(scenario, client) / READINGS), 1)
        rule = run_in_process(scenario.world(0), Backends(policy=RULE), slots)
        learned = _drive(scenario.world(0), client, rule)
        screen.print("\nFrom /metrics:")
        for line in service.get("/metrics")[1].splitlines():
            if line.startswith(SHOWN):
                screen.print(f"  {line}", soft_wrap=True)
        service.stop()
    runs = {f"{learned['policy']}, over gRPC": [learned], RULE: [rule]}
    point_to(write_report(page(SCENARIO, runs, Backends()), runs, store))


def _slots_a_second(scenario: Scenario, client: Client) -> float:
    trial = scenario.world(1)
    driver = RemoteDriver(client, trial.spec.model_copy(update={"cell_id": "trial"}), realtime=False)
    seconds = simulate(trial, driver, TRIAL_SLOTS, points=1).wall_seconds
    client.close_cell(driver.cell)
    return TRIAL_SLOTS / seconds


def _drive(world: World, client: Client, rule: Summary) -> Summary:
    screen, slots = console(), rule["slots"]
    driver = RemoteDriver(client, world.spec, realtime=False)
    status = driver.cell.status
    screen.print(f"Driving {SCENARIO} for {slots:,} slots of 1 ms, from a cold start. {' '.join(world.notes)}\n")
    screen.print(f"{'':33}{'weighted QoS lost a second':>28}")
    screen.print(f"{'slot':>9}{'samples':>12}{'updates':>12}{status.policy:>14}{RULE:>14}")
    start, before = 0, world.counts()

    def show(slot: int) -> None:
        nonlocal start, before
        if slot % (slots // LINES):
            return
        counts, lost = driver.counts(), world.figures(before, world.counts(), slot - start)["qos_loss_per_second"]
        beside = fmean(row["qos_loss_per_second"] for row in rule["history"] if start < row["slot"] <= slot)
        start, before = slot, world.counts()
        screen.print(
            f"{slot:>9,}{counts['samples_forwarded']:>12,}{counts['updates']:>12,}{lost:>14,.0f}{beside:>14,.0f}"
        )

    result = simulate(world, driver, slots, show)
    lost = [number(tail["qos_loss_per_second"]) for tail in (result.tail, rule["tail"])]
    screen.print(f"\nIn the last quarter the policy lost {lost[0]} a second, and the rule {lost[1]}.")
    trip = f"p50 {driver.trip_us(0.5)} µs, p99 {driver.trip_us(0.99)} µs"
    screen.print(f"{slots:,} decisions over gRPC in {result.wall_seconds:.0f} s; round trip {trip}.")
    return summarise(world, result, policy=status.policy, plane=status.plane, reward=status.reward, seed=0)
