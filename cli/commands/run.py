"""`slotwise run`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from slotwise.cli import options


def command(
    scenario: options.ScenarioName,
    slots: options.Slots = None,
    seed: options.Seed = None,
    trace: options.Traces = None,
    columns: options.Columns = None,
    as_json: options.Json = False,
    config: options.Config = None,
    policy: options.Policy = None,
    plane: options.Plane = None,
    reward: options.Reward = None,
    llm_url: options.LlmUrl = None,
    llm_model: options.LlmModel = None,
    intent: options.Intent = None,
    state_dir: options.StateDir = None,
    mode: Annotated[options.ModeName | None, Option(help="Default: online.")] = None,
    start_from: Annotated[Path | None, Option(help="Start from this policy file.")] = None,
    save_policy: Annotated[Path | None, Option(help="Write the trained policy to this file.")] = None,
    rule: Annotated[
        bool | None, Option(help="Run the plain rule on the same traffic too. Default: yes, except with --json.")
    ] = None,
    connect: Annotated[str | None, Option(metavar="HOST:PORT", help="Let this service decide.")] = None,
    realtime: Annotated[bool, Option("--realtime", help="With --connect: keep to the clock, and never wait.")] = False,
    cell: Annotated[str | None, Option(help="With --connect: the cell's id. Default: the scenario's.")] = None,
    tls_ca: options.TlsCa = None,
    insecure: options.Insecure = None,
) -> None:
    """Simulate a scenario, in this process or against a running service."""
    from slotwise.cli.display import console, logs_in_words, progress_bar, show_summary
    from slotwise.cli.runs import run_in_process
    from slotwise.cli.settings import load_settings
    from slotwise.controller.core.cell import Mode
    from slotwise.controller.errors import InputError, validated
    from slotwise.controller.settings.backends import Backends
    from slotwise.controller.settings.network import ClientSettings
    from slotwise.simulator.scenario import load_scenario
    from slotwise.simulator.traces.columns import with_columns

    chosen = {"policy": policy, "plane": plane, "reward": reward}
    chosen |= {"llm_url": llm_url, "llm_model": llm_model, "intent": intent}
    if connect is None:
        if flags := _given(realtime=realtime or None, cell=cell, tls_ca=tls_ca, insecure=insecure):
            raise InputError(f"{flags} can only be used with --connect")
        backends = load_settings(Backends, config, seed=seed, state_dir=state_dir, **chosen)
    else:
        if flags := _given(**chosen, state_dir=state_dir, mode=mode, start_from=start_from):
            raise InputError(f"with --connect the service chooses what runs, so give {flags} to `slotwise serve`")
        if save_policy:
            raise InputError("with --connect the policy is the service's; `slotwise export policy` saves it")
        service = load_settings(ClientSettings, config, connect=connect, tls_ca=tls_ca, insecure=insecure)
        backends = load_settings(Backends, seed=seed)
    described, traces = load_scenario(scenario), with_columns(trace or (), columns)
    world = described.world(backends.seed, traces)
    for note in world.notes:
        console(stderr=True).print(note, soft_wrap=True)
    slots = slots or world.natural_slots

    with logs_in_words(), progress_bar("running", slots) as advance:
        if connect is None:
            files = {"start_from": start_from, "save_policy": save_policy}
            summary = run_in_process(world, backends, slots, advance, mode=Mode(mode or "online"), **files)
        else:
            from slotwise.cli.remote_runs import run_connected

            spec = world.spec
            if cell is not None:
                spec = validated(type(spec), spec.model_dump() | {"cell_id": cell}, "--cell")
            summary = run_connected(world, spec, service, slots, realtime, advance) | {"seed": backends.seed}
    if (not as_json if rule is None else rule) and summary["policy"] != "rule":
        with progress_bar("the rule, for comparison", slots) as advance:
            plain = Backends(policy="rule", seed=backends.seed)
            beside = run_in_process(described.world(backends.seed, traces), plain, slots, advance)
        summary["rule"] = {part: beside[part] for part in ("total", "tail")}

    del summary["history"]
    if as_json:
        print(json.dumps({"scenario": scenario, **summary}))
    else:
        show_summary(summary)


def _given(**flags: object) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name, value in flags.items() if value is not None)
