"""The unary calls to a service, with errors that a user can read."""

import secrets
from typing import Any, Self, cast

import grpc

from slotwise.controller.errors import validated
from slotwise.controller.settings.network import SERVICE_ADDRESS, ClientSettings
from slotwise.controller.transport.channel import INSTANCE_KEY, credentials, open_channel, refusal
from slotwise.controller.transport.local import LocalChannel
from slotwise.proto.v1.admin_pb2_grpc import AdminServiceStub
from slotwise.proto.v1.controller_pb2 import GetStatusRequest, GetStatusResponse
from slotwise.proto.v1.controller_pb2_grpc import ControllerServiceStub

CALL_SECONDS = 60.0


class Connection:
    def __init__(self, service: str | ClientSettings = SERVICE_ADDRESS) -> None:
        """`service` is HOST:PORT, local:PATH, or settings with a token and TLS."""
        self.settings = (
            validated(ClientSettings, {"connect": service}, "client") if isinstance(service, str) else service
        )
        self.metadata = (*credentials(self.settings), (INSTANCE_KEY, secrets.token_hex(8)))
        path = self.settings.local_path
        self._channel = cast(grpc.Channel, LocalChannel(path) if path else open_channel(self.settings))
        self.controller = ControllerServiceStub(self._channel)
        self.admin = AdminServiceStub(self._channel)

    def call(self, method: Any, request: Any, timeout_seconds: float = CALL_SECONDS) -> Any:
        """Call a method of `controller` or `admin`. Raises RefusedError, at once if the service is away."""
        try:
            return method(request, timeout=timeout_seconds, metadata=self.metadata)
        except grpc.RpcError as error:
            raise refusal(error, self.settings) from None

    def status(self, cell_id: str = "", timeout_seconds: float = CALL_SECONDS) -> GetStatusResponse:
        request = GetStatusRequest(cell_id=cell_id)
        response: GetStatusResponse = self.call(self.controller.GetStatus, request, timeout_seconds)
        return response

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
