"""`slotwise demo`."""

from typing import Annotated

from typer import Option

SCENARIO = "slicing-stale"
STRETCHES = 8
SHOWN = (
    "slotwise_decisions_total",
    "slotwise_policy_version",
    "slotwise_learner_updates_total",
    "slotwise_samples_forwarded_total",
    "slotwise_learning_applied_blocks_total",
    "slotwise_slice_lost_bytes_total",
)


def command(seconds: Annotated[float, Option(min=1, help="How long to drive the service.")] = 40) -> None:
    """Start a service, drive it over gRPC with a simulated cell, and show it learn."""
    from pathlib import Path
    from tempfile import TemporaryDirectory

    from slotwise.cli.display import console, number
    from slotwise.cli.launch import Launched
    from slotwise.cli.remote_runs import RemoteDriver
    from slotwise.controller.client.client import Client
    from slotwise.controller.lockstep import Lockstep
    from slotwise.controller.settings.backends import Backends
    from slotwise.simulator.loop import simulate
    from slotwise.simulator.scenario import load_scenario

    screen, scenario = console(), load_scenario(SCENARIO)
    with TemporaryDirectory() as folder, Launched(Path(folder)) as service, Client(service.address) as client:
        screen.print(f"The service listens on {service.address}, with metrics at http://{service.http}/metrics")
        # A short run on the same service shows how many slots fit in the time.
        trial = scenario.world(1)
        driver = RemoteDriver(client, trial.spec.model_copy(update={"cell_id": "trial"}), realtime=False)
        service.wait_for("learner_ready")
        slots = max(round(seconds * 500 / simulate(trial, driver, 500, points=1).wall_seconds), STRETCHES)
        client.close_cell(driver.cell)

        world, plain = scenario.world(0), scenario.world(0)
        rule = simulate(plain, Lockstep(plain.spec, Backends(policy="rule")), slots, points=STRETCHES)
        driver = RemoteDriver(client, world.spec, realtime=False)
        screen.print(f"Driving {SCENARIO} for {slots:,} slots of 1 ms, from a cold start. {' '.join(world.notes)}\n")
        screen.print(f"{'':33}{'weighted QoS lost a second':>28}")
        screen.print(f"{'slot':>9}{'samples':>12}{'updates':>12}{driver.cell.status.policy:>14}{'rule':>14}")
        stretches, start, before = iter(rule.history), 0, world.counts()

        def show(slot: int) -> None:
            nonlocal start, before
            counts, lost = driver.counts(), world.figures(before, world.counts(), slot - start)["qos_loss_per_second"]
            start, before = slot, world.counts()
            beside = next(stretches)["qos_loss_per_second"]
            learned = f"{counts['samples_forwarded']:>12,}{counts['updates']:>12,}"
            screen.print(f"{slot:>9,}{learned}{lost:>14,.0f}{beside:>14,.0f}")

        result = simulate(world, driver, slots, show, points=STRETCHES)
        lost = [number(run.tail["qos_loss_per_second"]) for run in (result, rule)]
        screen.print(f"\nIn the last quarter the policy lost {lost[0]} a second, and the rule {lost[1]}.")
        trip = f"p50 {driver.trip_us(0.5)} µs, p99 {driver.trip_us(0.99)} µs"
        screen.print(f"{slots:,} decisions over gRPC in {result.wall_seconds:.0f} s; round trip {trip}.")
        screen.print("\nFrom /metrics:")
        for line in service.get("/metrics")[1].splitlines():
            if line.startswith(SHOWN):
                screen.print(f"  {line}", soft_wrap=True)
        service.stop()
