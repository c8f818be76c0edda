"""`slotwise bridge`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from slotwise.cli import options


def command(
    name: Annotated[str, Argument(metavar="NAME", help="linux-tc, cgroup, kubernetes, edgeric, srsran, or your own.")],
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="A TOML file that describes the testbed.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Read and ask, but change nothing.")] = False,
    demo: Annotated[bool, Option("--demo", help="linux-tc only: build a testbed in namespaces, and run it.")] = False,
    seconds: Annotated[float | None, Option(min=0, help="Stop after this long. Default: at SIGTERM or Ctrl-C.")] = None,
    status_seconds: Annotated[float, Option(min=0.01, help="Log what was asked and observed this often.")] = 10.0,
    as_json: options.Json = False,
    config: options.Config = None,
    state_dir: options.StateDir = None,
    connect: options.Connect = None,
    tls_ca: options.TlsCa = None,
    insecure: options.Insecure = None,
    embedded: Annotated[
        bool, Option("--embedded", help="Be the service too, with the settings of `slotwise serve`.")
    ] = False,
    policy: options.Policy = None,
    plane: options.Plane = None,
    reward: options.Reward = None,
    llm_url: options.LlmUrl = None,
    llm_model: options.LlmModel = None,
    intent: options.Intent = None,
) -> None:
    """Connect a testbed: read it, ask the controller, apply the decision; and put it back as it was at the end."""
    from slotwise.controller.errors import InputError, SlotwiseError

    chosen = {"policy": policy, "plane": plane, "reward": reward}
    chosen |= {"llm_url": llm_url, "llm_model": llm_model, "intent": intent}
    if demo:
        from slotwise.cli.tc_demo.launch import run_demo, show_demo

        if name != "linux-tc" or any((file, dry_run, embedded, connect, config, state_dir, *chosen.values())):
            raise InputError("the demo is `slotwise bridge linux-tc --demo`, and takes only --seconds and --json")
        result = run_demo(seconds)
        print(json.dumps(result)) if as_json else show_demo(result)
        return

    from slotwise.cli.bridging import run_bridge, show_bridge
    from slotwise.cli.settings import load_settings
    from slotwise.controller.core.plugins import find
    from slotwise.controller.logs import json_logs
    from slotwise.controller.settings.network import ClientSettings
    from slotwise.controller.settings.service import ServiceSettings
    from slotwise.controller.settings.state import StateSettings

    find("testbeds", name)
    if file is None:
        raise InputError(f"give a TOML file that describes the testbed, such as examples/bridges/{name}.toml")
    settings: ServiceSettings | ClientSettings
    if embedded:
        if connect or tls_ca:
            raise InputError("--embedded decides in this process, so it takes neither --connect nor --tls-ca")
        settings = load_settings(ServiceSettings, config, state_dir=state_dir, insecure=insecure, **chosen)
        state_dir = settings.state_dir
    else:
        if any(chosen.values()):
            raise InputError("the service chooses the policy, plane and reward; give them to it, or pass --embedded")
        settings = load_settings(ClientSettings, config, connect=connect, tls_ca=tls_ca, insecure=insecure)
        state_dir = load_settings(StateSettings, state_dir=state_dir).state_dir

    with json_logs("bridge"):
        summary = run_bridge(name, file, settings, state_dir, dry_run, seconds, status_seconds)
    print(json.dumps(summary)) if as_json else show_bridge(summary)
    if not summary["decided"]:
        missing = "no decision came from the controller" if summary["reports"] else "no report came from the testbed"
        raise SlotwiseError(f"{missing}; the log above says more")
