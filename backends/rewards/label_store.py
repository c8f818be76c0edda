"""The labels on disk: one SQLite file, which several processes may use at once. docs/llm.md gives its format."""

import hashlib
import json
import math
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from slotwise.backends.rewards.prompt import OUTCOME_MARK
from slotwise.controller.errors import InputError
from slotwise.controller.logs import log

FILE_NAME = "labels.sqlite"
VERSION = 1
LOCK_WAIT_SECONDS = 2
# After a failure the file is left alone for this long, so that a locked one can't slow every label.
BACKOFF_SECONDS = 5

# A label in use; an answer in the judge test; a reply that was dropped; a label from a judge that then failed.
SAMPLE, TEST, DROPPED, RETRACTED = "sample", "test", "dropped", "retracted"

TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS askers (
    key TEXT PRIMARY KEY, problem TEXT, model TEXT, served_model TEXT, intent TEXT, frame TEXT);
CREATE TABLE IF NOT EXISTS labels (
    id INTEGER PRIMARY KEY, key TEXT, digest BLOB,
    kind TEXT, made_at REAL, question TEXT, outcome BLOB, score REAL, reasoning TEXT);
CREATE INDEX IF NOT EXISTS by_question ON labels (key, digest);
PRAGMA user_version = {VERSION};
COMMIT;
"""


@dataclass(frozen=True)
class Asker:
    """Who was asked, and how. A label is reused only where all of this is the same."""

    problem: str
    model: str
    served_model: str
    intent: str
    frame: str

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(astuple(self)).encode()).hexdigest()[:32]


class LabelStore:
    """Never raises: a store that can't be used costs calls, and nothing else. Use it from one thread."""

    def __init__(self, folder: Path, most_labels: int) -> None:
        self.path = folder / FILE_NAME
        self.errors = 0
        self._most_labels = most_labels
        self._connection: sqlite3.Connection | None = None
        self._retry_at = 0.0
        self._last_error = ""

    def find(self, asker: Asker, question: str, made_before: float = math.inf) -> float | None:
        sql = """
            SELECT score FROM labels WHERE key = ? AND digest = ? AND kind = ? AND question = ? AND made_at < ?
            ORDER BY id LIMIT 1"""
        values = asker.key, _digest(question), SAMPLE, question, made_before
        rows = self._use(lambda db: db.execute(sql, values).fetchall())
        return float(rows[0][0]) if rows else None

    def newest(self, asker: Asker, count: int) -> list[tuple[bytes, float]]:
        """Outcomes and their scores, oldest first."""
        sql = "SELECT outcome, score FROM labels WHERE key = ? AND kind = ? ORDER BY id DESC LIMIT ?"
        return self._use(lambda db: db.execute(sql, (asker.key, SAMPLE, count)).fetchall())[::-1]

    def add(self, asker: Asker, kind: str, question: str, outcome: bytes, score: float | None, reasoning: str) -> None:
        def write(db: sqlite3.Connection) -> list[Any]:
            db.execute("INSERT OR IGNORE INTO askers VALUES (?, ?, ?, ?, ?, ?)", (asker.key, *astuple(asker)))
            row = (asker.key, _digest(question), kind, time.time(), question, outcome, score, reasoning)
            newest = db.execute("INSERT INTO labels VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0
            old = db.execute("DELETE FROM labels WHERE id <= ? RETURNING key", (newest - self._most_labels,))
            unused = "DELETE FROM askers WHERE key = ? AND NOT EXISTS (SELECT 1 FROM labels WHERE key = askers.key)"
            return db.executemany(unused, set(old)).fetchall()

        self._use(write)

    def retract(self, asker: Asker, since: float) -> None:
        sql = "UPDATE labels SET kind = ? WHERE key = ? AND kind = ? AND made_at >= ?"
        self._use(lambda db: db.execute(sql, (RETRACTED, asker.key, SAMPLE, since)).fetchall())

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _use(self, work: Callable[[sqlite3.Connection], list[Any]]) -> list[Any]:
        if time.monotonic() < self._retry_at:
            return []
        try:
            with self._connection or self._open() as db:
                return work(db)
        except (sqlite3.Error, OSError, InputError) as error:
            self.errors += 1
            self.close()
            if str(error) != self._last_error:
                log.warning("labels are not being kept in %s: %s", self.path, error)
            self._last_error = str(error)
            self._retry_at = time.monotonic() + BACKOFF_SECONDS
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                self._set_aside()
            return []

    def _open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        db = self._connection = sqlite3.connect(self.path, timeout=LOCK_WAIT_SECONDS)
        if not _version(db):
            db.executescript(TABLES)
        # This waits for no lock. If another process is in the way, it is making the same change.
        with suppress(sqlite3.OperationalError):
            db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        return db

    def _set_aside(self) -> None:
        aside = f"{self.path}.damaged-{time.time_ns()}"
        for suffix in ("", "-wal", "-shm"):
            with suppress(OSError):
                Path(f"{self.path}{suffix}").rename(aside + suffix)
                self._retry_at = 0
        log.warning("the damaged label store was set aside as %s", aside)


def read_labels(folder: Path, label_id: int | None, containing: str, count: int) -> list[dict[str, Any]]:
    """The newest labels whose kind, outcome or reasoning holds some text, for people to read. Oldest first."""
    path = folder.absolute() / FILE_NAME
    sql = """
        SELECT id, kind, made_at, problem, model, served_model, intent, question, score, reasoning,
            replace(frame, :mark, question) AS prompt
        FROM labels JOIN askers USING (key)
        WHERE (:id IS NULL OR id = :id) AND instr(lower(kind || ' ' || question || ' ' || reasoning), lower(:text))
        ORDER BY id DESC LIMIT :count"""
    try:
        if not path.exists():
            raise InputError(f"there are no labels in {folder}: no LLM reward has run with this state folder")
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
            db.row_factory = sqlite3.Row
            values = {"id": label_id, "text": containing, "count": count, "mark": OUTCOME_MARK}
            rows = db.execute(sql, values) if _version(db) else ()
            return [dict(row) for row in rows][::-1]
    except (sqlite3.Error, OSError) as error:
        raise InputError(f"can't read {path}: {error}") from None


def _version(db: sqlite3.Connection) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise InputError(f"the label store has version {version}, from a newer release; this one knows {VERSION}")
    return version


def _digest(question: str) -> bytes:
    return hashlib.sha256(question.encode()).digest()[:8]
