"""`slotwise reproduce`."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from slotwise.cli import options

SEEDS = 5
QUICK_SEEDS = 3


def command(
    name: Annotated[
        Literal["cost-of-learning", "llm-reward"], Argument(metavar="PAPER", help="cost-of-learning or llm-reward.")
    ],
    quick: Annotated[bool, Option("--quick", help="Short runs, which show the start and not convergence.")] = False,
    seeds: Annotated[int | None, Option(min=1, help=f"Default: {SEEDS}, or {QUICK_SEEDS} with --quick.")] = None,
    seed: options.FirstSeed = None,
    slots: Annotated[int | None, Option(min=1000, help="How many slots in each run.")] = None,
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
    """Redraw a paper's figures, with our defaults and the rule beside them, and test its claims."""
    from slotwise.cli.display import console
    from slotwise.cli.settings import load_settings
    from slotwise.controller.errors import needs_extra
    from slotwise.controller.settings.backends import Backends
    from slotwise.simulator.traces.columns import with_columns

    with needs_extra("reports", "`slotwise reproduce`"):
        from slotwise.cli.experiments.paper import Paper
        from slotwise.cli.experiments.parallel import run_trials
        from slotwise.cli.experiments.store import Store
        from slotwise.cli.reports.publish import publish

        paper: Paper = import_module(f"slotwise.cli.experiments.{name.replace('-', '_')}").PAPER

    shared = load_settings(Backends, config, seed=seed, llm_url=llm_url, llm_model=llm_model, intent=intent)
    slots = slots or (paper.quick_slots if quick else paper.slots)
    traces = tuple(with_columns(trace or (), columns))
    trials = paper.trials(shared, slots, seeds or (QUICK_SEEDS if quick else SEEDS), traces)
    if calls := sum(trial.slots for trial in trials if trial.backends.reward == "llm-direct"):
        console(stderr=True).print(f"The paper's method asks the LLM at every step: {calls:,} calls for these runs.")
    store = Store(out or Path("results") / (f"{name}-quick" if quick else name))
    runs = run_trials(trials, store, jobs, ray)
    publish(paper.page(runs, shared), runs, store)
