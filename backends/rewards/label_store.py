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
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from slotwise.backends.rewards.prompt import OUTCOME_MARK
from slotwise.controller.errors import InputError
from slotwise.controller.logs import log

FILE_NAME = "labels.sqlite"
LOCK_WAIT_SECONDS = 2
# After a failure the file is left alone for this long, so that a locked one can't slow every label.
BACKOFF_SECONDS = 5

# A label; an answer in the judge test; a reply that was dropped; a label that no check could vouch for.
SAMPLE, TEST, DROPPED, RETRACTED = "sample", "test", "dropped", "retracted"

# The statements that take a store from each version to the next.
MIGRATIONS = (
    (
        """CREATE TABLE askers (key TEXT PRIMARY KEY,
            problem TEXT, model TEXT, served_model TEXT, intent TEXT, frame TEXT)""",
        """CREATE TABLE labels (id INTEGER PRIMARY KEY, key TEXT, digest BLOB,
            kind TEXT, made_at REAL, question TEXT, outcome BLOB, score REAL, reasoning TEXT)""",
        "CREATE INDEX by_question ON labels (key, digest)",
    ),
    tuple(
        f"ALTER TABLE labels ADD COLUMN {column}"
        for column in ("cell TEXT", "unit TEXT", "slot INTEGER", "vouched INTEGER NOT NULL DEFAULT 0")
    ),
)
VERSION = len(MIGRATIONS)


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


class Label(NamedTuple):
    question: str
    outcome: bytes
    score: float | None
    reasoning: str
    cell: str | None = None
    unit: str | None = None
    # None for an outcome that was made up.
    slot: int | None = None


class LabelStore:
    """Never raises: a store that can't be used costs calls, and nothing else. Use it from one thread."""

    def __init__(self, folder: Path, most_labels: int) -> None:
        self.path = folder / FILE_NAME
        self.errors = 0
        self._most_labels = most_labels
        self._connection: sqlite3.Connection | None = None
        self._retry_at = 0.0
        self._last_error = ""

    def find(self, asker: Asker, text: str, made_before: float = math.inf) -> float | None:
        sql = """
            SELECT score FROM labels WHERE key = ? AND digest = ? AND vouched AND question = ? AND made_at < ?
            ORDER BY id LIMIT 1"""
        rows = self._use(lambda db: db.execute(sql, (asker.key, _digest(text), text, made_before)).fetchall())
        return float(rows[0][0]) if rows else None

    def newest(self, asker: Asker, count: int) -> list[tuple[bytes, float]]:
        """Outcomes and their scores, oldest first."""
        sql = "SELECT outcome, score FROM labels WHERE key = ? AND vouched ORDER BY id DESC LIMIT ?"
        return self._use(lambda db: db.execute(sql, (asker.key, count)).fetchall())[::-1]

    def add(self, asker: Asker, kind: str, label: Label) -> list[tuple[int, float]]:
        """Returns a receipt, for `settle`. Until that vouches for it, a label is not reused."""

        def write(db: sqlite3.Connection) -> list[Any]:
            db.execute("INSERT OR IGNORE INTO askers VALUES (?, ?, ?, ?, ?, ?)", (asker.key, *astuple(asker)))
            row = (asker.key, _digest(label.question), kind, now := time.time(), *label)
            newest = db.execute(f"INSERT INTO labels VALUES (NULL, {'?, ' * len(row)} 0)", row).lastrowid or 0
            old = db.execute("DELETE FROM labels WHERE id <= ? RETURNING key", (newest - self._most_labels,))
            unused = "DELETE FROM askers WHERE key = ? AND NOT EXISTS (SELECT 1 FROM labels WHERE key = askers.key)"
            db.executemany(unused, set(old))
            return [(newest, now)]

        return self._use(write)

    def settle(self, receipts: list[tuple[int, float]], *, vouched: bool) -> None:
        """Vouch for labels, or retract them. The time tells a label from one that has its id in a replaced store."""
        sql = "UPDATE labels SET vouched = ?, kind = ? WHERE id = ? AND made_at = ?"
        values = [(vouched, SAMPLE if vouched else RETRACTED, *receipt) for receipt in receipts]
        self._use(lambda db: db.executemany(sql, values).fetchall())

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
        if _version(db) < VERSION:
            with db:
                db.execute("BEGIN IMMEDIATE")
                # Another process may have done it while this one waited for the lock.
                for statement in chain(*MIGRATIONS[_version(db) :], [f"PRAGMA user_version = {VERSION}"]):
                    db.execute(statement)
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
    """The newest labels whose kind, outcome or reasoning holds some text, oldest first. The store is not changed."""
    path = folder.absolute() / FILE_NAME
    sql = """
        SELECT id, kind, made_at, problem, model, served_model, intent, question, score, reasoning, {},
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
            added = "cell, unit, slot, vouched" if _version(db) > 1 else "NULL cell, NULL unit, NULL slot, 0 vouched"
            rows = db.execute(sql.format(added), values) if _version(db) else ()
            return [{**row, "vouched": bool(row["vouched"])} for row in rows][::-1]
    except (sqlite3.Error, OSError) as error:
        raise InputError(f"can't read {path}: {error}") from None


def _version(db: sqlite3.Connection) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise InputError(f"the label store has version {version}, from a newer release; this one knows {VERSION}")
    return version


def _digest(question: str) -> bytes:
    return hashlib.sha256(question.encode()).digest()[:8]
