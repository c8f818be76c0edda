"""The controller's part of the state folder. One thread does all of its I/O, in the order asked."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from slotwise.controller.core.cell import Mode
from slotwise.controller.core.messages import Weights
from slotwise.controller.errors import validated
from slotwise.controller.learner.learner import section
from slotwise.controller.logs import log
from slotwise.controller.service.served import CellRecord, ServedCell
from slotwise.controller.storage.archive import Archive
from slotwise.controller.storage.shelf import Shelf, folder_name
from slotwise.controller.transport.wire import CODECS

T = TypeVar("T")
KEPT = 2


class CellStore:
    def __init__(self, state_dir: Path, plane: str) -> None:
        self.fault = ""
        self._folder = state_dir / "cells"
        self._plane = plane
        self._thread = ThreadPoolExecutor(1, "store")

    def run(self, job: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._thread, job, *arguments)

    def read_record(self, cell_id: str) -> CellRecord | None:
        """In the store's thread."""
        return self._shelf(cell_id, "record").newest(_record)

    def resume(self, served: ServedCell) -> None:
        """In the store's thread, before the cell is served."""
        self._shelf(served.cell_id, served.policy_id).newest(partial(self.restore, served))

    def snapshot(self, served: ServedCell) -> Archive:
        """What the cell has learned: its weights, its plane's progress and its problem's memory."""
        cell = served.cell
        progress = {name: float(value) for name, value in cell.plane.progress().items()}
        facts = {"plane": self._plane, "progress": progress, "version": cell.policy_version}
        parts = {"weights": served.weights.arrays if served.weights else {}, "memory": cell.problem.memory()}
        arrays = {f"{part}/{name}": array for part, named in parts.items() for name, array in named.items()}
        return Archive("cell", facts | {"memory_of": _subject(served)}, arrays)

    def restore(self, served: ServedCell, snapshot: Archive) -> None:
        cell, facts = served.cell, snapshot.facts
        if weights := section(snapshot.arrays, "weights"):
            served.load(Weights(facts["version"], weights))
        if facts["plane"] == self._plane:
            cell.plane.resume(facts["progress"])
        if facts["memory_of"] == _subject(served):
            cell.problem.recall(section(snapshot.arrays, "memory"))

    def save_record(self, record: CellRecord) -> "asyncio.Future[None]":
        facts = {
            "owner": record.owner,
            "problem": record.opened.problem,
            "opened": record.opened.model_dump(mode="json"),
            "changed": record.changed and record.changed.model_dump(mode="json"),
            "mode": record.mode,
        }
        return self.run(self._write, self._shelf(record.opened.cell_id, "record"), Archive("record", facts))

    def save_progress(self, served: ServedCell) -> "asyncio.Future[None]":
        served.saved_at, served.reports_at_save = time.monotonic(), served.reports
        return self.run(self._write, self._shelf(served.cell_id, served.policy_id), self.snapshot(served))

    def _shelf(self, cell_id: str, part: str) -> Shelf:
        return Shelf(self._folder / folder_name(cell_id) / part, KEPT)

    def _write(self, shelf: Shelf, archive: Archive) -> None:
        try:
            shelf.add(archive)
            self.fault = ""
        except OSError as error:
            self.fault = f"the service can't save its cells: {error.strerror}"
            log.error("checkpoint_failed", {"reason": error})


def _subject(served: ServedCell) -> str:
    """What a problem's memory is about: the same slices or services in the same cell, whatever their QoS."""
    return folder_name(
        served.cell.spec.model_dump(exclude={served.codec.units, "learning_out_of_band"}),
        list(served.cell.problem.units),
    )


def _record(archive: Archive) -> CellRecord:
    facts = archive.facts
    model = CODECS[facts["problem"]].spec
    return CellRecord(
        facts["owner"],
        validated(model, facts["opened"], "the saved cell"),
        facts["changed"] and validated(model, facts["changed"], "the saved cell"),
        facts["mode"] and Mode(facts["mode"]),
    )
