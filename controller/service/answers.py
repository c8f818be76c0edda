"""The service's end of the slot path: a report's message in, a decision's message out."""

from bisect import bisect_left
from collections.abc import Callable
from time import monotonic, perf_counter, time, time_ns
from typing import Any, Final

from slotwise.controller.core.cell import Cell, act
from slotwise.controller.core.messages import Decision
from slotwise.controller.errors import ReportError
from slotwise.controller.logs import log
from slotwise.controller.service.served import ERROR_CAUSES, ServedCell
from slotwise.controller.storage.transition_log import TransitionLog
from slotwise.controller.transport.wire import write_error
from slotwise.proto.v1 import controller_pb2 as pb
from slotwise.proto.v1.transitions_pb2 import LogRecord

# A long message lets other streams in after each batch, which takes in reports for this long.
BATCH_SECONDS: Final = 0.0005
BUCKETS_SECONDS: Final[tuple[float, ...]] = (1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.1, 1.0)


class Prepared:
    def __init__(self, served: ServedCell, report: pb.Report, reply: pb.Decision) -> None:
        self.served, self.report, self.reply = served, report, reply


class Answers:
    def __init__(
        self, open_cells: dict[str, ServedCell], transitions: TransitionLog | None, worked: Callable[[float], None]
    ) -> None:
        """`worked` is told the seconds of each batch, once no single report waits for it."""
        self._worked, self._told_seconds = worked, 0.0
        self.unknown_cell_reports = 0
        self.bucket_counts = [0] * (len(BUCKETS_SECONDS) + 1)
        self.seconds = 0.0
        self._open_cells = open_cells
        self._transitions = transitions
        self._batches = 0
        self._unfinished: list[ServedCell] = []

    def answer_batch(
        self, reports: list[pb.Report], start: int, response: pb.DecideResponse, holder: tuple[str, str]
    ) -> int:
        """Answer reports from `start` on, at least one. Returns where the next batch must start."""
        add, now, began = response.decisions.add, monotonic(), perf_counter()
        self._batches += 1
        prepared: list[Prepared] = []
        by_weights: dict[str, list[Cell]] = {}
        index = start
        while index < len(reports) and (index == start or perf_counter() - began < BATCH_SECONDS):
            report = reports[index]
            cell_id = report.cell_id
            served = self._open_cells.get(cell_id)
            if served is not None and served.batch == self._batches:
                # Its earlier report must be decided first.
                break
            index += 1
            reply = add()
            reply.cell_id = cell_id
            if served is None or served.holder != holder:
                self._refuse_unknown(report, reply)
                continue
            served.seen_at = now
            served.late += report.late_decisions
            try:
                served.cell.prepare(served.codec.read_report(report))
            except Exception as error:  # One cell's trouble must not end a stream that carries others.
                _refuse(served, report, reply, error)
                continue
            served.batch = self._batches
            prepared.append(Prepared(served, report, reply))
            by_weights.setdefault(served.weights_key, []).append(served.cell)
        for cells in by_weights.values():
            act(cells)
        decided = 0
        for each in prepared:
            decided += self._commit(each.served, each.report, each.reply)
        self._observe(decided, perf_counter() - began)
        if index < len(reports):
            self._tell(0.0)
        return index

    def decide(self, served: ServedCell, report: Any) -> Decision[Any]:
        """For a program in the same process, with no messages. Raises what the cell does."""
        began, cell = perf_counter(), served.cell
        cell.prepare(report)
        act([cell])
        decision = cell.commit()
        served.seen_at = monotonic()
        self._count(served)
        self._observe(1, perf_counter() - began)
        return decision

    def finish(self) -> bool:
        """A batch of the work that waits until replies have gone. Returns whether more is left."""
        unfinished, began = self._unfinished, perf_counter()
        while unfinished and perf_counter() - began < BATCH_SECONDS:
            served = unfinished.pop()
            served.unfinished = False
            try:
                served.cell.finish()
            except Exception as error:
                served.errors["internal"] += 1
                _log_failure(served, error)
        self._tell(perf_counter() - began)
        return bool(unfinished)

    def _tell(self, more_seconds: float) -> None:
        self._worked(self.seconds - self._told_seconds + more_seconds)
        self._told_seconds = self.seconds

    def _commit(self, served: ServedCell, report: pb.Report, reply: pb.Decision) -> bool:
        try:
            served.codec.write_decision(reply, served.cell.commit())
        except Exception as error:
            _refuse(served, report, reply, error)
            return False
        self._count(served)
        if self._transitions is not None:
            _record(self._transitions, served, report, reply)
        for watch in served.watchers:
            watch(report, reply)
        return True

    def _count(self, served: ServedCell) -> None:
        served.reports += 1
        if not served.unfinished:
            served.unfinished = True
            self._unfinished.append(served)

    def _observe(self, decisions: int, seconds: float) -> None:
        if decisions:
            self.bucket_counts[bisect_left(BUCKETS_SECONDS, seconds / decisions)] += decisions
            self.seconds += seconds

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
        _log_failure(served, error)
    served.errors[ERROR_CAUSES[reply.error.code]] += 1
    served.last_error = f"{reply.error.field}: {reply.error.reason}".removeprefix(": ")
    for watch in served.watchers:
        watch(report, reply)


def _log_failure(served: ServedCell, error: Exception) -> None:
    log.error("decision_failed", {"cell": served.cell_id}, exc_info=error)
    # The slot was cut short, so no sample may reach across it.
    served.restart()


def _record(transitions: TransitionLog, served: ServedCell, report: pb.Report, reply: pb.Decision) -> None:
    last, slot = served.logged_slot, report.slot
    if slot != last:
        follows = last is not None and slot == (last + 1) % (served.cell.spec.slot_modulus or 2**64)
        served.logged_slot, served.position = slot, served.position + 1 if follows else time_ns()
        record = LogRecord(report=report, decision=reply, time_seconds=time(), position=served.position)
        transitions.add(served.cell_id, served.description, record)
