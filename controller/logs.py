"""Logs: one JSON object a line on stderr, limited in rate, written by a thread so that no slot waits for them.

Log a fixed event name, with the particulars as fields: `log.info("cell_opened", {"cell": cell_id})`.
"""

import json
import logging
import os
import queue
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

log = logging.getLogger("slotwise")

# Each event may be logged this often in a window. The next line after that says how many were left out.
BURST = 20
WINDOW_SECONDS = 10.0


class JsonLines(logging.Handler):
    def __init__(self, process: str) -> None:
        super().__init__()
        self.lines: queue.Queue[str | None] = queue.Queue(1000)
        self._process = process
        # By the place that logs: when its window began, and its lines since.
        self._windows: dict[tuple[str, int], tuple[float, int]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        place, now = (record.pathname, record.lineno), time.monotonic()
        began, count = self._windows.get(place, (now, 0))
        left_out = 0
        if now - began >= WINDOW_SECONDS:
            began, count, left_out = now, 0, count - BURST
        self._windows[place] = began, count + 1
        if count >= BURST:
            return
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": self._process,
            "event": record.getMessage(),
            **(record.args if isinstance(record.args, Mapping) else {}),
        }
        if left_out > 0:
            line["left_out"] = left_out
        if record.exc_info:
            line["traceback"] = logging.Formatter().formatException(record.exc_info)
        with suppress(queue.Full):
            self.lines.put_nowait(json.dumps(line, default=str))

    def write(self) -> None:
        while line := self.lines.get():
            with suppress(OSError):
                os.write(2, f"{line}\n".encode())


def quieten_grpc() -> None:
    """Call it before grpc is imported. Otherwise any stranger's failed handshake gets a line, at any rate."""
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")


@contextmanager
def json_logs(process: str) -> Iterator[None]:
    handler = JsonLines(process)
    writer = threading.Thread(target=handler.write, name="log", daemon=True)
    writer.start()
    logging.root.addHandler(handler)
    log.setLevel(logging.INFO)
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        logging.root.removeHandler(handler)
        with suppress(queue.Full):
            handler.lines.put_nowait(None)
        writer.join(1)
