"""Who is calling, and what they may do."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from grpc import StatusCode

from slotwise.controller.core.spec import Name, Strict
from slotwise.controller.errors import InputError, validated
from slotwise.controller.settings.network import ListenerSettings, Token
from slotwise.controller.settings.toml import read_toml
from slotwise.controller.transport.channel import INSTANCE_KEY, RefusedError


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

    def admit(self, metadata: Mapping[str, str], common_name: str = "") -> Caller:
        """Raises RefusedError unless the caller is known. A token comes before a certificate's name."""
        instance = metadata.get(INSTANCE_KEY, "")[:64]
        if self._open:
            return Caller("", True, instance)
        if "authorization" in metadata:
            scheme, _, token = metadata["authorization"].partition(" ")
            if scheme.lower() == "bearer" and (known := self._callers.get(_digest(token.strip()))):
                return Caller(*known, instance)
            raise RefusedError(StatusCode.UNAUTHENTICATED, "the token is not known here")
        if not common_name:
            reason = "send a token (SLOTWISE_TOKEN), or a client certificate with a common name"
            raise RefusedError(StatusCode.UNAUTHENTICATED, reason)
        return Caller(common_name, common_name in self._admins, instance)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
