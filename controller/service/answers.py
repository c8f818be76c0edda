"""The service's end of the slot path: a report's message in, a decision's message out."""

from bisect import bisect_left
from time import monotonic, perf_counter, time, time_ns
from typing import Final

from slotwise.controller.errors import ReportError
from slotwise.controller.logs import log
from slotwise.controller.service.served import ERROR_CAUSES, ServedCell
from slotwise.controller.storage.transition_log import TransitionLog
from slotwise.controller.transport.wire import write_error
from slotwise.proto.v1 import controller_pb2 as pb
from slotwise.proto.v1.transitions_pb2 import LogRecord

# A long message lets other streams in after this much work.
BATCH_SECONDS: Final = 0.001
BUCKETS_SECONDS: Final[tuple[float, ...]] = (1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.1, 1.0)


class Answers:
    def __init__(self, open_cells: dict[str, ServedCell], transitions: TransitionLog | None) -> None:
        self.unknown_cell_reports = 0
        self.bucket_counts = [0] * (len(BUCKETS_SECONDS) + 1)
        self.seconds = 0.0
        self._open_cells = open_cells
        self._transitions = transitions

    def answer_some(
        self, reports: list[pb.Report], start: int, response: pb.DecideResponse, holder: tuple[str, str]
    ) -> int:
        """Answer reports from `start` on, at least one. Returns where the next call must start."""
        add, now = response.decisions.add, monotonic()
        began = perf_counter()
        yield_at = began + BATCH_SECONDS
        for index in range(start, len(reports)):
            report, reply = reports[index], add()
            reply.cell_id = cell_id = report.cell_id
            served = self._open_cells.get(cell_id)
            if served is None or served.holder != holder:
                self._refuse_unknown(report, reply)
                began = perf_counter()
            elif self._answer(served, report, reply, now):
                began = self.count(served, began)
            else:
                began = perf_counter()
            if began > yield_at:
                return index + 1
        return len(reports)

    def count(self, served: ServedCell, began: float) -> float:
        """Note a decision that was begun then, by `perf_counter`. Returns the time now."""
        ended = perf_counter()
        served.reports += 1
        self.bucket_counts[bisect_left(BUCKETS_SECONDS, ended - began)] += 1
        self.seconds += ended - began
        return ended

    def _answer(self, served: ServedCell, report: pb.Report, reply: pb.Decision, now: float) -> bool:
        """False if the reply is an error."""
        served.seen_at = now
        served.late += report.late_decisions
        decided = True
        try:
            served.codec.write_decision(reply, served.cell.decide(served.codec.read_report(report)))
        except Exception as error:  # One cell's trouble must not end a stream that carries others.
            _refuse(served, report, reply, error)
            decided = False
        if decided and self._transitions is not None:
            _record(self._transitions, served, report, reply)
        for watch in served.watchers:
            watch(report, reply)
        return decided

    def _refuse_unknown(self, report: pb.Report, reply: pb.Decision) -> None:
        self.unknown_cell_reports += 1
        reply.slot = report.slot
        reason = "you have no open cell of this name; call OpenCell"
        reply.error.CopyFrom(pb.ReportError(code=pb.ERROR_CODE_CELL_NOT_OPEN, field="cell_id", reason=reason))


def _refuse(served: ServedCell, report: pb.Report, reply: pb.Decision, error: Exception) -> None:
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


def _record(transitions: TransitionLog, served: ServedCell, report: pb.Report, reply: pb.Decision) -> None:
    last, slot = served.logged_slot, report.slot
    if slot != last:
        follows = last is not None and slot == (last + 1) % (served.cell.spec.slot_modulus or 2**64)
        served.logged_slot, served.position = slot, served.position + 1 if follows else time_ns()
        record = LogRecord(report=report, decision=reply, time_seconds=time(), position=served.position)
        transitions.add(served.cell_id, served.description, record)
