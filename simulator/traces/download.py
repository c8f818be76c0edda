"""Fetching a public trace. A file gets its final name only when it is whole and its checksum is right."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from http.client import HTTPException, HTTPResponse, InvalidURL
from pathlib import Path
from secrets import token_hex
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import urlopen

from slotwise.controller.errors import InputError

# The link in AzureTracesForPacking2020.md of Azure/AzurePublicDataset. That page gives no checksum: this is the one
# that others who fetched the file have published.
AZURE_URL = (
    "https://github.com/Azure/AzurePublicDataset/releases/download/dataset-packing-2020/"
    "azurevmallocation_dataset2020_AzurePackingTraceV1.zip"
)
AZURE_SHA256 = "af967499c4f2c38bb37f8fbb202768115cff6c2e522272a498a414762d85fe16"
AZURE_FILE = "AzurePackingTraceV1.zip"
MAX_DOWNLOAD_BYTES = 1 << 30
SILENCE_SECONDS = 30.0

# Takes the total, 0 if unknown, and yields a function that takes the amount done.
Progress = Callable[[int], AbstractContextManager[Callable[[int], None]]]


def download(url: str, sha256: str, target: Path, progress: Progress) -> bool:
    """False if `target` was there already, with this checksum. A file with another is never replaced."""
    if not re.fullmatch("[0-9a-f]{64}", sha256 := sha256.strip().lower()):
        raise InputError(f"a SHA-256 checksum is 64 hexadecimal digits, not {sha256[:80]!r}")
    partial = target.with_name(f".{target.name}.{token_hex(4)}.part")
    try:
        if _is_there(target, sha256):
            return False
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            found = _store(url, partial, progress)
            if found != sha256:
                raise InputError(
                    f"the download's SHA-256 is {found}, not {sha256}, so it was not kept. Try again; if the "
                    "publisher has changed the file, give its checksum with --sha256"
                )
            if not _is_there(target, sha256):
                partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"can't write {target}: {error.strerror}; choose another folder with --dir") from None
    return True


def _is_there(target: Path, sha256: str) -> bool:
    if not target.exists():
        return False
    with target.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
            raise InputError(f"{target} exists with another checksum, and was left alone; move it, or use --dir")
    return True


def _store(url: str, partial: Path, progress: Progress) -> str:
    digest = hashlib.sha256()
    with partial.open("xb") as file:
        with _naming_host(url):
            response: HTTPResponse = urlopen(url, timeout=SILENCE_SECONDS)
        total = response.length or 0
        with closing(response), progress(total) as advance:
            while max(total, file.tell()) <= MAX_DOWNLOAD_BYTES:
                with _naming_host(url):
                    block = response.read1(1 << 18)
                if not block:
                    break
                file.write(block)
                digest.update(block)
                advance(file.tell())
            else:
                raise InputError(f"the download is over the limit of {MAX_DOWNLOAD_BYTES:,} bytes; check --url")
        # http.client takes a connection that closes early for the end of the body.
        if file.tell() < total:
            raise InputError(f"the download stopped at {file.tell():,} of {total:,} bytes; try again")
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()


@contextmanager
def _naming_host(url: str) -> Iterator[None]:
    """Errors show only the host, since the rest of a mirror's address can hold a token."""
    unusable = InputError("--url must be an http:// or https:// address, with no spaces, user name or password")
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username is not None:
            raise unusable
        yield
    except (ValueError, InvalidURL):
        raise unusable from None
    except HTTPError as error:
        error.close()
        raise InputError(f"{parts.hostname} answered HTTP {error.code}; try later, or give a mirror's --url") from None
    except (OSError, HTTPException) as error:
        reason = getattr(error, "reason", error)
        raise InputError(
            f"can't download from {parts.hostname}: {reason}; try again, or give a mirror's --url"
        ) from None
