"""What a bridge found, on disk, so that the next one can put it back if this one is killed."""

import os
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from slotwise.controller.errors import InputError
from slotwise.controller.storage.archive import Archive, read_archive, write_atomically
from slotwise.controller.storage.archive_folder import folder_name
from slotwise.controller.storage.lock import locked

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Journal:
    def __init__(self, state_dir: Path, testbed: str, cell_id: str, outlasts_reboot: bool = False) -> None:
        self._folder = state_dir / "bridges" / folder_name(testbed, cell_id)
        self.path = self._folder / "found.safetensors"
        self._boot = BOOT_ID.read_text() if BOOT_ID.exists() and not outlasts_reboot else ""
        self._written: dict[str, Any] | None = None

    def lock(self) -> AbstractContextManager[object]:
        """Keeps a second bridge out, which would take the first one's changes for what it must restore."""
        stack = ExitStack()
        try:
            stack.enter_context(locked(self._folder))
        except InputError:
            if not os.access(self._folder, os.R_OK):
                raise
            raise InputError("another bridge is running this cell; for another testbed, set another cell_id") from None
        return stack

    def read(self) -> dict[str, Any] | None:
        """None unless a bridge was killed, and no reboot has reset the testbed since."""
        try:
            facts = read_archive(self.path).facts
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"can't read {self.path}: {error.strerror}") from None
        found: dict[str, Any] = facts["found"]
        return found if facts["boot"] == self._boot else None

    def write(self, found: dict[str, Any]) -> None:
        """Touches the disk only if `found` has changed."""
        if found == self._written:
            return
        try:
            write_atomically(self.path, Archive("bridge", {"boot": self._boot, "found": found}).encode())
        except OSError as error:
            raise InputError(f"can't write {self.path}: {error.strerror}") from None
        self._written = dict(found)

    def clear(self) -> None:
        self.path.unlink(missing_ok=True)
