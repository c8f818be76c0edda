"""Keeps the garbage collector, and other threads, from holding up the slot path."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# How long another thread may keep the GIL from the slot path. Python's default is five slots.
SWITCH_SECONDS = 100e-6
# The garbage collector runs when this many more objects were made than freed. With many cells, the count swings by
# more than Python's default of 700 while nothing leaks. Much more would let megabytes of garbage lie.
YOUNG_OBJECTS = 4000
# With more slices and services than this, Python's own schedule would make collections of tens of milliseconds.
FEW_UNITS = 64
# Young objects are then collected after this much of the slot path's work, so they are never many.
WORK_SECONDS = 0.002
# A new cell's objects grow until its pending slots and queues are full: by up to this many for a slice or service,
# and that many more for each slot of control delay.
BLOCKS_A_UNIT, BLOCKS_A_SLOT = 500, 100
NEVER = 2**30

# The interpreter's own settings, once for each running service.
_untuned: list[tuple[tuple[int, int, int], float, int]] = []


class Pauses:
    def __init__(self) -> None:
        self._delay_slots = self._first_blocks = 0
        self._worked_seconds = 0.0
        # The allocator's blocks that may be needed; 0 while Python keeps its own schedule.
        self._needed_blocks = 0

    @contextmanager
    def shortened(self) -> Iterator[None]:
        """Tunes the interpreter, until the last service that a program has embedded ends."""
        settings = gc.get_threshold(), sys.getswitchinterval(), gc.get_freeze_count()
        _untuned.append(_untuned[0] if _untuned else settings)
        # What was imported lives for ever, and a full collection that walked it would miss dozens of slots.
        gc.freeze()
        gc.set_threshold(YOUNG_OBJECTS)
        sys.setswitchinterval(SWITCH_SECONDS)
        try:
            yield
        finally:
            thresholds, interval, frozen = _untuned.pop()
            if not _untuned:
                gc.set_threshold(*thresholds)
                sys.setswitchinterval(interval)
                if not frozen:
                    gc.unfreeze()

    def expect(self, units: int, delay_slots: int) -> None:
        """Before a cell is built: the slices and services that the service will then have, and that cell's delay."""
        self._delay_slots = max(self._delay_slots, delay_slots)
        if units > FEW_UNITS and _untuned:
            self._first_blocks = self._first_blocks or sys.getallocatedblocks()
            full = self._first_blocks + units * (BLOCKS_A_UNIT + BLOCKS_A_SLOT * self._delay_slots)
            self._needed_blocks = max(self._needed_blocks, full)
            gc.set_threshold(YOUNG_OBJECTS // 2, 0, NEVER)

    def worked(self, seconds: float) -> None:
        """Python counts objects made less objects freed, so it doesn't notice a slot's replacing the last one's."""
        self._worked_seconds += seconds
        if self._needed_blocks and self._worked_seconds > WORK_SECONDS:
            self._worked_seconds = 0.0
            gc.collect(1)

    def collect_if_needed(self) -> None:
        """A full collection walks every cell, so it waits until garbage may be half of the memory."""
        if self._needed_blocks and sys.getallocatedblocks() > 2 * self._needed_blocks:
            gc.collect()
            self._needed_blocks = max(self._needed_blocks, sys.getallocatedblocks())
