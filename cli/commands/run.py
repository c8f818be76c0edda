"""`slotwise run`."""

import json
from typing import Annotated

from typer import Option

from slotwise.cli import options


def command(
    scenario: options.ScenarioName,
    slots: options.Slots = None,
    seed: options.Seed = None,
    trace: options.Traces = None,
    as_json: options.Json = False,
    config: options.Config = None,
    policy: options.Policy = None,
    plane: options.Plane = None,
    reward: options.Reward = None,
    llm_url: options.LlmUrl = None,
    llm_model: options.LlmModel = None,
    intent: options.Intent = None,
    rule: Annotated[
        bool | None, Option(help="Run the plain rule on the same traffic too. Default: yes, except with --json.")
    ] = None,
) -> None:
    """Simulate a scenario, in this process or against a running service."""
    from slotwise.cli.display import console, progress_bar, show_summary
    from slotwise.cli.runs import run_in_process
    from slotwise.cli.settings import load_settings
    from slotwise.controller.settings.backends import Backends
    from slotwise.simulator.scenario import load_scenario

    chosen = {"policy": policy, "plane": plane, "reward": reward, "llm_url": llm_url, "llm_model": llm_model}
    backends = load_settings(Backends, config, seed=seed, intent=intent, **chosen)
    described = load_scenario(scenario)
    world = described.world(backends.seed, trace or ())
    for note in world.notes:
        console(stderr=True).print(note, soft_wrap=True)
    slots = slots or world.natural_slots

    with progress_bar("running", slots) as advance:
        summary = run_in_process(world, backends, slots, advance)
    if (not as_json if rule is None else rule) and summary["policy"] != "rule":
        with progress_bar("the rule, for comparison", slots) as advance:
            plain = Backends(policy="rule", seed=backends.seed)
            beside = run_in_process(described.world(backends.seed, trace or ()), plain, slots, advance)
        summary["rule"] = {part: beside[part] for part in ("total", "tail")}

    del summary["history"]
    if as_json:
        print(json.dumps({"scenario": scenario, **summary}))
    else:
        show_summary(summary)
