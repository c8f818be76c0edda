"""The whole service in the caller's own thread, for slots that are too short for a call over gRPC.

with Embedded(spec) as controller:
    decision = controller.decide(report)
    controller.idle()

A decision is a function call. The learner is still a process of its own, and checkpoints, metrics and commands such
as `slotwise status` work as they do with `slotwise serve`. All of that gets its turn only in `idle`.
"""

import asyncio
from contextlib import ExitStack, suppress
from typing import Any, Self

from slotwise.controller.core.messages import Decision, Report
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import ReportError
from slotwise.controller.service.server import Service
from slotwise.controller.settings.service import ServiceSettings
from slotwise.controller.storage.lock import locked
from slotwise.controller.transport.access import Caller
from slotwise.controller.transport.listener import Listener
from slotwise.controller.transport.wire import CODECS, read_error
from slotwise.proto.v1 import controller_pb2 as pb


class Embedded:
    """Use it from one thread, which runs no event loop of its own."""

    def __init__(self, spec: CellSpec, settings: ServiceSettings | None = None) -> None:
        settings = settings or ServiceSettings()
        self.fault = ""
        self._spec = spec
        # Where there are callers with names, a cell with no owner would be anyone's to close.
        self._caller = Caller("embedded" if settings.asks_credentials else "", True, "embedded")
        self._holder = self._caller.name, self._caller.instance
        self._codec = CODECS[spec.problem]
        self._opening: asyncio.Task[Any] | None = None
        with ExitStack() as stack:
            self.service = Service(settings, stack.enter_context(locked(settings.state_dir)))
            self._loop = loop = stack.enter_context(asyncio.Runner()).get_loop()
            listening: asyncio.Future[Listener] = loop.create_future()
            self._running = loop.create_task(self.service.run(listening.set_result))
            either: list[asyncio.Future[Any]] = [listening, self._running]
            loop.run_until_complete(asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED))
            if self._running.done():
                self._running.result()
            stack.callback(loop.run_until_complete, self._running)
            stack.callback(listening.result().stopping.set)
            # As an open stream does, this keeps other programs from taking the cell.
            stack.enter_context(self.service.cells.stream_of(self._holder))
            loop.run_until_complete(self.service.cells.open_cell(spec, self._caller))
            self._stack = stack.pop_all()

    def decide(self, report: Report) -> Decision[Any] | None:
        """Never waits. None while a cell that expired is being opened again. Raises ReportError."""
        service = self.service
        served = service.cells.open.get(self._spec.cell_id)
        if not served or served.holder != self._holder:
            return self._ask(report)
        if served.watchers or service.transitions:
            # A message takes fewer kinds of number than a cell does. The service counts and logs a refusal.
            with suppress(ReportError):
                report = served.cell.problem.check(report)
            return self._ask(report)
        try:
            return service.answers.decide(served, report)
        except Exception as error:
            # A refused report changed nothing; any other fault cut the slot short. The service counts and logs both.
            if not isinstance(error, ReportError):
                served.cell.restart()
            return self._ask(report)

    def allocate(self, report: Report, fallback: Any) -> tuple[Any, int]:
        decision = self.decide(report)
        return (decision.allocation, decision.learning_blocks) if decision else (fallback, 0)

    def reopen(self, spec: CellSpec) -> None:
        """Describe the cell anew, as when a slice or service has come or gone. This waits for the disk."""
        self._loop.run_until_complete(self.service.cells.open_cell(spec, self._caller))
        self._spec, self._codec = spec, CODECS[spec.problem]

    def idle(self, seconds: float = 0.0) -> None:
        """Call it after each slot for one short turn; or in a slow loop, in place of a sleep of `seconds`."""
        self.service.answers.finish()
        if seconds > 0:
            self._loop.run_until_complete(asyncio.sleep(seconds))
        else:
            self._loop.stop()
            self._loop.run_forever()
        if self._running.done():
            self._running.result()

    def close(self) -> None:
        """Saves what was learned, ends the learner, and puts the interpreter's settings back."""
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, report: Report) -> Decision[Any] | None:
        """The way that a caller's message takes, which is slower."""
        message, response = pb.Report(cell_id=self._spec.cell_id), pb.DecideResponse()
        self._codec.write_report(message, report)
        self.service.answers.answer_batch([message], 0, response, self._holder)
        reply = response.decisions[0]
        if reply.source:
            return self._codec.read_decision(reply)
        if reply.error.code != pb.ERROR_CODE_CELL_NOT_OPEN:
            raise read_error(reply.error)
        if self._opening is None or self._opening.done():
            self.fault = str((self._opening and self._opening.exception()) or "the cell is being opened again")
            self._opening = self._loop.create_task(self.service.cells.open_cell(self._spec, self._caller))
        return None
