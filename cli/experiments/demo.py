"""A real service that learns from a cold start, beside the rule, a static quota and no control."""

from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from slotwise.cli.display import console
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

SCENARIO = "quota-shifting"
# The static quota is the best that `benchmarks.quota` found for this scenario in hindsight.
BESIDE = {RULE: RULE, "static quota": "static:25/3/42/3/26/0", "no control": "none"}
TRIAL_SLOTS = 300
LINES = 8
# So that each reading of a run holds whole SLA windows, of ten slots.
STEP_SLOTS = 10 * READINGS
SHOWN = (
    "slotwise_decisions_total",
    "slotwise_policy_version",
    "slotwise_learner_updates_total",
    "slotwise_samples_forwarded_total",
    "slotwise_slice_sla_missed_windows_total",
)


def run_demo(seconds: float, out: Path) -> None:
    screen, scenario, store = console(), load_scenario(SCENARIO), Store(out)
    with TemporaryDirectory() as folder, Launched(Path(folder)) as service, Client(service.address) as client:
        screen.print(f"The service listens on {service.address}, with metrics at http://{service.http}/metrics")
        service.wait_for("learner_ready")
        slots = STEP_SLOTS * max(round(seconds * _slots_a_second(scenario, client) / STEP_SLOTS), 1)
        beside = {
            name: run_in_process(scenario.world(0), Backends(policy=policy), slots) for name, policy in BESIDE.items()
        }
        learned = _drive(scenario.world(0), client, beside)
        screen.print("\nFrom /metrics:")
        for line in service.get("/metrics")[1].splitlines():
            if line.startswith(SHOWN):
                screen.print(f"  {line}", soft_wrap=True)
        service.stop()
    runs = {f"{learned['policy']}, over gRPC": [learned], **{name: [run] for name, run in beside.items()}}
    point_to(write_report(page(SCENARIO, runs, Backends()), runs, store))


def _slots_a_second(scenario: Scenario, client: Client) -> float:
    trial = scenario.world(1)
    driver = RemoteDriver(client, trial.spec.model_copy(update={"cell_id": "trial"}), realtime=False)
    seconds = simulate(trial, driver, TRIAL_SLOTS, points=1).wall_seconds
    client.close_cell(driver.cell)
    return TRIAL_SLOTS / seconds


def _drive(world: World, client: Client, beside: dict[str, Summary]) -> Summary:
    screen, slots, slot_seconds = console(), beside[RULE]["slots"], world.spec.slot_seconds
    driver = RemoteDriver(client, world.spec, realtime=False)
    status = driver.cell.status
    screen.print(f"Driving {SCENARIO} for {slots * slot_seconds:,.0f} simulated seconds. {' '.join(world.notes)}\n")
    screen.print(f"{'':18}{'SLA windows kept, by weight':>56}")
    screen.print(f"{'second':>8}{'updates':>10}" + "".join(f"{name:>14}" for name in (status.policy, *beside)))
    start, before = 0, world.counts()

    def show(slot: int) -> None:
        nonlocal start, before
        if slot % (slots // LINES):
            return
        missed = [world.figures(before, world.counts(), slot - start)["sla_violations"]]
        missed += [_missed(run, start, slot) for run in beside.values()]
        start, before = slot, world.counts()
        kept = "".join(f"{1 - share:>14.1%}" for share in missed)
        screen.print(f"{slot * slot_seconds:>8,.0f}{driver.counts()['updates']:>10,}{kept}")

    result = simulate(world, driver, slots, show)
    kept = ", ".join(f"{name} {1 - run['total']['sla_violations']:.1%}" for name, run in beside.items())
    screen.print(f"\nIn all, {status.policy} kept {1 - result.total['sla_violations']:.1%} of SLA windows; {kept}.")
    trip = f"p50 {driver.trip_us(0.5)} µs, p99 {driver.trip_us(0.99)} µs"
    screen.print(f"{slots:,} decisions over gRPC in {result.wall_seconds:.0f} s; round trip {trip}.")
    return summarise(world, result, policy=status.policy, plane=status.plane, reward=status.reward, seed=0)


def _missed(run: Summary, start: int, end: int) -> float:
    return fmean(row["sla_violations"] for row in run["history"] if start < row["slot"] <= end)
