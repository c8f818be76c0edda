"""Fetching a public trace. A file gets its final name only when it is whole and its checksum is right."""

import hashlib
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2

from slotwise.controller.errors import InputError

# The link in AzureTracesForPacking2020.md of Azure/AzurePublicDataset. That page gives no checksum: this is the one
# that others who fetched the file have published.
AZURE_FILE = "AzurePackingTraceV1.zip"
AZURE_RELEASE = "https://github.com/Azure/AzurePublicDataset/releases/download/dataset-packing-2020"
AZURE_URL = f"{AZURE_RELEASE}/azurevmallocation_dataset2020_{AZURE_FILE}"
AZURE_SHA256 = "af967499c4f2c38bb37f8fbb202768115cff6c2e522272a498a414762d85fe16"
MAX_DOWNLOAD_BYTES = 1 << 30
SILENCE_SECONDS = 30.0

# Takes the total, 0 if unknown, and yields a function that takes the amount done.
Progress = Callable[[int], AbstractContextManager[Callable[[int], None]]]


def download(url: str, sha256: str, target: Path, progress: Progress) -> bool:
    """False if `target` was there already. Errors show only the host, since a mirror's address can hold a token."""
    if not re.fullmatch("[0-9a-f]{64}", sha256 := sha256.strip().lower()):
        raise InputError(f"a SHA-256 checksum is 64 hexadecimal digits, not {sha256[:80]!r}")
    if not (address := re.fullmatch(r"(?i)https?://([^\s/@?#]+)([/?#]\S*)?", url)):
        raise InputError("--url must be an http:// or https:// address, with no spaces, user name or password")
    try:
        if fetched := not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(prefix=".slotwise-", dir=target.parent) as folder:
                _store(url, address[1], partial := Path(folder) / target.name, progress)
                if (found := _checksum(partial)) != sha256:
                    raise InputError(f"the download's SHA-256 is {found}, not {sha256}; try again, or give --sha256")
                if not target.exists():
                    partial.replace(target)
        if _checksum(target) != sha256:
            raise InputError(f"{target} exists with another checksum, and was left alone; move it, or use --dir")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise InputError(f"can't download from {address[1]}: {error}; try again, or give a mirror's --url") from None
    except OSError as error:
        raise InputError(f"can't write {target}: {error.strerror}; choose another folder with --dir") from None
    return fetched


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _store(url: str, host: str, partial: Path, progress: Progress) -> None:
    with httpx2.stream("GET", url, follow_redirects=True, timeout=SILENCE_SECONDS) as response:
        if response.status_code != 200:
            raise InputError(f"{host} answered HTTP {response.status_code}; try later, or give a mirror's --url")
        with partial.open("wb") as file, progress(int(response.headers.get("content-length", 0))) as advance:
            for block in response.iter_bytes():
                if file.write(block) and file.tell() > MAX_DOWNLOAD_BYTES:
                    raise InputError(f"the download is over the limit of {MAX_DOWNLOAD_BYTES:,} bytes; check --url")
                advance(file.tell())
