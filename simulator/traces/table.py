"""The one reader of tables: delimited text through pandas, or a saved reply of Prometheus."""

import io
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from slotwise.controller.errors import InputError, needs_extra
from slotwise.simulator.traces import files
from slotwise.simulator.traces.cells import SPELLINGS, Column
from slotwise.simulator.traces.columns import Named, as_option, title_and_unit, units_of
from slotwise.simulator.traces.formats import Kind, unit_in
from slotwise.simulator.traces.header import ASIDE, Header, find_header
from slotwise.simulator.traces.recording import Floats, Integers

with needs_extra("data", "reading a trace"):
    import pandas
    import pyarrow  # noqa: F401

pd: Any = pandas

HEADER_WITHIN_LINES = 100
MAX_LINE_CHARS = 65_536
MAX_JSON_CHARS = 256 << 20
PCAP = (b"\xd4\xc3\xb2\xa1", b"\xa1\xb2\xc3\xd4", b"\x4d\x3c\xb2\xa1", b"\xa1\xb2\x3c\x4d", b"\x0a\x0d\x0d\x0a")
TOTAL = "(?i)((grand )?totals?|sum|average|mean):?"


class Table:
    """The columns that have a role, by their role."""

    def __init__(self, path: Path, stream: IO[bytes], kind: Kind, named: Named) -> None:
        start = files.first_bytes(stream)
        if start.startswith(PCAP):
            raise InputError(f"{path} is a raw capture; in Wireshark use File > Export Packet Dissections > As CSV")
        if b"\0" in start[:16]:
            raise InputError(f"{path} is not UTF-8 text (it may be UTF-16, or binary); save it as CSV in UTF-8")
        text: IO[str] = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
        if re.match(rb'\W{0,3}\s*\{\s*"', start):
            text = _series_as_text(path, text)
        lines = [text.readline(MAX_LINE_CHARS + 1) for _ in range(HEADER_WITHIN_LINES)]
        if max(map(len, lines)) > MAX_LINE_CHARS:
            raise InputError(f"{path} has a line over the limit of {MAX_LINE_CHARS:,} characters; is it a CSV file?")
        self.path, self.header = path, (header := find_header(path, lines, kind, named))
        frame = _frame(path, header, "".join(lines[header.line :]), text)
        # A row of units may stand under the titles.
        top = {role: "".join(frame[at[0]][:1]).lower().strip("[()]") for role, at in header.places.items()}
        below = {role: unit for role, unit in top.items() if unit in units_of(role)}
        self._frame = frame = frame[1:] if below and not re.search(r"\d", "".join(top.values())) else frame
        if frame.empty:
            raise InputError(f"{path} has a header on line {header.line} and no rows under it")
        self.columns: dict[str, Column] = {}
        # Where several columns are named for one resource, each is a service, and they go one under the other.
        wide = [role for role in named if units_of(role) and len(header.places.get(role, ())) > 1]
        if wide and len(header.places.keys() - {"time", "date"}) > 1:
            raise InputError(f"{path}: with a column for each service, --columns takes only a time and one resource")
        copies, marks = header.places[wide[0]] if wide else [0], _marks(header)
        files.check_size(path, rows=len(frame) * len(copies))
        for role, (first, *more) in header.places.items():
            joined = frame[first]
            for at in more if role in ("service", "source", "destination") else ():
                joined = joined + "/" + frame[at]
            cells = pd.concat([frame[at] if role in wide else joined for at in copies])
            given = title_and_unit(role, named[role])[1] if role in named else header.format.units.get(role)
            unit = given or unit_in(header.titles[first], role) or below.get(role, "")
            self.columns[role] = Column(path, role, header.title(role)[:200], cells, unit, marks)
        if wide:
            names = pd.Series([header.titles[at] for at in copies]).repeat(len(frame))
            self.columns["service"] = Column(path, "service", "their titles", names, "", marks)
        self.rows, self._unread = len(frame) * len(copies), [] if wide else header.unread()

    def describe(self) -> str:
        titles = [each.title + f" as {each.unit}" * bool(each.unit) for each in self.columns.values()]
        return f"{self.header.format.name} (columns {', '.join(titles)})"

    def option(self, **changes: str) -> str:
        return as_option({**self.header.named, **changes})

    def check_one_series(self, role: str, groups: Integers, seconds: Floats) -> None:
        """Refuse if a column with no role tells apart rows that would be averaged, or take turns, as one series."""
        rows = np.lexsort((seconds, groups))
        together = np.diff(groups[rows]) == 0
        repeated = together & (np.diff(seconds[rows]) == 0)
        for at in () if self.header.format.signature or role in self.header.named else self._unread:
            codes, labels = pd.factorize(self._frame[at])
            differs, recurs = together & (np.diff(codes[rows]) != 0), len(labels) <= len(rows) / 2
            is_text = not labels[:1000].str.fullmatch(r"[\d\s.,:/%+eE-]*").all()
            if ((differs & repeated).any() and (is_text or recurs)) or (is_text and recurs and differs.mean() > 0.5):
                known, title = self.header.title(role), self.header.titles[at]
                raise InputError(
                    f"{self.path}: {title} seems to tell one {role} from another. If it doesn't, give --columns "
                    f"'{role}={known}'. If it does:{self.option(**{role: f'{known}+{title}'.lstrip('+')})}"
                )


