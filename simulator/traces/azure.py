"""The Azure Packing 2020 database: one request for a virtual machine a step, in time order."""

import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

import numpy as np

from slotwise.controller.errors import InputError
from slotwise.controller.problems.edge.spec import RESOURCES
from slotwise.simulator.traces.files import check_size
from slotwise.simulator.traces.recording import Demand, Usage

SIZES = ("core", "memory", "nic")
# SQLite sorts text above every number, so these bounds leave out text and NULL alike.
REQUESTS = "SELECT starttime, vmTypeId FROM vm WHERE starttime < 1e300 AND vmTypeId BETWEEN -1e18 AND 1e18"
TYPES = f"SELECT vmTypeId, machineId, {', '.join(SIZES)} FROM vmType ORDER BY machineId"


def read_azure(path: Path, stream: IO[bytes]) -> tuple[list[Demand], str]:
    try:
        total, requests, types = _tables(path, stream)
    except sqlite3.Error as error:
        raise InputError(f"{path} can't be read as Azure Packing 2020 ({error}); `slotwise data` fetches it") from None
    ids, kinds = np.unique(requests["type"][requests["start"].argsort(kind="stable")], return_inverse=True)
    # A type has a row for every machine that can host it, so a join on the type would multiply the requests.
    wanted, hosted = dict(zip(ids.tolist(), np.bincount(kinds).tolist())), Counter[int]()
    for kind, machine, *sizes in types:
        hosted[machine] += wanted.get(kind, 0)
        for name, size in zip(SIZES, sizes):
            if size is not None and not (isinstance(size, int | float) and 0 <= size <= 1 + 1e-6):
                raise InputError(f"{path}: {name} of type {kind!r} on machine {machine!r} is {size!r:.60}, not 0 to 1")
    types.sort(key=lambda row: (row.count(None), -hosted[row[1]]))
    chosen = {kind: sizes for kind, _, *sizes in reversed(types)}
    table = np.array([chosen.get(kind, [None] * 3) for kind in wanted], np.float64).reshape(-1, 3).clip(max=1)
    recorded = np.asarray(~np.isnan(table).all(axis=0))
    kinds = kinds[~np.isnan(table[:, recorded].sum(axis=1))[kinds]]
    if not len(kinds) or not recorded.any():
        raise InputError(f"{path}: none of the {total:,} rows of vm has a start time and a type that vmType gives")
    usage = {name: Usage(size[kinds]) for name, size, known in zip(RESOURCES, table.T, recorded) if known}
    return [Demand(path.stem, usage)], (
        f"{path.name}: Azure Packing 2020; {len(kinds):,} of {total:,} requests used, one a step in order of "
        f"starttime; sized on machine {hosted.most_common(1)[0][0]}, which can host the most, or the next that can."
    )


def _tables(path: Path, stream: IO[bytes]) -> tuple[int, Any, list[Any]]:
    with NamedTemporaryFile(prefix="slotwise-") as copy:
        while copy.write(stream.read(1 << 20)):
            check_size(path, copy.tell())
        copy.flush()
        with closing(sqlite3.connect(copy.name)) as database:
            # Views are refused, since one can run for ever.
            names = {name.lower() for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type='table'")}
            if not {"vm", "vmtype"} <= names:
                raise sqlite3.DatabaseError("it lacks the tables vm and vmType")
            total, kinds = (database.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in ("vm", "vmType"))
            check_size(path, rows=total + kinds)
            requests = np.fromiter(database.execute(REQUESTS), [("start", np.float64), ("type", np.int64)])
            return total, requests, database.execute(TYPES).fetchall()
