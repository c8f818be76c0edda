"""The calling side of the local socket. proto/v1/local.proto describes what crosses it."""

import select
import socket
import struct
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from grpc import StatusCode

from slotwise.controller.transport.channel import Metadata, RefusedError
from slotwise.proto.v1.local_pb2 import LocalCall

# A frame's size, and its status.
HEADER = struct.Struct("<II")
CODES = {code.value[0]: code for code in StatusCode}
READ_BYTES = 2**16
# select() takes no descriptor from here on.
FD_SETSIZE = 1024
# After sending, the caller polls this long before it sleeps. Waking a core takes about as long as a decision.
POLL_SECONDS = 100e-6
# Polling only delays a service that shares the caller's core. Once it has failed twice, it is tried this seldom.
POLL_AGAIN_SENDS = 32


class LocalCallSocket:
    """One connection, for one method. Making it and receiving raise RefusedError when that has ended."""

    def __init__(self, path: str, method: str, metadata: Metadata, due: float) -> None:
        """`due` is by `time.monotonic`."""
        self._path = path
        self._socket = socket.socket(socket.AF_UNIX)
        self._unsent = memoryview(b"")
        self._received = bytearray()
        self._polls_until = 0.0
        self._sends_since_polled = 0
        try:
            self._socket.setblocking(False)
            self._socket.connect(path)
            self.exchange(LocalCall(method=method, metadata=dict(metadata)).SerializeToString(), due)
        except BaseException as error:
            self.close()
            raise self._away(error) if isinstance(error, OSError) else error from None

    def send(self, message: bytes) -> None:
        """Never waits. What the socket can't take now is sent while `receive` waits."""
        frame = HEADER.pack(len(message), 0) + message
        self._unsent = memoryview(b"".join((self._unsent, frame)) if self._unsent else frame)
        self._flush()
        if self._sends_since_polled % POLL_AGAIN_SENDS < 2:
            self._polls_until = time.monotonic() + POLL_SECONDS
        self._sends_since_polled += 1

    def receive(self, due: float) -> bytes | None:
        """The next response; None if it has not come by then."""
        received = self._received
        while True:
            if len(received) >= HEADER.size:
                size, status = HEADER.unpack_from(received)
                if len(received) >= (end := HEADER.size + size):
                    message = bytes(received[HEADER.size : end])
                    del received[:end]
                    if status:
                        raise RefusedError(CODES.get(status, StatusCode.UNKNOWN), message.decode(errors="replace"))
                    return message
            now = time.monotonic()
            if now < min(self._polls_until, due):
                if not self._ready(0):
                    continue
                self._sends_since_polled = 0
            elif not self._ready(max(due - now, 0)):
                return None
            if self._unsent:
                self._flush()
            try:
                part = self._socket.recv(READ_BYTES)
            except BlockingIOError:
                continue
            except OSError as error:
                raise self._away(error) from None
            if not part:
                raise self._away("the connection was closed")
            received += part

    def exchange(self, message: bytes, due: float) -> bytes:
        self.send(message)
        if (response := self.receive(due)) is None:
            raise RefusedError(StatusCode.DEADLINE_EXCEEDED, f"no answer from local:{self._path} in time")
        return response

    def wait_for_end(self) -> None:
        """For another thread than the one that sends and receives."""
        ended = select.poll()
        ended.register(self._socket, select.POLLHUP)
        ended.poll()

    def end(self) -> None:
        self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def _flush(self) -> None:
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent, socket.MSG_NOSIGNAL) :]
        except BlockingIOError:
            pass
        except OSError:
            # The service's reason may still be there to read.
            self._unsent = memoryview(b"")

    def _ready(self, seconds: float) -> bool:
        own = self._socket.fileno()
        # poll() rounds up to a millisecond, which is two slots of a 30 kHz cell.
        if own < FD_SETSIZE:
            return any(select.select([own], [own] if self._unsent else [], [], seconds))
        events = select.poll()
        events.register(own, select.POLLIN | (select.POLLOUT if self._unsent else 0))
        return bool(events.poll(seconds * 1000))

    def _away(self, cause: object) -> RefusedError:
        reason = getattr(cause, "strerror", None) or cause
        return RefusedError(StatusCode.UNAVAILABLE, f"no answer from local:{self._path}: {reason}")


class LocalChannel:
    """What the generated stubs need of a `grpc.Channel`."""

    def __init__(self, path: str) -> None:
        self._path = path

    def unary_unary(self, method: str, request_serializer: Any, response_deserializer: Any, **_: object) -> Any:
        def call(request: Any, timeout: float, metadata: Metadata) -> Any:
            due = time.monotonic() + timeout
            with closing(LocalCallSocket(self._path, method, metadata, due)) as connection:
                return response_deserializer(connection.exchange(request_serializer(request), due))

        return call

    def stream_stream(self, method: str, **_: object) -> Callable[[Metadata, float], LocalCallSocket]:
        return partial(LocalCallSocket, self._path, method)

    def close(self) -> None:
        """Each call has a connection of its own."""
