"""The form of every checkpoint and policy file: safetensors, with a format number, JSON facts and a checksum."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from slotwise.controller.core.messages import Arrays
from slotwise.controller.errors import InputError

# Format 1 differs only in a cell's checkpoint, which listed the problem's memory by position and not by name.
FORMAT = 2


class DamagedError(InputError):
    """The file is not what was written."""


class NewerError(InputError):
    """The file comes from a newer release."""


@dataclass(frozen=True)
class Archive:
    kind: str
    facts: dict[str, Any]
    arrays: Arrays = field(default_factory=dict)

    def encode(self) -> bytes:
        arrays = {name: np.asarray(array, order="C") for name, array in self.arrays.items()}
        # json.dumps would hold the GIL for 20 ms over the largest description.
        header = {"format": str(FORMAT), "kind": self.kind, "facts": to_json(self.facts).decode()}
        return save(arrays, header | {"sha256": _checksum(header, arrays)})


def read_archive(path: Path) -> Archive:
    """Raises DamagedError, NewerError or OSError."""
    path.open("rb").close()  # safetensors would call every file that it can't open missing.
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if (number := int(header["format"])) > FORMAT:
                raise NewerError(f"{path} has format {number}, from a newer release; this one reads up to {FORMAT}")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header.pop("sha256") != _checksum(header, arrays):
            raise DamagedError(f"{path} is damaged: its checksum is wrong")
        return Archive(header["kind"], json.loads(header["facts"]), arrays)
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise DamagedError(f"{path} is damaged, or is not Slotwise's: {error}") from None


def format_of(path: Path) -> int:
    """From the header alone. A file whose header is damaged counts as of this release's format."""
    with suppress(SafetensorError, KeyError, ValueError, TypeError), safe_open(path, "numpy") as file:
        return int(file.metadata()["format"])
    return FORMAT


def _checksum(header: dict[str, str], arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write_atomically(path: Path, contents: bytes) -> None:
    """After any failure or crash, `path` is as it was or is whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file)
        partial.replace(path)
    except OSError:
        with suppress(OSError):
            partial.unlink()
        raise
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
