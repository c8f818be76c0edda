"""Who is calling, and what they may do."""

import hashlib
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, NamedTuple, Protocol, TypeVar

import grpc

from slotwise.controller.core.spec import Name, Strict
from slotwise.controller.errors import InputError, validated
from slotwise.controller.settings.network import ListenerSettings, Token
from slotwise.controller.settings.toml import read_toml
from slotwise.controller.transport.channel import ANSWERED, INSTANCE_KEY, RefusedError

CallContext = grpc.aio.ServicerContext[Any, Any]


class Caller(NamedTuple):
    # Empty where the listener asks for no credentials.
    name: str
    admin: bool
    instance: str


class TokensFile(Strict):
    tokens: dict[Name, Token]


class Gate:
    def __init__(self, settings: ListenerSettings) -> None:
        self._open = not settings.asks_credentials
        self._admins = {name.strip() for name in settings.admins.split(",")}
        named = [("default", settings.token), ("admin", settings.admin_token)]
        if path := settings.tokens_file:
            named += validated(TokensFile, read_toml(path), str(path)).tokens.items()
        # Looked up by digest, so that the time that a look-up takes says nothing of a token.
        self._callers: dict[bytes, tuple[str, bool]] = {}
        for name, token in named:
            if token:
                digest = _digest(token.get_secret_value())
                if digest in self._callers:
                    raise InputError(f"the callers {self._callers[digest][0]!r} and {name!r} have the same token")
                self._callers[digest] = name, token is settings.admin_token or name in self._admins

    async def admit(self, context: CallContext) -> Caller:
        """Ends the call unless the caller is known. A token speaks before a certificate."""
        metadata = {key: str(value) for key, value in context.invocation_metadata() or ()}
        instance = metadata.get(INSTANCE_KEY, "")[:64]
        if self._open:
            return Caller("", True, instance)
        if "authorization" in metadata:
            scheme, _, token = metadata["authorization"].partition(" ")
            if scheme.lower() == "bearer" and (known := self._callers.get(_digest(token.strip()))):
                return Caller(*known, instance)
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is not known here")
        name = next(iter(context.auth_context().get("x509_common_name", ())), b"").decode(errors="replace")
        if not name:
            reason = "send a token (SLOTWISE_TOKEN), or a client certificate with a common name"
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, reason)
        return Caller(name, name in self._admins, instance)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


class Gated(Protocol):
    gate: Gate


S = TypeVar("S", bound=Gated)
Q = TypeVar("Q")
R = TypeVar("R")


def call(method: Callable[[S, Q, Caller], Awaitable[R]], *, admin: bool = False) -> Any:
    """Makes a unary handler of a method that takes the admitted caller, and that refuses by raising."""

    @wraps(method)
    async def handler(servicer: S, request: Q, context: CallContext) -> R:
        caller = await servicer.gate.admit(context)
        if admin and not caller.admin:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "this needs an admin's token or certificate")
        try:
            return await method(servicer, request, caller)
        except (RefusedError, InputError) as error:
            code = error.code if isinstance(error, RefusedError) else grpc.StatusCode.INVALID_ARGUMENT
            # Clients drop a status whose text is over 8 KiB.
            await context.abort(code, str(error)[:600], (ANSWERED,))

    return handler


def admin_call(method: Callable[[S, Q, Caller], Awaitable[R]]) -> Any:
    return call(method, admin=True)
