"""Opening a trace, plain, compressed or in an archive, within the limits of size."""

import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from slotwise.controller.errors import InputError

MAX_BYTES = 2 << 30
MAX_ROWS = 20_000_000
SQLITE = b"SQLite format 3\0"
SUFFIXES = (".sqlite", ".db", ".csv", ".tsv", ".gz")
# RuntimeError is a zip's password, or a method that zipfile lacks.
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


def check_size(path: Path, size_bytes: int = 0, rows: int = 0) -> None:
    if size_bytes > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES / 2**30:g} GiB unpacked; give a part of it")
    if rows > MAX_ROWS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} rows; give a part of it")


@contextmanager
def unpacked(path: Path) -> Iterator[Iterator[tuple[Path, IO[bytes]]]]:
    """The file, or each trace in an archive, with its name. A gzip doesn't declare its size: the reader must count."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a folder or a pipe; a trace is one regular file")
        with path.open("rb") as file:
            check_size(path, path.stat().st_size)
            yield _members(path, _gunzipped(file))
    except DAMAGE as error:
        raise InputError(f"{path} can't be unpacked ({error}); fetch it again, or give the unpacked file") from None
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror or error}") from None


def first_bytes(stream: Any) -> bytes:
    return bytes(stream.peek(512)[:512])


def _gunzipped(stream: Any) -> Any:
    return gzip.open(stream) if first_bytes(stream).startswith(b"\x1f\x8b") else stream


def _members(path: Path, stream: IO[bytes]) -> Iterator[tuple[Path, IO[bytes]]]:
    members: dict[str, Any] = {}
    if first_bytes(stream).startswith((b"PK\x03\x04", b"PK\x05\x06")):
        archive = zipfile.ZipFile(stream)
        members, extract = {each.filename: each for each in archive.infolist() if not each.is_dir()}, archive.open
        # zipfile never yields more than the declared size.
        check_size(path, sum(each.file_size for each in members.values()))
    elif first_bytes(stream)[257:262] == b"ustar":
        tar: Any = tarfile.TarFile(fileobj=stream)
        for each in tar:
            check_size(path, each.offset_data + each.size)
            members |= {each.name: each} if each.isfile() else {}
        extract = tar.extractfile
    else:
        yield path, stream
        return
    if {"[Content_Types].xml", "mimetype"} & members.keys():
        raise InputError(f"{path} is a spreadsheet's own file; save the sheet as CSV")
    # Names that begin with a dot are what macOS adds to an archive.
    names = [name for name in members if not Path(name).name.startswith(".")]
    if not names:
        raise InputError(f"{path} is an empty archive")
    for name in [name for name in names if name.lower().endswith(SUFFIXES)] or names:
        yield path / name.lstrip("/"), _gunzipped(extract(members[name]))
