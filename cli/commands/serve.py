"""`slotwise serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from slotwise.cli import options


def command(
    config: options.Config = None,
    listen: Annotated[str | None, Option(metavar="HOST:PORT", help="For gRPC. Default: 127.0.0.1:50051.")] = None,
    http: Annotated[
        str | None, Option(metavar="HOST:PORT", help="For metrics and health. Default: 127.0.0.1:9464.")
    ] = None,
    local_socket: Annotated[
        Path | None, Option(help="Also listen on this Unix socket, for --connect local:PATH.")
    ] = None,
    state_dir: options.StateDir = None,
    policy: options.Policy = None,
    plane: options.Plane = None,
    reward: options.Reward = None,
    llm_url: options.LlmUrl = None,
    llm_model: options.LlmModel = None,
    intent: options.Intent = None,
    seed: options.Seed = None,
    mode: Annotated[options.ModeName | None, Option(help="For cells that no admin has set. Default: online.")] = None,
    start_from: Annotated[
        list[Path] | None, Option(help="A policy file, for cells that have no weights yet. One for each problem.")
    ] = None,
    transition_log_megabytes: Annotated[float | None, Option(help="Log this much of reports and decisions.")] = None,
    learner: Annotated[str | None, Option(metavar="HOST:PORT", help="Use this `slotwise learner`.")] = None,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    tokens_file: options.TokensFile = None,
    insecure: options.Insecure = None,
) -> None:
    """Run the controller as a gRPC service, until SIGTERM, SIGHUP or Ctrl-C."""
    flags = locals().copy()
    from slotwise.controller.logs import json_logs, quieten_grpc

    quieten_grpc()
    from slotwise.cli.settings import load_settings
    from slotwise.controller.service.server import serve
    from slotwise.controller.settings.service import ServiceSettings

    settings = load_settings(ServiceSettings, **flags)
    with json_logs("service"):
        serve(settings)
