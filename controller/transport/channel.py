"""The calling side of a gRPC connection: TLS, the token and keepalive."""

import ssl
from pathlib import Path
from typing import Any

import grpc

from slotwise.controller.errors import InputError, SlotwiseError
from slotwise.controller.settings.network import ClientSettings

INSTANCE_KEY = "slotwise-instance"
Metadata = tuple[tuple[str, str], ...]
# Marks a refusal as the server's own, since gRPC uses UNAVAILABLE for a server that it can't reach too.
ANSWERED = ("slotwise-answered", "1")

# A peer that vanished without a word is noticed after about 10 seconds.
KEEPALIVE = [
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
_OPTIONS = [
    *KEEPALIVE,
    # By default gRPC waits up to two minutes between attempts.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # And 30 s before it looks a name up again, as it must when a pod has moved.
    ("grpc.dns_min_time_between_resolutions_ms", 500),
    ("grpc.max_receive_message_length", 256 * 2**20),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
]


class RefusedError(SlotwiseError):
    """A call that did not succeed, with the gRPC status that the .proto files document."""

    def __init__(self, code: grpc.StatusCode, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def open_channel(settings: ClientSettings, api: Any = grpc) -> Any:
    """`api` is `grpc` or `grpc.aio`."""
    target = f"dns:///{settings.connect}"
    if not settings.uses_tls:
        return api.insecure_channel(target, _OPTIONS)
    authority, key, certificate = read_tls(settings.tls_ca, settings.client_key, settings.client_cert)
    return api.secure_channel(target, grpc.ssl_channel_credentials(authority, key, certificate), _OPTIONS)


def credentials(settings: ClientSettings) -> Metadata:
    return (("authorization", f"Bearer {settings.token.get_secret_value()}"),) if settings.token else ()


def read_tls(authority: Path | None, key: Path | None, certificate: Path | None) -> list[bytes | None]:
    """The contents of the PEM files, checked first, since gRPC says only that it failed."""
    context, what = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), f"the authority's certificate {authority}"
    try:
        if authority:
            context.load_verify_locations(authority)
        what = f"the certificate {certificate} with the key {key}"
        if certificate:
            context.load_cert_chain(certificate, key, password="")
        return [path.read_bytes() if path else None for path in (authority, key, certificate)]
    except OSError as error:
        raise InputError(f"can't use {what} (PEM, with no passphrase): {error.strerror}") from None


def refusal(error: Any, settings: ClientSettings) -> RefusedError:
    """A failed call's `grpc.RpcError`, in words for the user."""
    code, reason = error.code(), error.details()
    answered = ANSWERED in tuple(error.trailing_metadata() or ())
    if not answered and code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
        reason = f"no answer from {settings.connect} ({'TLS' if settings.uses_tls else 'plain text'}): {reason}"
    return RefusedError(code, reason)
