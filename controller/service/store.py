"""The controller's part of the state folder. One thread does all of its I/O, in the order asked."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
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
from slotwise.controller.storage.archive_folder import ArchiveFolder, folder_name
from slotwise.controller.transport.wire import CODECS

T = TypeVar("T")
KEPT = 2


class CellStore:
    def __init__(self, state_dir: Path, plane: str) -> None:
        self.fault = ""
        self._state_dir = state_dir
        self._plane = plane
        self._thread = ThreadPoolExecutor(1, "store")

    def run(self, job: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._thread, job, *arguments)

    def close(self) -> None:
        self._thread.shutdown()

    def read_record(self, cell_id: str) -> CellRecord | None:
        """In the store's thread."""
        return self._archives(cell_id, "record").newest(self._record)

    def resume(self, served: ServedCell, previous: CellRecord | None, live: Archive | None) -> bool:
        """In the store's thread. `live` is the snapshot of the open cell that this one replaces.

        Returns whether the cell has run this policy before, so that its weights, or its lack of any, are its own.
        """
        cell, last_id = served.cell, previous.policy_id if previous else ""
        latest = live or (self._archives(served.cell_id, last_id).newest(lambda found: found) if last_id else None)
        # A frozen cell takes its weights with it into another group.
        moves = cell.mode is Mode.FROZEN and latest and latest.facts.get("network") == served.network
        source_id = last_id if moves else served.policy_id
        restore = partial(self._restore, served, source_id)
        own = (
            restore(live)
            if live and source_id == last_id
            else self._archives(served.cell_id, source_id).newest(restore)
        )
        rollback = self._rollback(served.policy_id)
        served.rollback_version = rollback.version if rollback else 0

        judged = latest if latest and latest.facts.get("policy") == cell.policy_name else own
        try:
            if judged and "safety" in judged.facts:
                cell.safety.restore(judged.facts["safety"])
            if previous and (newest := latest or own) and _can_recall(served, previous, newest):
                cell.problem.recall(section(newest.arrays, "memory"))
        except (KeyError, ValueError) as error:
            log.warning("memory_refused", {"cell": served.cell_id, "reason": error})
        return own is not None

    def snapshot(self, served: ServedCell) -> Archive:
        """What the cell has learned: its weights, its problem's memory, and the plane's and safety monitor's state."""
        cell = served.cell
        facts = {
            "problem": cell.spec.problem,
            "policy": cell.policy_name,
            "network": served.network,
            "version": cell.policy_version,
            "rollback_version": served.rollback_version,
            "plane": self._plane,
            "progress": {name: float(value) for name, value in cell.plane.progress().items()},
            "safety": cell.safety.state(),
        }
        parts = {"weights": served.weights.arrays if served.weights else {}, "memory": cell.problem.memory()}
        arrays = {f"{part}/{name}": array for part, named in parts.items() for name, array in named.items()}
        return Archive("cell", facts, arrays)

    def save_record(self, record: CellRecord) -> "asyncio.Future[None]":
        return self.run(self._write_record, replace(record))

    def save_progress(self, served: ServedCell) -> "asyncio.Future[None]":
        served.saved_at, served.reports_at_save = time.monotonic(), served.reports
        served.saved_as_trusted = served.cell.safety.policy_trusted
        return self.run(self._write, self._archives(served.cell_id, served.policy_id), self.snapshot(served))

    def save_rollback(self, policy_id: str, weights: Weights) -> "asyncio.Future[None]":
        """For the policy's cells that are closed."""
        archive = Archive("rollback", {"version": weights.version}, weights.arrays)
        return self.run(self._write, self._rollbacks(policy_id), archive)

    def _restore(self, served: ServedCell, policy_id: str, snapshot: Archive) -> Archive:
        facts, rollback = snapshot.facts, self._rollback(policy_id)
        if rollback and rollback.version != facts.get("rollback_version"):
            served.load(rollback)
        elif weights := section(snapshot.arrays, "weights"):
            served.load(Weights(facts["version"], weights))
        if facts["plane"] == self._plane:
            served.cell.plane.resume(facts["progress"])
        return snapshot

    def _rollback(self, policy_id: str) -> Weights | None:
        return self._rollbacks(policy_id).newest(lambda found: Weights(found.facts["version"], found.arrays))

    def _rollbacks(self, policy_id: str) -> ArchiveFolder:
        return ArchiveFolder(self._state_dir / "rollbacks" / policy_id, KEPT)

    def _archives(self, cell_id: str, part: str) -> ArchiveFolder:
        return ArchiveFolder(self._state_dir / "cells" / folder_name(cell_id) / part, KEPT)

    def _record(self, archive: Archive) -> CellRecord:
        facts = archive.facts
        read = partial(validated, CODECS[facts["problem"]].spec, source="the saved cell")
        opened, changed = read(facts["opened"]), facts["changed"] and read(facts["changed"])
        if "policy_id" not in facts:
            # Format 1 does not say, so it is the policy that was saved last.
            folders = self._archives(opened.cell_id, "").folder.iterdir()
            last = max(folders, key=lambda folder: (folder.name != "record", folder.stat().st_mtime_ns))
            facts["policy_id"] = last.name if last.name != "record" else ""
        return CellRecord(facts["owner"], opened, changed, facts["mode"] and Mode(facts["mode"]), facts["policy_id"])

    def _write_record(self, record: CellRecord) -> None:
        facts = {
            "owner": record.owner,
            "problem": record.opened.problem,
            "opened": record.opened.model_dump(mode="json"),
            "changed": record.changed and record.changed.model_dump(mode="json"),
            "mode": record.mode,
            "policy_id": record.policy_id,
        }
        self._write(self._archives(record.opened.cell_id, "record"), Archive("record", facts))

    def _write(self, folder: ArchiveFolder, archive: Archive) -> None:
        try:
            folder.add(archive)
            self.fault = ""
        except OSError as error:
            self.fault = f"the service can't save its cells: {error.strerror}"
            log.error("checkpoint_failed", {"reason": error})


def _can_recall(served: ServedCell, previous: CellRecord, snapshot: Archive) -> bool:
    if "memory_of" not in snapshot.facts:
        return bool(snapshot.facts["problem"] == served.cell.spec.problem)
    # Format 1 lists memory by position. Its digest of the names also covers the fields that its description had.
    described = previous.spec.model_dump(exclude={served.codec.units}, exclude_unset=True)
    digest = folder_name(described, served.cell.spec.unit_names)
    return previous.owner == served.record.owner and snapshot.facts["memory_of"] == digest
