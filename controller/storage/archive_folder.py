"""A folder of numbered archives of one thing, of which the newest few are kept."""

import hashlib
import json
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from slotwise.controller.errors import InputError
from slotwise.controller.logs import log
from slotwise.controller.storage.archive import (
    FORMAT,
    Archive,
    DamagedError,
    NewerError,
    format_of,
    read_archive,
    sync_folder,
    write_atomically,
)

T = TypeVar("T")


def folder_name(*parts: object) -> str:
    """Names come from callers, so none goes into a path as it is."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class ArchiveFolder:
    """Deletes only files that it can read. Any method may raise OSError."""

    def __init__(self, folder: Path, keep: int) -> None:
        self.folder = folder
        self._keep = keep

    def numbers(self) -> list[int]:
        return sorted(int(path.stem) for path in self.folder.glob("*.safetensors") if path.stem.isdecimal())

    def path(self, number: int) -> Path:
        return self.folder / f"{number:012}.safetensors"

    def newest(self, use: Callable[[Archive], T]) -> T | None:
        """What `use` makes of the newest good archive. It raises ValueError, KeyError or InputError at a misfit."""
        for number in reversed(self.numbers()):
            if archive := self._read(number):
                try:
                    return use(archive)
                except (ValueError, KeyError, InputError) as error:
                    self._set_aside(number, "misfit", error)
        return None

    def add(self, archive: Archive, number: int | None = None) -> None:
        self._make_folder(self.folder)
        # What a crash left half written.
        for partial in self.folder.glob(".*.partial"):
            partial.unlink()
        numbers = self.numbers()
        number = max(numbers, default=0) + 1 if number is None else number
        if number in numbers:
            return
        write_atomically(self.path(number), archive.encode())
        numbers = sorted([*numbers, number])
        for old, following in list(pairwise(numbers))[: max(len(numbers) - self._keep, 0)]:
            # The last of an earlier format stays: it may hold what no migration carries, and its release can read it.
            last_of_its_format = format_of(self.path(old)) < min(format_of(self.path(following)), FORMAT)
            if not last_of_its_format and self._read(old):
                self.path(old).unlink()

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make_folder(folder.parent)
            folder.mkdir(0o700, exist_ok=True)
            sync_folder(folder.parent)

    def _read(self, number: int) -> Archive | None:
        try:
            return read_archive(self.path(number))
        except DamagedError as error:
            self._set_aside(number, "damaged", error)
        except NewerError as error:
            log.warning("checkpoint_skipped", {"reason": error})
        return None

    def _set_aside(self, number: int, why: str, error: Exception) -> None:
        path = self.path(number)
        aside = path.with_name(f"{path.name}.{time.time_ns()}.{why}")
        try:
            path.rename(aside)
        except OSError:
            # On a read-only disk it stays where it is, and an older one is used all the same.
            aside = path
        log.warning("checkpoint_set_aside", {"file": aside, "why": why, "reason": error})
