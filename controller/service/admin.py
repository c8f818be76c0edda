"""AdminService: control without a restart."""

import asyncio
import json

from grpc import StatusCode

from slotwise.controller.errors import InputError
from slotwise.controller.explain import explain
from slotwise.controller.logs import log
from slotwise.controller.service.cells import Cells
from slotwise.controller.service.decisions import Decisions
from slotwise.controller.service.link import LearnerLink, read_weights
from slotwise.controller.service.served import SharedPolicy
from slotwise.controller.storage.policy_file import PolicyFile
from slotwise.controller.transport.access import Caller
from slotwise.controller.transport.channel import RefusedError
from slotwise.controller.transport.wire import MODE_NAMES, read_spec
from slotwise.proto.v1 import admin_pb2 as pb
from slotwise.proto.v1.learner_pb2 import ListKeptRequest, RevertRequest


class Admin:
    """The changes are shielded, so that a caller that gives up leaves none half made."""

    def __init__(self, decisions: Decisions, cells: Cells, link: LearnerLink) -> None:
        self._status = decisions.status
        self._cells = cells
        self._link = link

    async def SetMode(self, request: pb.SetModeRequest, caller: Caller) -> pb.SetModeResponse:
        if request.mode not in MODE_NAMES:
            raise InputError("mode: give MODE_ONLINE, MODE_SHADOW or MODE_FROZEN")
        changed = await asyncio.shield(self._cells.set_mode(request.cell_id, MODE_NAMES[request.mode], caller))
        return pb.SetModeResponse(cell_ids=changed)

    async def UpdateCell(self, request: pb.UpdateCellRequest, caller: Caller) -> pb.UpdateCellResponse:
        spec = await asyncio.to_thread(read_spec, request.cell)
        served = await asyncio.shield(self._cells.update(spec, caller))
        return pb.UpdateCellResponse(status=self._status(served))

    async def ListVersions(self, request: pb.ListVersionsRequest, caller: Caller) -> pb.ListVersionsResponse:
        policy = self._policy(request.cell_id, caller)
        kept = await self._link.ask("ListKept", ListKeptRequest(policy_id=policy.policy_id))
        return pb.ListVersionsResponse(versions=kept.versions)

    async def Rollback(self, request: pb.RollbackRequest, caller: Caller) -> pb.RollbackResponse:
        return await asyncio.shield(self._roll_back(self._policy(request.cell_id, caller), request.version, caller))

    async def ExportPolicy(self, request: pb.ExportPolicyRequest, caller: Caller) -> pb.ExportPolicyResponse:
        served = self._cells.find(request.cell_id, caller)
        if served.weights is None:
            raise RefusedError(StatusCode.FAILED_PRECONDITION, f"the cell {served.cell_id!r} has no weights yet")
        file = PolicyFile(served.cell.spec.problem, served.cell.policy_name, served.weights)
        return pb.ExportPolicyResponse(file=file.archive().encode())

    async def Explain(self, request: pb.ExplainRequest, caller: Caller) -> pb.ExplainResponse:
        served = self._cells.find(request.cell_id, caller)
        if (explanation := explain(served.cell)) is None:
            raise RefusedError(StatusCode.FAILED_PRECONDITION, f"the cell {served.cell_id!r} has had no decision yet")
        return pb.ExplainResponse(json=json.dumps(explanation))

    async def _roll_back(self, policy: SharedPolicy, version: int, caller: Caller) -> pb.RollbackResponse:
        reverted = await self._link.ask("Revert", RevertRequest(policy_id=policy.policy_id, version=version))
        await self._cells.roll_back(policy.policy_id, read_weights(reverted.version, reverted.weights))
        log.info("rolled_back", {"group": policy.group, "to": version, "as": reverted.version, "by": caller.name})
        return pb.RollbackResponse(policy_version=reverted.version)

    def _policy(self, cell_id: str, caller: Caller) -> SharedPolicy:
        served = self._cells.find(cell_id, caller)
        if served.policy is None:
            raise RefusedError(StatusCode.FAILED_PRECONDITION, f"the policy {served.cell.policy_name} does not learn")
        return served.policy
