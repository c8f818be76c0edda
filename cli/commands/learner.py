"""`slotwise learner`."""

import os
from typing import Annotated

from typer import Option

from slotwise.cli import options


def command(
    config: options.Config = None,
    listen: Annotated[str | None, Option(metavar="HOST:PORT", help="For gRPC. Default: 127.0.0.1:50052.")] = None,
    http: Annotated[
        str | None, Option(metavar="HOST:PORT", help="For metrics and health. Default: 127.0.0.1:9465.")
    ] = None,
    state_dir: options.StateDir = None,
    reward: options.Reward = None,
    llm_url: options.LlmUrl = None,
    llm_model: options.LlmModel = None,
    intent: options.Intent = None,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    tokens_file: options.TokensFile = None,
    insecure: options.Insecure = None,
) -> None:
    """Train the policies of services on other hosts, which name it with `serve --learner`."""
    flags = locals().copy()
    from slotwise.controller.learner.child import ENVIRONMENT
    from slotwise.controller.logs import json_logs, quieten_grpc

    os.environ.update(ENVIRONMENT)
    quieten_grpc()
    import asyncio

    from slotwise.cli.settings import load_settings
    from slotwise.controller.learner.server import run_learner
    from slotwise.controller.settings.service import LearnerSettings
    from slotwise.controller.storage.lock import locked

    settings = load_settings(LearnerSettings, **flags)
    with json_logs("learner"), locked(settings.state_dir):
        asyncio.run(run_learner(settings))
