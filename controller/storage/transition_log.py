"""The optional log of reports and decisions: bounded on disk and in memory, and written off the slot path."""

import io
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError
from google.protobuf.proto import parse_length_prefixed, serialize_length_prefixed

from slotwise.controller.errors import InputError
from slotwise.controller.logs import log
from slotwise.proto.v1.controller_pb2 import CellSpec
from slotwise.proto.v1.transitions_pb2 import LogRecord

FORMAT = 1
FOLDER = "transitions"
FILES = 10
WAITING_BYTES = 32_000_000


class TransitionLog:
    """`add` runs on the slot path, and `write` in another thread."""

    def __init__(self, state_dir: Path, limit_bytes: float) -> None:
        self.dropped = 0
        self._folder = state_dir / FOLDER
        self._limit_bytes = limit_bytes
        self._waiting: deque[tuple[str, bytes, bytes]] = deque()
        # Each of the two is changed by one thread only.
        self._added_bytes = self._taken_bytes = 0
        self._path: Path | None = None
        self._size = 0
        self._described: dict[str, bytes] = {}

    def add(self, cell_id: str, description: bytes, record: LogRecord) -> None:
        """`description` is what `describe` made of the cell. A record is dropped if the disk is far behind."""
        if self._added_bytes - self._taken_bytes > WAITING_BYTES:
            self.dropped += 1
            return
        framed = _framed(record)
        self._added_bytes += len(framed)
        self._waiting.append((cell_id, description, framed))

    def write(self) -> None:
        """Raises OSError if the disk refuses. What was being written is then dropped, and a new file begun."""
        batch = [self._waiting.popleft() for _ in range(len(self._waiting))]
        self._taken_bytes += sum(len(framed) for _, _, framed in batch)
        parts: list[bytes] = []
        written = 0
        try:
            for count, (cell_id, description, framed) in enumerate(batch, 1):
                if self._path is None:
                    parts.append(self._begin_file())
                if self._described.get(cell_id) != description:
                    self._described[cell_id] = description
                    framed = description + framed
                parts.append(framed)
                self._size += len(framed)
                full = self._size >= self._limit_bytes / FILES
                if self._path and (full or count == len(batch)):
                    with self._path.open("ab") as file:
                        file.write(b"".join(parts))
                    parts, written, self._path = [], count, None if full else self._path
        except OSError:
            self._path = None
            self.dropped += len(batch) - written
            raise

    def _begin_file(self) -> bytes:
        self._folder.mkdir(0o700, exist_ok=True)
        files = log_files(self._folder)
        room = self._limit_bytes * (1 - 1 / FILES)
        for path in reversed(files):
            room -= (size := path.stat().st_size)
            if room < 0 or not size:
                path.unlink()
        self._path = self._folder / f"{int(files[-1].stem) + 1 if files else 1:012}.log"
        self._size = 0
        self._described.clear()
        return _framed(LogRecord(format=FORMAT))


def describe(spec: CellSpec) -> bytes:
    return _framed(LogRecord(cell=spec))


def _framed(record: LogRecord) -> bytes:
    buffer = io.BytesIO()
    serialize_length_prefixed(record, buffer)
    return buffer.getvalue()


def log_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.log") if path.stem.isdecimal())


def read_log(state_dir: Path) -> Iterator[LogRecord]:
    """Every whole record, oldest first. It is safe while the service writes."""
    for path in log_files(state_dir / FOLDER):
        try:
            with path.open("rb") as file:
                while record := parse_length_prefixed(LogRecord, file):  # type: ignore[arg-type]
                    if record.format > FORMAT:
                        raise InputError(f"{path} has format {record.format}; this release reads format {FORMAT}")
                    yield record
        except (ValueError, DecodeError, MemoryError, OverflowError):
            log.warning("%s ends in a broken record, as after a crash; the records before it are used", path)
        except FileNotFoundError:
            log.warning("%s was rotated away before it was read", path)
