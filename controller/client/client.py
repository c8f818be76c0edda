"""A client that owns the deadline: it never waits longer than you allow, whatever becomes of the service.

with Client("127.0.0.1:50051") as client:
    cell = client.open(spec)
    allocation, learning_blocks = cell.allocate(report, fallback=[8, 7])
"""

import threading
import time
from collections.abc import Sequence
from typing import Any

import grpc

from slotwise.controller.client.connection import Connection
from slotwise.controller.client.streams import GrpcStream, LocalStream
from slotwise.controller.core.messages import Decision, Report
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import ReportError
from slotwise.controller.settings.network import SERVICE_ADDRESS, ClientSettings
from slotwise.controller.transport.channel import RefusedError
from slotwise.controller.transport.wire import CODECS, read_error, write_spec
from slotwise.proto.v1 import controller_pb2 as pb

# Past this many unanswered messages no more are sent, since their answers could only be stale.
MOST_UNANSWERED = 64
RETRY_SECONDS = 0.1
REOPEN_SECONDS = 1.0

# None if no decision came in time.
Answer = Decision[Any] | ReportError | None
Stream = GrpcStream | LocalStream


class RemoteCell:
    def __init__(self, client: "Client", spec: CellSpec) -> None:
        self.spec = spec
        self.codec = CODECS[spec.problem]
        self.status = pb.CellStatus()
        # Reports that had no answer in time: in all, and those of which the service has not been told.
        self.late = self.late_untold = 0
        self.fallbacks = 0
        # The last message that was sent before the service had the cell.
        self.opened_after = 0
        self._client = client
        self._held: Any = None
        self._held_slots = 0

    def decide(self, report: Report, deadline_seconds: float | None = None) -> Decision[Any] | None:
        """None if no decision came in time. Raises ReportError if the report was refused."""
        answer = self._client.decide_many([(self, report)], deadline_seconds)[0]
        if isinstance(answer, ReportError):
            raise answer
        return answer

    def allocate(self, report: Report, fallback: Any, deadline_seconds: float | None = None) -> tuple[Any, int]:
        """The allocation and the learning blocks. With no decision: the last while it is valid, then `fallback`."""
        self._held_slots -= 1
        if decision := self.decide(report, deadline_seconds):
            self._held, self._held_slots = decision.allocation, decision.valid_slots
            return decision.allocation, decision.learning_blocks
        self.fallbacks += 1
        return self._held if self._held_slots > 0 else fallback, 0


