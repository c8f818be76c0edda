"""Opening a trace, plain or compressed, within the limits of size."""

import gzip
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast

from slotwise.controller.errors import InputError

MAX_BYTES = 2 << 30
MAX_ROWS = 20_000_000
SQLITE = b"SQLite format 3\0"
# How a zip, gzip or xz stream complains. RuntimeError is a zip's password, or a method that zipfile lacks.
UNPACKING_ERRORS = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


def check_size(path: Path, size_bytes: int = 0, rows: int = 0) -> None:
    if size_bytes > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES / 2**30:g} GiB unpacked; give a part of it")
    if rows > MAX_ROWS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} rows; give a part of it")


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """The file's bytes, or those inside a gzip or zip. A gzip doesn't declare its size: the reader must count."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a folder or a pipe; a trace is one regular file")
        with ExitStack() as stack:
            stream: IO[bytes] = stack.enter_context(path.open("rb"))
            check_size(path, path.stat().st_size)
            start = first_bytes(stream)
            if start.startswith(b"\x1f\x8b"):
                stream = cast(IO[bytes], stack.enter_context(gzip.open(stream)))
            elif start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                archive = stack.enter_context(zipfile.ZipFile(stream))
                stream = stack.enter_context(archive.open(_trace_in(archive, path)))
            yield stream
    except UNPACKING_ERRORS as error:
        raise InputError(f"{path} can't be unpacked ({error}); fetch it again, or give the unpacked file") from None
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror or error}") from None


def first_bytes(stream: IO[bytes]) -> bytes:
    start = stream.read(len(SQLITE))
    stream.seek(0)
    return start


def _trace_in(archive: zipfile.ZipFile, path: Path) -> zipfile.ZipInfo:
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise InputError(f"{path} is a spreadsheet's own file; save the sheet as CSV")
    # Names that begin with a dot are what macOS adds to an archive.
    files = [each for each in archive.infolist() if not each.is_dir() and not Path(each.filename).name.startswith(".")]
    traces = [each for each in files if each.filename.lower().endswith((".sqlite", ".db", ".csv", ".tsv"))] or files
    if len(traces) != 1:
        raise InputError(f"{path} holds {len(traces)} files that could be the trace; unpack it and give one of them")
    # zipfile never yields more than the declared size, so this stops a zip bomb before any of it is read.
    check_size(path, traces[0].file_size)
    return traces[0]
