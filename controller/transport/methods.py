"""A server's methods as bytes in and bytes out, which gRPC and the local socket both carry."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

from slotwise.controller.errors import InputError
from slotwise.controller.transport.access import Caller
from slotwise.controller.transport.channel import RefusedError

M = TypeVar("M", bound=Message)
# Works on a request. It yields None whenever the event loop should have a pass, and the response last.
Steps = Callable[[bytes], Iterator[bytes | None]]


class Unary(NamedTuple):
    request: type[Message]
    # Takes the request and the caller, and returns a message or its bytes. It refuses by raising.
    handle: Callable[[Any, Caller], Awaitable[Any]]
    admin: bool

    async def call(self, request: bytes, caller: Caller) -> bytes:
        """Raises RefusedError."""
        if self.admin and not caller.admin:
            raise RefusedError(StatusCode.PERMISSION_DENIED, "this needs an admin's token or certificate")
        try:
            response = await self.handle(parse(self.request, request), caller)
        except InputError as error:
            raise RefusedError(StatusCode.INVALID_ARGUMENT, str(error)) from None
        return response if isinstance(response, bytes) else bytes(response.SerializeToString())


class Streaming(NamedTuple):
    # Lasts as long as the stream. It and the steps raise RefusedError.
    open: Callable[[Caller], AbstractContextManager[Steps]]


Methods = dict[str, Unary | Streaming]


def methods_of(proto: ModuleType, servicer: object, *, admin: bool = False) -> Methods:
    """Those of the proto's one service, by their gRPC paths. The servicer has a member named after each."""
    (service,) = proto.DESCRIPTOR.services_by_name.values()
    return {
        f"/{service.full_name}/{method.name}": (
            Streaming(getattr(servicer, method.name))
            if method.client_streaming
            else Unary(GetMessageClass(method.input_type), getattr(servicer, method.name), admin)
        )
        for method in service.methods
    }


async def complete(steps: Iterator[bytes | None]) -> bytes:
    while (response := next(steps)) is None:
        await asyncio.sleep(0)
    return response


def parse(kind: type[M], encoded: bytes) -> M:
    try:
        return kind.FromString(encoded)
    except DecodeError:
        raise RefusedError(StatusCode.INVALID_ARGUMENT, f"the message is not a {kind.__name__}") from None
