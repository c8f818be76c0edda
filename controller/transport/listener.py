"""The listening side of gRPC, with standard health and reflection, and the signals that end it."""

import asyncio
import signal
import socket
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from slotwise.controller.errors import InputError
from slotwise.controller.settings.network import ListenerSettings, split_address, with_port
from slotwise.controller.transport.access import Gate
from slotwise.controller.transport.channel import ANSWERED, KEEPALIVE, RefusedError, read_tls
from slotwise.controller.transport.methods import Methods, Streaming, Unary, complete

CallContext = grpc.aio.ServicerContext[Any, Any]

# How long calls under way get to finish, after a signal.
DRAIN_SECONDS = 1.0


class Listener:
    def __init__(self, settings: ListenerSettings, gate: Gate, methods: Methods, message_bytes: int) -> None:
        """Binds the port."""
        self._server = grpc.aio.server(
            options=[
                *KEEPALIVE,
                ("grpc.http2.min_ping_interval_without_data_ms", 1000),
                # Otherwise two services share a port, and each gets some of the connections.
                ("grpc.so_reuseport", 0),
                ("grpc.max_receive_message_length", message_bytes),
            ]
        )
        self.stopping = asyncio.Event()
        self._gate = gate
        self._services = services = sorted({path.split("/")[1] for path in methods})
        for service in services:
            handlers = {
                path.split("/")[2]: self._handler(method) for path, method in methods.items() if service in path
            }
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection([*services, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server)
        self.address = with_port(settings.listen, self._bind(settings))

    def _handler(self, method: Unary | Streaming) -> Any:
        async def handle(request: Any, context: CallContext) -> bytes | None:
            metadata = {key: str(value) for key, value in context.invocation_metadata() or ()}
            name = next(iter(context.auth_context().get("x509_common_name", ())), b"").decode(errors="replace")
            try:
                caller = self._gate.admit(metadata, name)
                if isinstance(method, Unary):
                    return await method.call(request, caller)
                with method.open(caller) as steps:
                    await context.send_initial_metadata(())
                    while (request := await context.read()) is not grpc.aio.EOF:
                        await context.write(await complete(steps(request)))
                return None
            except RefusedError as error:
                # Clients drop a status whose text is over 8 KiB.
                await context.abort(error.code, str(error)[:600], (ANSWERED,))

        if isinstance(method, Unary):
            return grpc.unary_unary_rpc_method_handler(handle)
        return grpc.stream_stream_rpc_method_handler(handle)

    def _bind(self, settings: ListenerSettings) -> int:
        try:
            # gRPC gives no reason when it can't bind, and is content with one of a name's several addresses.
            family, _, _, _, address = socket.getaddrinfo(*split_address(settings.listen), type=socket.SOCK_STREAM)[0]
            socket.create_server(address, family=family).close()
            if not settings.tls_cert:
                return self._server.add_insecure_port(settings.listen)
            authority, key, certificate = read_tls(settings.tls_client_ca, settings.tls_key, settings.tls_cert)
            tls = grpc.ssl_server_credentials([(key or b"", certificate or b"")], authority, bool(authority))
            return self._server.add_secure_port(settings.listen, tls)
        except (OSError, RuntimeError) as error:
            raise InputError(f"can't listen on {settings.listen}: {error}") from None

    def stop_on_signals(self) -> None:
        # Under nohup, the end of the terminal is not meant to stop it.
        hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
        for number in (signal.SIGTERM, signal.SIGINT, *hangup):
            asyncio.get_running_loop().add_signal_handler(number, self.stopping.set)

    async def start(self) -> None:
        for service in self._services:
            await self.set_health(service, True)
        await self._server.start()

    async def set_health(self, name: str, well: bool) -> None:
        status = health_pb2.HealthCheckResponse
        await self._health.set(name, status.SERVING if well else status.NOT_SERVING)

    async def drain(self) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(DRAIN_SECONDS)
