"""The calling side of WatchService."""

from slotwise.controller.client.connection import CALL_SECONDS, Connection
from slotwise.controller.errors import InputError
from slotwise.proto.v1.watch_pb2 import WatchRequest, WatchResponse
from slotwise.proto.v1.watch_pb2_grpc import WatchServiceStub

MAX_SECONDS = 3600


class Watcher(Connection):
    def watch(self, cell_id: str, seconds: float) -> WatchResponse:
        if not 0 < seconds <= MAX_SECONDS:
            raise InputError(f"a cell can be watched for more than 0 and up to {MAX_SECONDS} s; got {seconds:g}")
        request = WatchRequest(cell_id=cell_id, seconds=seconds)
        watched: WatchResponse = self.call(WatchServiceStub(self._channel).Watch, request, seconds + CALL_SECONDS)
        return watched
