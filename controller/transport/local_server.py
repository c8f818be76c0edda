"""The listening side of the local socket. proto/v1/local.proto describes what crosses it."""

import asyncio
import errno
import socket
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from grpc import StatusCode

from slotwise.controller.errors import InputError
from slotwise.controller.logs import log
from slotwise.controller.transport.access import Caller, Gate
from slotwise.controller.transport.channel import RefusedError
from slotwise.controller.transport.local import HEADER
from slotwise.controller.transport.methods import Methods, Steps, Streaming, Unary, parse
from slotwise.proto.v1.local_pb2 import LocalCall


class _Connection(asyncio.Protocol):
    """Answers one request at a time, in order, and reads no more while it is busy or its caller is not reading."""

    _transport: asyncio.Transport
    _caller: Caller

    def __init__(self, server: "LocalServer") -> None:
        self._server = server
        self._loop = asyncio.get_running_loop()
        self._received = bytearray()
        self._unary: Unary | None = None
        self._stream: Steps | None = None
        self._call: asyncio.Task[None] | None = None
        self._held = ExitStack()
        self._busy = self._unread = False

    def connection_made(self, transport: Any) -> None:
        self._transport, server = transport, self._server
        server.connections.add(transport)
        if len(server.connections) > server.max_connections:
            self._refuse(RefusedError(StatusCode.RESOURCE_EXHAUSTED, "the local socket has too many connections"))

    def connection_lost(self, error: Exception | None) -> None:
        self._server.connections.discard(self._transport)
        self._held.close()
        if self._call:
            self._call.cancel()

    def pause_writing(self) -> None:
        self._unread = True

    def resume_writing(self) -> None:
        self._unread = False
        self._loop.call_soon(self._next)

    def data_received(self, data: bytes) -> None:
        self._received += data
        if self._busy or self._unread:
            self._transport.pause_reading()
        else:
            self._take()

    def _next(self) -> None:
        if not (self._busy or self._unread or self._transport.is_closing()):
            self._transport.resume_reading()
            self._take()

    def _take(self) -> None:
        received, limit = self._received, self._server.message_bytes
        if len(received) < HEADER.size:
            return
        size, _ = HEADER.unpack_from(received)
        if size > limit:
            self._refuse(RefusedError(StatusCode.RESOURCE_EXHAUSTED, f"a message may have up to {limit:,} bytes"))
        elif len(received) >= (end := HEADER.size + size):
            request = bytes(received[HEADER.size : end])
            del received[:end]
            self._busy = True
            if self._unary:
                self._call = self._loop.create_task(self._answer(self._unary, request))
            else:
                # Not in a task, which would cost a pass of the event loop before the reply.
                self._step(self._steps(request))

    def _steps(self, request: bytes) -> Iterator[bytes | None]:
        if self._stream:
            yield from self._stream(request)
        else:
            self._admit(request)
            yield b""

    def _admit(self, first: bytes) -> None:
        call = parse(LocalCall, first)
        self._caller = self._server.gate.admit(dict(call.metadata))
        method = self._server.methods.get(call.method)
        if method is None:
            raise RefusedError(StatusCode.UNIMPLEMENTED, f"there is no method {call.method[:100]!r}")
        if isinstance(method, Streaming):
            self._stream = self._held.enter_context(method.open(self._caller))
        else:
            self._unary = method

    def _step(self, steps: Iterator[bytes | None]) -> None:
        if self._transport.is_closing():
            return
        try:
            if (response := next(steps)) is None:
                self._loop.call_soon(self._step, steps)
            else:
                self._reply(response)
        except Exception as error:
            self._refuse(error)

    async def _answer(self, method: Unary, request: bytes) -> None:
        try:
            self._reply(await method.call(request, self._caller))
        except Exception as error:
            self._refuse(error)

    def _reply(self, response: bytes) -> None:
        self._transport.write(HEADER.pack(len(response), 0) + response)
        self._busy = False
        if self._received:
            self._loop.call_soon(self._next)

    def _refuse(self, error: Exception) -> None:
        if not isinstance(error, RefusedError):
            log.error("call_failed", {"reason": error}, exc_info=error)
            error = RefusedError(StatusCode.UNKNOWN, repr(error))
        if not self._transport.is_closing():
            reason = str(error).encode()
            self._transport.write(HEADER.pack(len(reason), error.code.value[0]) + reason)
            self._transport.close()


class LocalServer:
    def __init__(self, gate: Gate, methods: Methods, message_bytes: int, max_connections: int) -> None:
        self.gate, self.methods = gate, methods
        self.message_bytes, self.max_connections = message_bytes, max_connections
        self.connections: set[asyncio.Transport] = set()
        self._started = ExitStack()

    async def start(self, path: Path) -> None:
        loop = asyncio.get_running_loop()
        server = await loop.create_unix_server(lambda: _Connection(self), sock=_bound(path), backlog=1024)
        self._started.callback(server.close)
        self._started.callback(path.unlink, missing_ok=True)

    def stop(self) -> None:
        self._started.close()
        for transport in list(self.connections):
            transport.close()


def _bound(path: Path) -> socket.socket:
    listening = socket.socket(socket.AF_UNIX)
    try:
        if path.is_socket():
            with socket.socket(socket.AF_UNIX) as probe:
                probe.setblocking(False)
                # It is left over from a service that was killed.
                if probe.connect_ex(str(path)) == errno.ECONNREFUSED:
                    path.unlink()
        listening.bind(str(path))
        # Nobody can connect before it listens.
        path.chmod(0o660)
    except (OSError, ValueError) as error:
        listening.close()
        raise InputError(
            f"can't listen on the local socket {path}: {getattr(error, 'strerror', None) or error}"
        ) from None
    return listening