class Client(Connection):
    """One stream for any number of cells. Call it from one thread; two of its own reconnect and reopen the cells."""

    def __init__(self, service: str | ClientSettings = SERVICE_ADDRESS, deadline_seconds: float | None = None) -> None:
        """The deadline is one slot of the cell unless you give one."""
        super().__init__(service)
        self.stale_replies = 0
        self.reconnects = 0
        # Why the service is out of reach, or a cell could not be opened again; empty while all is well.
        self.fault = ""
        self._deadline_seconds = deadline_seconds
        self._cells: dict[str, RemoteCell] = {}
        self._unopened: set[str] = set()
        self._stream: Stream | None = None
        self._sent = 0
        self._connected, self._closed, self._reopen = threading.Event(), threading.Event(), threading.Event()
        self._threads = [threading.Thread(target=job, daemon=True) for job in (self._keep_stream, self._keep_cells)]

    def open(self, spec: CellSpec, *, wait: bool = True) -> RemoteCell:
        """Raises RefusedError. Without `wait` it returns at once, and the cell is opened when the service is there."""
        cell = RemoteCell(self, spec)
        if wait:
            self._open(cell)
        self._cells[spec.cell_id] = cell
        if self._threads[0].ident is None:
            for thread in self._threads:
                thread.start()
            if wait:
                self._connected.wait(5)
        if not wait:
            self._ask_reopen(spec.cell_id)
        return cell

    def close_cell(self, cell: RemoteCell, *, release: bool = False) -> None:
        del self._cells[cell.spec.cell_id]
        self.call(self.controller.CloseCell, pb.CloseCellRequest(cell_id=cell.spec.cell_id, release=release))

    def decide_many(
        self, reports: Sequence[tuple[RemoteCell, Report]], deadline_seconds: float | None = None
    ) -> list[Answer]:
        """One message for many cells, and an answer for each report. The default deadline is the first cell's."""
        if not reports:
            return []
        due = time.monotonic() + (deadline_seconds or self._deadline_seconds or reports[0][0].spec.slot_seconds)
        request = pb.DecideRequest()
        answers: list[Answer] = [None] * len(reports)
        sent = []
        for index, (cell, report) in enumerate(reports):
            message = request.reports.add()
            message.cell_id = cell.spec.cell_id
            message.late_decisions = min(cell.late_untold, 2**32 - 1)
            try:
                cell.codec.write_report(message, report)
                sent.append(index)
            except ReportError as error:
                del request.reports[-1]
                answers[index] = error

        stream = self._stream
        told = stream and self._send(stream, request)
        response = self._await(stream, request.sequence, due) if stream and told else None
        missed = False
        for index, reply in zip(sent, response.decisions[:] if response else [None] * len(sent)):
            cell = reports[index][0]
            if told:
                cell.late_untold = 0
            if reply is None or not reply.source:
                answers[index] = self._unanswered(cell, reply)
                missed = True
            else:
                answers[index] = cell.codec.read_decision(reply)
        if missed and response:
            self._notice_unopened(response)
        return answers

    def close(self) -> None:
        """The cells stay open in the service until they expire, so that their status and metrics can be read."""
        self._closed.set()
        self._reopen.set()
        if stream := self._stream:
            stream.end()
        super().close()
        for thread in self._threads:
            if thread.ident is not None:
                thread.join()

    def _send(self, stream: Stream, request: pb.DecideRequest) -> bool:
        if stream.unanswered >= MOST_UNANSWERED:
            self._await(stream, 0, 0.0)
            if stream.unanswered >= MOST_UNANSWERED:
                return False
        self._sent = request.sequence = self._sent + 1
        stream.unanswered += 1
        stream.send(request)
        return True

    def _await(self, stream: Stream, sequence: int, due: float) -> pb.DecideResponse | None:
        while stream.unanswered and (response := stream.receive(due)) is not None:
            stream.unanswered -= 1
            if response.sequence == sequence and time.monotonic() <= due:
                return response
            self.stale_replies += 1
            self._notice_unopened(response)
        return None

    def _notice_unopened(self, response: pb.DecideResponse) -> None:
        # An answer to a report that was sent before the cell was opened again says nothing of the cell now.
        for reply in response.decisions:
            cell = self._cells.get(reply.cell_id)
            if cell and reply.error.code == pb.ERROR_CODE_CELL_NOT_OPEN and response.sequence > cell.opened_after:
                self._ask_reopen(reply.cell_id)

    def _unanswered(self, cell: RemoteCell, reply: pb.Decision | None) -> ReportError | None:
        if reply and reply.error.code in (pb.ERROR_CODE_INVALID_REPORT, pb.ERROR_CODE_STALE_REPORT):
            return read_error(reply.error)
        cell.late += 1
        cell.late_untold += 1
        return None

    def _open(self, cell: RemoteCell) -> None:
        cell.status = self.call(self.controller.OpenCell, pb.OpenCellRequest(cell=write_spec(cell.spec))).status
        cell.opened_after = self._sent

    def _ask_reopen(self, cell_id: str) -> None:
        self._unopened.add(cell_id)
        self._reopen.set()

    def _keep_cells(self) -> None:
        while self._reopen.wait() and not self._closed.is_set():
            self._reopen.clear()
            pause = RETRY_SECONDS
            for cell_id in list(self._unopened):
                try:
                    if cell := self._cells.get(cell_id):
                        self._open(cell)
                    self._unopened.discard(cell_id)
                    self.fault = ""
                except RefusedError as error:
                    self.fault = str(error)
                    self._reopen.set()
                    if error.code is grpc.StatusCode.UNAVAILABLE:
                        break
                    pause = REOPEN_SECONDS
                except ValueError:  # The channel was closed.
                    return
            if self._unopened:
                self._closed.wait(pause)

    def _keep_stream(self) -> None:
        while not self._closed.is_set():
            try:
                self._stream = stream = (LocalStream if self.settings.local_path else GrpcStream)(self)
                self.fault = ""
                if self._closed.is_set():
                    stream.end()
                elif self._connected.is_set():
                    self.reconnects += 1
                    # Now, so that a slow loop does not spend a slot on finding that the service has restarted.
                    for cell_id in list(self._cells):
                        self._ask_reopen(cell_id)
                self._connected.set()
                stream.run()
            except RefusedError as error:
                self._stream, self.fault = None, str(error)
            except ValueError:  # The channel was closed.
                return
            self._closed.wait(RETRY_SECONDS)
