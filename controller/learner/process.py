"""Starts and ends the service's own learner: a spawned process of low priority, which alone loads torch."""

import asyncio
import os
import secrets
import subprocess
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
# Left to adapt these itself, glibc keeps a varying part of what each checkpoint took.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(4 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(8 * 2**20)}


@asynccontextmanager
async def child_learner(settings: ServiceSettings, folder_lock: int) -> AsyncIterator[ClientSettings]:
    """Yields how to reach it. After a normal exit it has saved everything; after an exception it is killed."""
    # Only this process knows the token, so no other user of the machine can feed the learner.
    token = SecretStr(secrets.token_hex(16))
    # Not the event loop's own call: uvloop forks, which copies the whole service and upsets gRPC's threads.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "slotwise.controller.learner.child", str(os.getpid())],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | ENVIRONMENT | ALLOCATOR,
        pass_fds=[folder_lock],
        # Ctrl-C is for the service, which first hands over the last samples. And when the service dies, the kernel
        # hangs up on a group that is stopped, even if that was before the child could ask to die with its parent.
        process_group=0,
    )
    assert process.stdin
    try:
        _lower_priority(process.pid, settings.learner_priority)
        log.info("learner_started", {"pid": process.pid})
        given = settings.model_dump(include=set(LearningSettings.model_fields))
        line = to_json(_revealed(given | {"listen": "127.0.0.1:0", "token": token})) + b"\n"
        try:
            address = await asyncio.wait_for(asyncio.to_thread(_greet, process, line), START_SECONDS)
        except TimeoutError:
            address = b""
        if not address:
            raise SlotwiseError("the learner did not start")
        yield ClientSettings(connect=address.decode().strip(), token=token)
        process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(process.wait, settings.learner_timeout_seconds)
    finally:
        process.kill()
        await asyncio.to_thread(process.wait)
        with suppress(BrokenPipeError):
            process.stdin.close()


def _greet(process: "subprocess.Popen[bytes]", settings: bytes) -> bytes:
    assert process.stdin and process.stdout
    with process.stdout:
        process.stdin.write(settings)
        process.stdin.flush()
        return process.stdout.readline()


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
