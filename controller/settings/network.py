"""Addresses, and the credentials of those who listen and those who call."""

import os
import re
from ipaddress import ip_address
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, SecretStr, model_validator

from slotwise.controller.core.spec import Strict
from slotwise.controller.settings.state import UserPath

SERVICE_ADDRESS = "127.0.0.1:50051"
LOCAL = "local:"
SHORTEST_TOKEN = 16


def split_address(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port is not None and parts.netloc == address and "@" not in address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise ValueError(f"must be HOST:PORT, such as {SERVICE_ADDRESS} or [::1]:50051; got {address!r}")


def with_port(address: str, port: int) -> str:
    return f"{address.rpartition(':')[0]}:{port}"


def is_loopback(address: str) -> bool:
    host = split_address(address)[0]
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _address(address: str) -> str:
    split_address(address)
    return address


def _target(address: str) -> str:
    return address if re.fullmatch(r"local:[^\0]+", address) else _address(address)


def _token(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()
    if len(text) < SHORTEST_TOKEN or not (text.isascii() and text.isprintable()):
        raise ValueError(f"a token needs at least {SHORTEST_TOKEN} ASCII characters; try `openssl rand -hex 16`")
    return SecretStr(text)


Address = Annotated[str, AfterValidator(_address)]
Token = Annotated[SecretStr, AfterValidator(_token)]


class ClientSettings(Strict):
    """How to reach a service or a learner."""

    connect: Annotated[str, AfterValidator(_target)] = SERVICE_ADDRESS
    token: Token | None = None
    # The authority that signed the server's certificate. Without it, TLS trusts the public authorities.
    tls_ca: UserPath | None = None
    client_cert: UserPath | None = None
    client_key: UserPath | None = None
    # Allows plain text off loopback.
    insecure: bool = False

    @property
    def local_path(self) -> str:
        """The local socket; empty for gRPC. `local:50051` is a port of a host that has that name."""
        path = self.connect.removeprefix(LOCAL) if self.connect.startswith(LOCAL) else ""
        return "" if path.isdecimal() else os.path.expanduser(path)  # noqa: PTH111

    @property
    def uses_tls(self) -> bool:
        return bool(self.tls_ca or self.client_cert) or not (self.insecure or is_loopback(self.connect))

    @model_validator(mode="after")
    def _certificate_has_its_key(self) -> Self:
        if bool(self.client_cert) != bool(self.client_key):
            raise ValueError("a client certificate and its key go together")
        return self


class ListenerSettings(Strict):
    """Where a service or a learner listens, and whom it lets in."""

    listen: Address = SERVICE_ADDRESS
    http: Address = "127.0.0.1:9464"
    tls_cert: UserPath | None = None
    tls_key: UserPath | None = None
    # With it, every caller needs a certificate that this authority signed, and is known by its common name.
    tls_client_ca: UserPath | None = None
    # The tokens of the callers `default` and `admin`. A file can name any number of others.
    token: Token | None = None
    admin_token: Token | None = None
    tokens_file: UserPath | None = None
    # The names of tokens or certificates that have the admin right, with commas between.
    admins: str = ""
    # Allows listening off loopback without TLS or without credentials.
    insecure: bool = False

    @property
    def asks_credentials(self) -> bool:
        return bool(self.token or self.admin_token or self.tokens_file or self.tls_client_ca)

    @model_validator(mode="after")
    def _strangers_stay_out(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key) or (self.tls_client_ca and not self.tls_cert):
            raise ValueError("tls_cert and tls_key go together, and tls_client_ca needs both")
        if not (is_loopback(self.listen) or self.insecure or (self.tls_cert and self.asks_credentials)):
            raise ValueError(
                f"listening on {self.listen} needs TLS (tls_cert, tls_key) and a token or client certificates "
                "(token, tokens_file or tls_client_ca); on a network that you trust, pass --insecure"
            )
        return self
