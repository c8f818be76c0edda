"""An experiment's folder: a file for each finished run, so that the same command goes on where it stopped."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slotwise.cli.runs import Summary
from slotwise.controller.errors import InputError
from slotwise.controller.storage.archive import write_atomically

FORMAT = 1
RUNS = "slotwise-runs"
OUTPUTS = ("report.html", "summary.csv", "runs.csv", "history.csv")


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._runs = folder / RUNS
        with self._naming_the_folder():
            if not self._runs.is_dir() and (theirs := [name for name in OUTPUTS if (folder / name).exists()]):
                raise InputError(f"{folder} has a {theirs[0]} that Slotwise did not write; choose another --out")
            self._runs.mkdir(parents=True, exist_ok=True)
            # A folder that can't take results should fail now, and not after the first run.
            write_atomically(self._runs / ".gitignore", b"*\n")

    def get(self, key: str) -> Summary | None:
        """None if the run has not been made, or its file is damaged."""
        path = self._runs / f"{key}.json"
        with self._naming_the_folder():
            try:
                stored = json.loads(path.read_bytes())
                if stored["format"] > FORMAT:
                    raise InputError(f"{path} has format {stored['format']}; this release reads format {FORMAT}")
                return dict(stored["summary"])
            except (FileNotFoundError, ValueError, KeyError, TypeError):
                return None

    def put(self, key: str, summary: Summary) -> None:
        self.write(f"{RUNS}/{key}.json", json.dumps({"format": FORMAT, "summary": summary}).encode())

    def labels(self, key: str) -> Path:
        """Each run has its own label store, or one run's count of LLM calls would depend on the others."""
        return self._runs.resolve() / f"{key}.labels"

    def write(self, name: str, contents: bytes) -> Path:
        with self._naming_the_folder():
            write_atomically(self.folder / name, contents)
        return self.folder / name

    @contextmanager
    def _naming_the_folder(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"can't keep results in {self.folder}: {error.strerror}") from None
