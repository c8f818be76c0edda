"""Runs a learner: `slotwise learner` does, and so does the service's child process."""

import asyncio
import faulthandler
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module

from slotwise.controller.learner.collector import LearnerCollector
from slotwise.controller.learner.host import Host
from slotwise.controller.logs import log
from slotwise.controller.settings.service import LearnerSettings
from slotwise.controller.transport.access import Gate
from slotwise.controller.transport.http import Health, serving_http
from slotwise.controller.transport.listener import Listener
from slotwise.controller.transport.methods import methods_of
from slotwise.proto.v1 import learner_pb2

MESSAGE_BYTES = 64 * 2**20


class Watchdog:
    """Prints every thread's stack and ends the process if it hangs, even in code that holds the GIL."""

    def __init__(self, health: Health, seconds: float) -> None:
        self._health, self._seconds, self._armed_at = health, seconds, 0.0

    def beat(self) -> None:
        if time.monotonic() - self._armed_at > 1:
            self._armed_at = time.monotonic()
            self._health.beat()
            faulthandler.dump_traceback_later(self._seconds + 1, exit=True)


async def run_learner(settings: LearnerSettings, as_child: Callable[[Listener], None] | None = None) -> None:
    """Returns after a signal, with everything saved. A child serves no HTTP, and is handed its listener."""
    settings.check_reward(built_here=True)
    health = Health(lambda: host.faults(), settings.learner_timeout_seconds)
    host: Host = Host(settings, Watchdog(health, settings.learner_timeout_seconds).beat)
    listener = Listener(settings, Gate(settings), methods_of(learner_pb2, host), MESSAGE_BYTES)
    with ExitStack() as stack:
        http = None if as_child else stack.enter_context(serving_http(settings.http, LearnerCollector(host), health))
        # Now, and not inside the first call, whose caller would take the delay for a hang.
        import_module("torch")
        stack.callback(faulthandler.cancel_dump_traceback_later)
        await listener.start()
        listener.stop_on_signals()
        health.ready = True
        if as_child:
            as_child(listener)
        else:
            log.info("listening", {"grpc": listener.address, "http": http, "state_dir": settings.state_dir})
        async with asyncio.TaskGroup() as tasks:
            training = tasks.create_task(host.train())
            await listener.stopping.wait()
            health.ready = False
            training.cancel()
        await listener.drain()
        host.close()
    log.info("stopped")
