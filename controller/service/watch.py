"""WatchService: copies a live cell's reports and answers for a while."""

import asyncio
import time
from contextlib import suppress

from grpc import StatusCode

from slotwise.controller.errors import InputError
from slotwise.controller.service.cells import Cells
from slotwise.controller.service.decisions import Decisions
from slotwise.controller.service.served import caller_faults
from slotwise.controller.transport.access import Caller
from slotwise.controller.transport.channel import RefusedError
from slotwise.proto.v1.controller_pb2 import Decision, Report
from slotwise.proto.v1.watch_pb2 import WatchRequest, WatchResponse

MAX_SECONDS = 3600
MAX_RECORDS = 2000
MAX_BYTES = 3_000_000
MAX_WATCHERS = 4


class Watch:
    def __init__(self, decisions: Decisions, cells: Cells) -> None:
        self._decisions = decisions
        self._cells = cells

    async def Watch(self, request: WatchRequest, caller: Caller) -> WatchResponse:
        served = self._cells.find(request.cell_id, caller)
        if not 0 < request.seconds <= MAX_SECONDS:
            raise InputError(f"seconds: must be above 0 and at most {MAX_SECONDS}")
        if len(served.watchers) >= MAX_WATCHERS:
            raise RefusedError(StatusCode.RESOURCE_EXHAUSTED, f"{MAX_WATCHERS} calls are watching this cell already")
        response, full, size = WatchResponse(cell=served.message), asyncio.Event(), 0
        unknown = self._decisions.answers.unknown_cell_reports

        def copy(report: Report, decision: Decision) -> None:
            nonlocal size
            if not full.is_set():
                size += response.records.add(report=report, decision=decision, time_seconds=time.time()).ByteSize()
                if size > MAX_BYTES or len(response.records) == MAX_RECORDS:
                    full.set()

        served.watchers.append(copy)
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(full.wait(), request.seconds)
        finally:
            served.watchers.remove(copy)
        response.unknown_cell_reports = self._decisions.answers.unknown_cell_reports - unknown
        response.caller_faults.extend(caller_faults(served.cell))
        return response