def _marks(header: Header) -> str:
    cells = [cell.rstrip("% ") for row in header.rows for cell in row]
    shown = {"".join(mark for mark in ".," if re.fullmatch(SPELLINGS[mark], cell)) for cell in cells} & {".", ","}
    likely = "." if header.separator == "," or not re.search("[,;]", header.separator.join(cells)) else ".,"
    return shown.pop() if len(shown) == 1 else likely


def _series_as_text(path: Path, text: IO[str]) -> IO[str]:
    from slotwise.controller.prometheus import parse_series

    try:
        found = parse_series(json.loads(text.read(MAX_JSON_CHARS)))
    except (KeyError, TypeError, ValueError, RecursionError):
        raise InputError(f"{path} is JSON, but not a whole reply of Prometheus' query API under 256 MiB") from None
    if any(str(each.labels.get("__name__")).endswith("_total") for each in found):
        raise InputError(f"{path} holds a counter, which only ever grows; save the query of its rate()")
    names = ["/".join(filter(None, map(each.labels.get, ("namespace", "pod", "container")))) for each in found]
    names = names if len(set(names)) == len(names) else [str(each.labels) for each in found]
    parts = (pd.DataFrame({0: each.seconds, 1: name, 2: each.values}) for name, each in zip(names, found))
    return io.StringIO("time,series,value\n" + "".join(part.to_csv(index=False, header=False) for part in parts))


@dataclass
class _Rest(io.TextIOBase):
    """Text that was read already and then the rest, counted against the limit."""

    path: Path
    start: str
    text: IO[str]
    size: int = 0

    def read(self, size: int | None = -1, /) -> str:
        block, self.start = self.start or self.text.read(size or -1), ""
        self.size += len(block)
        files.check_size(self.path, self.size)
        return block


def _frame(path: Path, header: Header, start: str, text: IO[str]) -> Any:
    """Trimmed text by line and position, without empty rows, comments, totals and repeats of the header."""
    width, separator, parts = len(header.titles), header.separator, []
    # Two more columns show whether a row has more cells than the header.
    wider, wanted = range(width + 2), [at for places in header.places.values() for at in places]
    source = _Rest(path, separator.join(map(str, wider)) + "\n" + start, text)
    options = {"dtype": "string[pyarrow]", "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    try:
        for raw in pd.read_csv(source, sep=separator, usecols=wider, index_col=False, chunksize=100_000, **options):
            files.check_size(path, rows=raw.index.stop)
            part = pd.DataFrame({at: raw[str(at)].str.strip() for at in wider}).set_axis(raw.index + header.line + 1)
            # A service may be called "sum", but a row of totals has no time.
            timed = part[header.places.get("time", [0])[0]].str.contains(r"\d")
            aside = part[0].str.match(ASIDE) | (part[0].str.fullmatch(TOTAL) & ~timed)
            titles = part[wanted[0]] == header.titles[wanted[0]]
            parts.append(part[~(aside | (titles & ~timed) | (part[wanted] == "").all(axis=1))])
    except pd.errors.ParserError as error:
        line = header.line + int(re.findall(r"\d+", f"0 {error}")[-1])
        raise InputError(f"{path}, line {line}: a quote is not closed; close it, or delete the line") from None
    frame = pd.concat(parts)
    # Wireshark's last column is free text, and some versions don't escape it.
    if (over := frame.pop(width) + frame.pop(width + 1) != "").any() and header.places.get("info") != [width - 1]:
        raise InputError(f"{path}, line {over.idxmax()}: more cells than titles; quote any that holds {separator!r}")
    for at in frame:
        if (rows := frame[at].str.contains(rf"\n(?:.*[{separator}]){{{min(width - 1, 3)}}}")).any():
            raise InputError(f"{path}, line {rows.idxmax()}: a quote is not closed, and swallows the next rows")
    return frame
