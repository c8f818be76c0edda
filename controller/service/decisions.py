"""ControllerService: the calls that a cell makes. `answer` is the slot path."""

import asyncio
from bisect import bisect_left
from collections.abc import Callable
from importlib.metadata import version
from time import monotonic, perf_counter, time, time_ns

from grpc import StatusCode, aio

from slotwise.controller.errors import ReportError
from slotwise.controller.logs import log
from slotwise.controller.service.cells import Cells
from slotwise.controller.service.served import ERROR_CAUSES, ServedCell
from slotwise.controller.settings.service import ServiceSettings
from slotwise.controller.storage.transition_log import TransitionLog
from slotwise.controller.transport.access import CallContext, Caller, Gate, call
from slotwise.controller.transport.channel import RefusedError
from slotwise.controller.transport.wire import read_spec, write_error
from slotwise.proto.v1 import controller_pb2 as pb
from slotwise.proto.v1.transitions_pb2 import LogRecord

MAX_REPORTS = 10_000
# A long message lets other streams in after this much work.
TURN_SECONDS = 0.001
BUCKETS_SECONDS = (1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.1, 1.0)


class Decisions:
    def __init__(
        self,
        settings: ServiceSettings,
        gate: Gate,
        cells: Cells,
        transitions: TransitionLog | None,
        faults: Callable[[], dict[str, str]],
    ) -> None:
        self.gate = gate
        self.streams = 0
        self.unknown_cell_reports = 0
        self.bucket_counts = [0] * (len(BUCKETS_SECONDS) + 1)
        self.seconds = 0.0
        self.release = version("slotwise")
        self._settings = settings
        self._cells = cells
        self._transitions = transitions
        self._faults = faults

    def status(self, served: ServedCell) -> pb.CellStatus:
        return served.status(self._settings.plane, self._settings.reward)

    @call
    async def OpenCell(self, request: pb.OpenCellRequest, caller: Caller) -> pb.OpenCellResponse:
        # A caller that gives up must not leave the change half made.
        served = await asyncio.shield(self._cells.open_cell(read_spec(request.cell), caller))
        return pb.OpenCellResponse(status=self.status(served))

    @call
    async def CloseCell(self, request: pb.CloseCellRequest, caller: Caller) -> pb.CloseCellResponse:
        await asyncio.shield(self._cells.close(request.cell_id, caller, request.release))
        return pb.CloseCellResponse()

    @call
    async def GetStatus(self, request: pb.GetStatusRequest, caller: Caller) -> pb.GetStatusResponse:
        cells = self._cells
        response = pb.GetStatusResponse(faults=self._faults(), release=self.release)
        for served in [cells.find(request.cell_id, caller)] if request.cell_id else list(cells.open.values()):
            if caller.admin or served.record.owner == caller.name:
                response.cells.append(self.status(served))
                await asyncio.sleep(0)
        return response

    @call
    async def Decide(self, request: pb.DecideRequest, caller: Caller) -> pb.DecideResponse:
        return await self.answer(request, (caller.name, caller.instance))

    async def DecideStream(self, requests: object, context: CallContext) -> None:
        caller = await self.gate.admit(context)
        if self.streams >= self._settings.max_streams:
            await context.abort(StatusCode.RESOURCE_EXHAUSTED, f"the service has its max_streams, {self.streams}")
        holder, streams = (caller.name, caller.instance), self._cells.streams
        self.streams += 1
        streams[holder] += 1
        try:
            await context.send_initial_metadata(())
            while (request := await context.read()) is not aio.EOF:
                await context.write(await self.answer(request, holder))
        except RefusedError as error:
            await context.abort(error.code, str(error))
        finally:
            self.streams -= 1
            streams[holder] -= 1
            if not streams[holder]:
                del streams[holder]

    async def answer(self, request: pb.DecideRequest, holder: tuple[str, str]) -> pb.DecideResponse:
        if len(request.reports) > MAX_REPORTS:
            raise RefusedError(StatusCode.RESOURCE_EXHAUSTED, f"a message may have up to {MAX_REPORTS:,} reports")
        response = pb.DecideResponse()
        response.sequence = request.sequence
        add, find, counts = response.decisions.add, self._cells.open.get, self.bucket_counts
        now = monotonic()
        began = turn_began = perf_counter()
        for report in request.reports[:]:
            if began - turn_began > TURN_SECONDS:
                await asyncio.sleep(0)
                began = turn_began = perf_counter()
            reply = add()
            reply.cell_id = cell_id = report.cell_id
            served = find(cell_id)
            if served is None or served.holder != holder:
                self._refuse_unknown(report, reply)
                began = perf_counter()
                continue
            served.seen_at = now
            served.late += report.late_decisions
            try:
                codec = served.codec
                codec.write_decision(reply, served.cell.decide(codec.read_report(report)))
            except Exception as error:  # One cell's trouble must not end a stream that carries others.
                self._refuse(served, report, reply, error)
                began = perf_counter()
                continue
            served.reports += 1
            if self._transitions:
                self._record(self._transitions, served, report, reply)
            for watch in served.watchers:
                watch(report, reply)
            took = perf_counter() - began
            counts[bisect_left(BUCKETS_SECONDS, took)] += 1
            self.seconds += took
            began += took
        return response

    def _refuse_unknown(self, report: pb.Report, reply: pb.Decision) -> None:
        self.unknown_cell_reports += 1
        reply.slot = report.slot
        reason = "you have no open cell of this name; call OpenCell"
        reply.error.CopyFrom(pb.ReportError(code=pb.ERROR_CODE_CELL_NOT_OPEN, field="cell_id", reason=reason))

    def _refuse(self, served: ServedCell, report: pb.Report, reply: pb.Decision, error: Exception) -> None:
        reply.CopyFrom(pb.Decision(cell_id=served.cell_id, slot=report.slot))
        if isinstance(error, ReportError):
            write_error(reply.error, error)
            log.warning("report_refused", {"cell": served.cell_id, "slot": report.slot, "reason": error})
        else:
            reply.error.CopyFrom(pb.ReportError(code=pb.ERROR_CODE_INTERNAL, reason=repr(error)))
            log.error("decision_failed", {"cell": served.cell_id, "slot": report.slot}, exc_info=error)
            # The slot was cut short, so no sample may reach across it.
            served.restart()
        served.errors[ERROR_CAUSES[reply.error.code]] += 1
        served.last_error = f"{reply.error.field}: {reply.error.reason}".removeprefix(": ")
        for watch in served.watchers:
            watch(report, reply)

    def _record(self, transitions: TransitionLog, served: ServedCell, report: pb.Report, reply: pb.Decision) -> None:
        last, slot = served.logged_slot, report.slot
        if slot != last:
            follows = last is not None and slot == (last + 1) % (served.cell.spec.slot_modulus or 2**64)
            served.logged_slot, served.position = slot, served.position + 1 if follows else time_ns()
            record = LogRecord(report=report, decision=reply, time_seconds=time(), position=served.position)
            transitions.add(served.cell_id, served.description, record)
