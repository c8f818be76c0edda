"""Puts the service together, and runs it until a signal."""

import asyncio
from collections.abc import Callable
from types import SimpleNamespace

import uvloop

from slotwise.controller import compiled
from slotwise.controller.core.plugins import build
from slotwise.controller.core.problem import Capacity
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.logs import log
from slotwise.controller.service.admin import Admin
from slotwise.controller.service.answers import Answers
from slotwise.controller.service.cells import Cells
from slotwise.controller.service.collector import ServiceCollector
from slotwise.controller.service.decisions import PARTS, Decisions
from slotwise.controller.service.link import LearnerLink
from slotwise.controller.service.pauses import Pauses
from slotwise.controller.service.watch import Watch
from slotwise.controller.settings.service import ServiceSettings
from slotwise.controller.storage.lock import locked
from slotwise.controller.storage.transition_log import TransitionLog
from slotwise.controller.transport.access import Gate
from slotwise.controller.transport.http import Health, serving_http
from slotwise.controller.transport.listener import Listener
from slotwise.controller.transport.local_server import LocalServer
from slotwise.controller.transport.methods import methods_of
from slotwise.proto.v1 import admin_pb2, controller_pb2, watch_pb2

MESSAGE_BYTES = 4 * 2**20
# Connections to the local socket, beside those of streams.
LOCAL_CALLS = 128
TICK_SECONDS = 0.5
STALLED_SECONDS = 30.0


class Service:
    def __init__(self, settings: ServiceSettings, folder_lock: int) -> None:
        settings.check_reward(built_here=not settings.learner)
        # A plane that can't work with the roomiest of cells is misspelt: say so now, not to the first caller.
        roomy = SimpleNamespace(spec=CellSpec(cell_id="any"), capacity=Capacity(10**9, 0, 1))
        build("planes", settings.plane, roomy, settings.seed, settings)
        self.settings = settings
        self._pauses = Pauses()
        self.cells = Cells(settings, self._pauses.expect)
        self.link = LearnerLink(settings, self.cells, folder_lock)
        megabytes = settings.transition_log_megabytes
        self.transitions = TransitionLog(settings.state_dir, megabytes * 1e6) if megabytes else None
        self.answers = Answers(self.cells.open, self.transitions, self._pauses.worked)
        self._gate = Gate(settings)
        self.decisions = Decisions(settings, self.cells, self.answers, self.faults)
        self._health = Health(self.faults, STALLED_SECONDS)
        self._log_fault = ""

    def faults(self) -> dict[str, str]:
        """Safe to call from any thread."""
        faults = {"learner": self.link.fault, "storage": self.cells.store.fault or self.link.storage_fault}
        faults["storage"] = faults["storage"] or self._log_fault
        for policy in list(self.cells.policies.values()):
            if policy.fault and not faults.get(part := "reward" if policy.joined else "learner"):
                faults[part] = policy.fault
        return {part: fault for part, fault in faults.items() if fault}

    async def run(self, on_listening: Callable[[Listener], None] = Listener.stop_on_signals) -> None:
        """Returns, with everything saved, after the listener's `stopping` is set."""
        settings, admin = self.settings, Admin(self.decisions, self.cells, self.link)
        methods = {
            **methods_of(controller_pb2, self.decisions),
            **methods_of(watch_pb2, Watch(self.decisions, self.cells)),
            **methods_of(admin_pb2, admin, admin=True),
        }
        listener = Listener(settings, self._gate, methods, MESSAGE_BYTES)
        local = LocalServer(self._gate, methods, MESSAGE_BYTES, settings.max_streams + LOCAL_CALLS)
        collector = ServiceCollector(settings, self.cells, self.decisions, self.link, self.transitions)
        with serving_http(settings.http, collector, self._health) as http, self._pauses.shortened():
            if settings.local_socket:
                await local.start(settings.local_socket)
            await listener.start()
            async with asyncio.TaskGroup() as tasks:
                learning = tasks.create_task(self.link.run())
                upkeep = [tasks.create_task(job) for job in (self._report_health(listener), self._maintain())]
                self._health.ready = True
                on_listening(listener)
                places = {"grpc": listener.address, "http": http, "local_socket": settings.local_socket}
                log.info("listening", places | {"state_dir": settings.state_dir})
                if not compiled.IN_USE:
                    log.warning("slot_path_interpreted", {"remedy": "install again, with a C compiler at hand"})
                await listener.stopping.wait()
                self._health.ready = False
                log.info("draining")
                local.stop()
                await listener.drain()
                await self.cells.save_all()
                await self._write_transitions()
                await self.link.stop(learning)
                for job in upkeep:
                    job.cancel()
        self.cells.store.close()
        log.info("stopped")

    async def _report_health(self, listener: Listener) -> None:
        shown: dict[str, bool] = {}
        while True:
            self._health.beat()
            faults = self.faults()
            for part in PARTS:
                if shown.get(part) != (well := part not in faults):
                    shown[part] = well
                    await listener.set_health(f"slotwise.{part}", well)
            await asyncio.sleep(TICK_SECONDS)

    async def _maintain(self) -> None:
        while True:
            await asyncio.sleep(min(TICK_SECONDS, self.settings.checkpoint_seconds))
            try:
                await self.cells.maintain()
            except Exception:  # Anyone can install a plane, and decisions go on whatever its `progress` does.
                log.exception("upkeep_failed")
            await self._write_transitions()
            self._pauses.collect_if_needed()

    async def _write_transitions(self) -> None:
        if self.transitions:
            try:
                await self.cells.store.run(self.transitions.write)
                self._log_fault = ""
            except OSError as error:
                self._log_fault = f"the service can't write the transition log: {error.strerror}"
                log.error("transition_log_failed", {"reason": error})


def serve(settings: ServiceSettings) -> None:
    """Returns after a signal, with everything saved."""
    with locked(settings.state_dir) as folder_lock:
        # A round trip takes several turns of the loop, and uvloop's are shorter than asyncio's.
        uvloop.run(Service(settings, folder_lock).run())
