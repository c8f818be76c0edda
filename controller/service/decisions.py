"""ControllerService: the calls that a cell makes."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version

from grpc import StatusCode

from slotwise.controller.assembly import plane_for
from slotwise.controller.service.answers import Answers
from slotwise.controller.service.cells import Cells
from slotwise.controller.service.served import ServedCell
from slotwise.controller.settings.service import ServiceSettings
from slotwise.controller.transport.access import Caller
from slotwise.controller.transport.channel import RefusedError
from slotwise.controller.transport.methods import Steps, complete, parse
from slotwise.controller.transport.wire import read_spec
from slotwise.proto.v1 import controller_pb2 as pb

MAX_REPORTS = 10_000
# The parts that can be at fault while decisions go on. Each is a name that gRPC health knows, after `slotwise.`.
PARTS = ("learner", "reward", "storage")


class Decisions:
    def __init__(
        self,
        settings: ServiceSettings,
        cells: Cells,
        answers: Answers,
        faults: Callable[[], dict[str, str]],
    ) -> None:
        self.answers = answers
        self.release = version("slotwise")
        self._settings = settings
        self._cells = cells
        self._finishing = False
        self.faults = faults

    def status(self, served: ServedCell) -> pb.CellStatus:
        return served.status(plane_for(served.cell.spec, self._settings), self._settings.reward)

    async def OpenCell(self, request: pb.OpenCellRequest, caller: Caller) -> pb.OpenCellResponse:
        spec = await asyncio.to_thread(read_spec, request.cell)
        # A caller that gives up must not leave the change half made.
        served = await asyncio.shield(self._cells.open_cell(spec, caller))
        return pb.OpenCellResponse(status=self.status(served))

    async def CloseCell(self, request: pb.CloseCellRequest, caller: Caller) -> pb.CloseCellResponse:
        await asyncio.shield(self._cells.close(request.cell_id, caller, request.release))
        return pb.CloseCellResponse()

    async def GetStatus(self, request: pb.GetStatusRequest, caller: Caller) -> bytes:
        cells = self._cells
        # Encoded messages merge when they are joined, so no step encodes more than one cell.
        parts = [pb.GetStatusResponse(faults=self.faults(), release=self.release).SerializeToString()]
        for served in [cells.find(request.cell_id, caller)] if request.cell_id else list(cells.open.values()):
            if caller.admin or served.record.owner == caller.name:
                parts.append(pb.GetStatusResponse(cells=[self.status(served)]).SerializeToString())
                await asyncio.sleep(0)
        return b"".join(parts)

    async def Decide(self, request: pb.DecideRequest, caller: Caller) -> bytes:
        return await complete(self._steps(request, (caller.name, caller.instance)))

    @contextmanager
    def DecideStream(self, caller: Caller) -> Iterator[Steps]:
        holder = caller.name, caller.instance
        with self._cells.stream_of(holder):
            yield lambda request: self._steps(parse(pb.DecideRequest, request), holder)

    def _steps(self, request: pb.DecideRequest, holder: tuple[str, str]) -> Iterator[bytes | None]:
        if len(request.reports) > MAX_REPORTS:
            raise RefusedError(StatusCode.RESOURCE_EXHAUSTED, f"a message may have up to {MAX_REPORTS:,} reports")
        response = pb.DecideResponse()
        response.sequence = request.sequence
        reports, answered = request.reports[:], 0
        while (answered := self.answers.answer_batch(reports, answered, response, holder)) < len(reports):
            yield None
        if not self._finishing:
            self._finishing = True
            # The transport sends the reply before the event loop gets to this.
            asyncio.get_running_loop().call_soon(self._finish)
        yield response.SerializeToString()

    def _finish(self) -> None:
        self._finishing = self.answers.finish()
        if self._finishing:
            asyncio.get_running_loop().call_soon(self._finish)
