"""The option `--columns`, in which a user says what a table's columns are, and the units that it knows."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PosixPath
from shlex import quote
from typing import Any

from slotwise.controller.errors import InputError

# By role, TITLE or TITLE:UNIT. An empty title says that no column has the role.
Named = Mapping[str, str]


def _scaled(base: str, size: float = 1, step: int = 1000) -> dict[str, float]:
    return {prefix + base: size * step**power for power, prefix in enumerate(("", *"kmgt")) if prefix + base}


# In lower case. Those of a quantity are in cores, bytes, bit/s or seconds.
SHARES = {"%": 0.01, "percent": 0.01, "percentage": 0.01, "pct": 0.01, "fraction": 1, "frac": 1, "share": 1, "ratio": 1}
BPS = _scaled("bps") | _scaled("bit/s") | _scaled("bytes/s", 8)
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "millis": 1e-3, "milliseconds": 1e-3, "s": 1, "sec": 1, "secs": 1}
SECONDS |= {"seconds": 1, "min": 60, "minutes": 60, "h": 3600, "hours": 3600, "days": 86_400}
CORES = {"cores": 1, "millicores": 1e-3, "m": 1e-3, "u": 1e-6, "n": 1e-9, "%core": 0.01}
BYTES = {"bytes": 1.0} | _scaled("b") | _scaled("") | _scaled("ib", step=1024) | _scaled("i", step=1024)
# By role and dimension. Hertz, and Mb/s or MB/s, which are alike in lower case, give only ratios.
UNITS: Mapping[str, Mapping[str, Mapping[str, float]]] = {
    "cpu": {"share": SHARES, "real": CORES, "ratio": _scaled("hz")},
    "memory": {"share": SHARES, "real": BYTES},
    "bandwidth": {"share": SHARES, "real": BPS, "ratio": _scaled("b/s")},
    "rate": {"real": BPS},
    **dict.fromkeys(("time", "date", "start"), {"real": SECONDS, "order": {"dmy": 1, "mdy": 1}}),  # noqa: RUF024
}


class Trace(PosixPath):
    """A trace's path, which carries the `--columns` that it is read with through worlds, trials and processes."""

    columns = ""

    def __reduce__(self) -> Any:
        return Trace, (str(self),), {"columns": self.columns}


def with_columns(paths: Sequence[str | Path], columns: str | Sequence[str] | None) -> tuple[Path, ...]:
    """Absolute paths. `columns` is one text for all of the files, or one for each."""
    texts = [columns] if isinstance(columns, str) else list(columns or ())
    if any(texts) and (not paths or len(texts) not in (1, len(paths))):
        raise InputError(f"give --columns once, or once for each file; got {len(texts)} for {len(paths)} files")
    traces = tuple(Trace(Path(path).absolute()) for path in paths)
    for trace, text in zip(traces, texts * len(traces)):
        trace.columns = text
    return traces


def named_columns(path: Path) -> Named:
    parts = filter(str.strip, re.split(r",\s*(?=\w+=)", path.columns if isinstance(path, Trace) else ""))
    return {role.strip(): rest.strip() for role, _, rest in (part.partition("=") for part in parts)}


def units_of(role: str) -> dict[str, tuple[str, float]]:
    dimensions = UNITS.get(role.partition("_")[0], {})
    return {unit: (dimension, size) for dimension, sizes in dimensions.items() for unit, size in sizes.items()}


def title_and_unit(role: str, text: str) -> tuple[str, str]:
    title, colon, unit = text.rpartition(":")
    return (title, unit.lower()) if colon and unit.lower() in units_of(role) else (text, "")


def as_option(named: Named) -> str:
    """On a line of its own, to end a message."""
    return "\n  --columns " + quote(",".join(f"{role}={text}" for role, text in named.items()))
