"""Starts and ends the service's own learner: a spawned process of low priority, which alone loads torch."""

import asyncio
import os
import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from pydantic import SecretStr
from pydantic_core import to_json

from slotwise.controller.errors import SlotwiseError
from slotwise.controller.learner.child import ENVIRONMENT
from slotwise.controller.logs import log
from slotwise.controller.settings.network import ClientSettings
from slotwise.controller.settings.service import LearningSettings, ServiceSettings

START_SECONDS = 300.0
LOW_NICENESS = 10


@asynccontextmanager
async def child_learner(settings: ServiceSettings, folder_lock: int) -> AsyncIterator[ClientSettings]:
    """Yields how to reach it. After a normal exit it has saved everything; after an exception it is killed."""
    # Only this process knows the token, so no other user of the machine can feed the learner.
    token = SecretStr(secrets.token_hex(16))
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "slotwise.controller.learner.child", str(os.getpid())),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | ENVIRONMENT,
        pass_fds=[folder_lock],
        # Ctrl-C is for the service, which first hands over the last samples.
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    try:
        _lower_priority(process.pid, settings.learner_priority)
        log.info("learner_started", {"pid": process.pid})
        given = settings.model_dump(include=set(LearningSettings.model_fields))
        process.stdin.write(to_json(_revealed(given | {"listen": "127.0.0.1:0", "token": token})) + b"\n")
        try:
            address = await asyncio.wait_for(process.stdout.readline(), START_SECONDS)
        except TimeoutError:
            address = b""
        if not address:
            raise SlotwiseError("the learner did not start")
        yield ClientSettings(connect=address.decode().strip(), token=token)
        process.stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), settings.learner_timeout_seconds)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _revealed(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.get_secret_value() if isinstance(value, SecretStr) else value for name, value in settings.items()
    }


def _lower_priority(pid: int, priority: str) -> None:
    if priority != "normal":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, pid, os.getpriority(os.PRIO_PROCESS, 0) + LOW_NICENESS)
            if sys.platform == "linux":
                # Under either, the learner takes no core from another process when it wakes.
                os.sched_setscheduler(pid, os.SCHED_IDLE if priority == "idle" else os.SCHED_BATCH, os.sched_param(0))
