"""The remote-control WebSocket of srsRAN and OCUDU. Replies and metrics share it, each a JSON object."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from slotwise.controller.bridge.testbed import WAIT_SECONDS, TestbedError
from slotwise.controller.errors import needs_extra

with needs_extra("bridges", "the srsran bridge"):
    from websockets import WebSocketException
    from websockets.sync.client import ClientConnection, connect

REPLY_SECONDS = 3.0
RECONNECT_SECONDS = 1.0
# A UE takes about a kilobyte of a report.
MESSAGE_BYTES = 16_000_000


class RemoteControl:
    def __init__(self, url: str) -> None:
        # A new connection may be to a gNB that has restarted, and has forgotten what it was told.
        self.connections = 0
        # The gNB's periods so far, by its metrics. A new connection skips one, since some may have been missed.
        self.periods = 0
        self._timestamp: Any = None
        self._url = url
        self._stack = ExitStack()
        self._socket: ClientConnection | None = None
        self._metrics: dict[str, Any] | None = None
        self._connect_at = 0.0

    def metrics(self) -> dict[str, Any] | None:
        """The newest scheduler metrics that have not been returned yet. Waits up to WAIT_SECONDS."""
        if self._socket is None and time.monotonic() < self._connect_at:
            time.sleep(WAIT_SECONDS)
            return None
        with self._connected() as socket:
            due = time.monotonic() + WAIT_SECONDS
            try:
                while (left := due - time.monotonic()) > 0:
                    self._receive(socket, 0 if self._metrics else left)
            except TimeoutError:
                pass
        metrics, self._metrics = self._metrics, None
        return metrics

    def command(self, name: str, **body: Any) -> None:
        """Returns once the gNB has acknowledged it."""
        with self._connected() as socket:
            error = self._ask(socket, name, body)
        if error:
            raise TestbedError(f"the gNB refused {name}: {error}")

    def close(self) -> None:
        self._socket = self._metrics = None
        self._stack.close()

    @contextmanager
    def _connected(self) -> Iterator[ClientConnection]:
        """Any failure ends the connection, so that a late reply is never taken for that of a later command."""
        try:
            if self._socket is None:
                self._connect_at = time.monotonic() + RECONNECT_SECONDS
                limits: dict[str, Any] = {"open_timeout": REPLY_SECONDS, "close_timeout": 1, "max_size": MESSAGE_BYTES}
                self._socket = self._stack.enter_context(connect(self._url, proxy=None, compression=None, **limits))
                self.connections += 1
                self.periods += 1
                if error := self._ask(self._socket, "metrics_subscribe", {}):
                    raise ValueError(f"no metrics ({error}); set metrics.enable_json in the gNB's configuration")
            yield self._socket
        except (OSError, WebSocketException, ValueError, RecursionError) as error:
            self.close()
            raise TestbedError(f"{self._url}: {error}") from None

    def _ask(self, socket: ClientConnection, name: str, body: dict[str, Any]) -> Any:
        socket.send(json.dumps({"cmd": name, **body}, separators=(",", ":")))
        due = time.monotonic() + REPLY_SECONDS
        while (left := due - time.monotonic()) > 0:
            message = self._receive(socket, left)
            if "error" in message or message.get("cmd") == name:
                return message.get("error")
        raise TimeoutError(f"no reply to {name}")

    def _receive(self, socket: ClientConnection, seconds: float) -> dict[str, Any]:
        message = json.loads(socket.recv(seconds))
        if not isinstance(message, dict):
            raise ValueError("a message is no JSON object")
        # The other layers send metrics too, under other keys.
        if "cells" in message:
            self.periods += message.get("timestamp") != self._timestamp
            self._metrics, self._timestamp = message, message.get("timestamp")
        return message
