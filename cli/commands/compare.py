"""`slotwise compare`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from slotwise.cli import options


def command(
    scenario: options.ScenarioName,
    policy: Annotated[
        list[str] | None, Option(help="Repeat it, or use commas. The rule is always added. Default: dqn or sac.")
    ] = None,
    plane: Annotated[list[str] | None, Option(help="Repeat it, or use commas. Default: spare.")] = None,
    reward: Annotated[list[str] | None, Option(help="Repeat it, or use commas. Default: formula.")] = None,
    seeds: Annotated[int, Option(min=1, help="How many seeds to run each pairing on.")] = 5,
    seed: options.FirstSeed = None,
    slots: options.Slots = None,
    trace: options.Traces = None,
    columns: options.Columns = None,
    out: options.Out = None,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    config: options.Config = None,
    llm_url: options.LlmUrl = None,
    llm_model: options.LlmModel = None,
    intent: options.Intent = None,
) -> None:
    """Compare policies, planes and rewards with the rule, and write a report."""
    from slotwise.cli.settings import load_settings
    from slotwise.controller.assembly import policy_for
    from slotwise.controller.errors import needs_extra
    from slotwise.controller.settings.backends import Backends
    from slotwise.simulator.scenario import load_scenario
    from slotwise.simulator.traces.columns import with_columns

    with needs_extra("reports", "`slotwise compare`"):
        from slotwise.cli.experiments.comparison import page
        from slotwise.cli.experiments.grid import arms_of, names, seeds_of
        from slotwise.cli.experiments.parallel import run_trials
        from slotwise.cli.experiments.store import Store
        from slotwise.cli.experiments.trial import Trial
        from slotwise.cli.reports.publish import publish

    shared = load_settings(Backends, config, seed=seed, llm_url=llm_url, llm_model=llm_model, intent=intent)
    described, traces = load_scenario(scenario), tuple(with_columns(trace or (), columns))
    world = described.world(shared.seed, traces)
    policies = names(policy or ()) or [policy_for(world.spec.problem, shared, only=True)]
    planes, rewards = names(plane or ()) or [shared.plane], names(reward or ()) or [shared.reward]
    arms = arms_of(world.spec, shared, policies, planes, rewards)
    trials = [
        Trial(name, described, arm.backends(shared, each), slots or world.natural_slots, traces)
        for name, arm in arms.items()
        for each in seeds_of(shared, seeds, len(arms))
    ]
    store = Store(out or Path("results") / Path(scenario).stem)
    runs = run_trials(trials, store, jobs, ray)
    publish(page(Path(scenario).stem, runs, shared), runs, store)
