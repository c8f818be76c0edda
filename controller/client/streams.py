"""The client's DecideStream, over gRPC or the local socket."""

import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from slotwise.controller.client.connection import Connection
from slotwise.controller.transport.channel import RefusedError, refusal
from slotwise.proto.v1.controller_pb2 import DecideRequest, DecideResponse

ADMISSION_SECONDS = 5.0


class GrpcStream:
    """The caller's thread sends and receives. Another makes the stream, and runs it until it raises RefusedError."""

    def __init__(self, service: Connection) -> None:
        self.unanswered = 0
        self._settings = service.settings
        self._requests: SimpleQueue[DecideRequest | None] = SimpleQueue()
        self._replies: SimpleQueue[DecideResponse | None] = SimpleQueue()
        self._call = service.controller.DecideStream(iter(self._requests.get, None), metadata=service.metadata)
        # The service sends these as soon as it has admitted the stream.
        self._call.initial_metadata()
        if not self._call.is_active():
            self.run()

    def send(self, request: DecideRequest) -> None:
        self._requests.put(request)

    def receive(self, due: float) -> DecideResponse | None:
        """None if nothing has come by then, or if the stream has ended."""
        with suppress(Empty):
            return self._replies.get(timeout=max(due - time.monotonic(), 0))
        return None

    def run(self) -> None:
        try:
            for response in self._call:
                self._replies.put(response)
            raise RefusedError(grpc.StatusCode.UNAVAILABLE, "the service ended the stream")
        except grpc.RpcError as error:
            raise refusal(error, self._settings) from None
        finally:
            self._requests.put(None)
            self._replies.put(None)

    def end(self) -> None:
        self._call.cancel()


class LocalStream:
    """As GrpcStream, but the caller's own thread writes and reads the socket."""

    def __init__(self, service: Connection) -> None:
        self.unanswered = 0
        connect: Any = service.controller.DecideStream
        self._socket = connect(service.metadata, time.monotonic() + ADMISSION_SECONDS)
        # Held while the socket is in use, so that it is not closed meanwhile.
        self._using = threading.Lock()
        self._refusal: RefusedError | None = None

    def send(self, request: DecideRequest) -> None:
        with self._using:
            if not self._refusal:
                self._socket.send(request.SerializeToString())

    def receive(self, due: float) -> DecideResponse | None:
        with self._using:
            try:
                response = None if self._refusal else self._socket.receive(due)
            except RefusedError as error:
                response, self._refusal = None, error
        return None if response is None else DecideResponse.FromString(response)

    def run(self) -> None:
        self._socket.wait_for_end()
        # Up to the service's reason, or to the end.
        while not self._refusal:
            self.receive(0)
        with self._using:
            self._socket.close()
        raise self._refusal

    def end(self) -> None:
        with suppress(OSError):
            self._socket.end()
