"""Keeps two services out of one state folder."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slotwise.controller.errors import InputError

# The child of a service that was just killed holds the lock until it has died too.
ATTEMPTS = 40
PAUSE_SECONDS = 0.05


@contextmanager
def locked(folder: Path) -> Iterator[int]:
    """Yields the descriptor that holds the lock. The kernel frees it when the last process that has it ends."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise InputError(f"can't use {folder} as the state folder: {error.strerror}") from None
    try:
        for _ in range(ATTEMPTS):
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(PAUSE_SECONDS)
        else:
            raise InputError(f"another service or learner is using {folder}; give this one its own --state-dir")
        yield descriptor
    finally:
        os.close(descriptor)
