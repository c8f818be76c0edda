"""Finding a table's header and what its columns are, or else the option in which the user can say so."""

import csv
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from slotwise.controller.errors import InputError
from slotwise.simulator.traces.columns import Named, as_option, title_and_unit
from slotwise.simulator.traces.formats import HEADLESS, NEEDS, ROLES, Kind, recognise, unit_in

NUMERIC = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?\s*[a-zA-Z%]{0,3}")
# A line's first cell if it is no data: a comment (but not a spreadsheet's #N/A or #REF!), or a Markdown fence.
ASIDE = r"#($|[^A-Z]|[A-Z][a-z]|[A-Z]+( |$))|```"
UNIT_HELP = "Units are such as cores, millicores, %core, bytes, MiB, Mbps, % or fraction of the machine, s and ms"
# For the example in a refusal, and for nothing else: words that hint at a role, and its usual unit.
HINTS = {
    "demand": {"cpu": ("cpu|core", "cores"), "memory": ("mem|ram|rss", "MiB"), "bandwidth": ("net|band", "Mbps")},
    "traffic": {"rate": ("rate|bps|throughput", "Mbps"), "length": ("len|size|bytes", ""), "cqi": ("cqi", "")},
}


class Header:
    """One line read as titles. The user's roles come before those that the titles show."""

    def __init__(self, lines: Sequence[str], number: int, separator: str, kind: Kind, named: Named) -> None:
        self.separator, self.kind, self.named = separator, kind, named
        self.titles, self.line = _cells(lines[number - 1].lstrip("#"), separator), number
        for pattern, supplied in HEADLESS.items():
            if re.fullmatch(pattern, self.titles[0]) and len(self.titles) >= len(supplied.split()):
                self.titles, self.line = supplied.split(), number - 1
        below = (_cells(line, separator) for line in lines[self.line :] if not re.match(ASIDE, line))
        self.rows = list(islice(filter(any, below), 20))
        self.format, known = recognise(self.titles, kind)
        self.places: dict[str, list[int]] = {}
        for role, text in named.items():
            title = title_and_unit(role, text)[0]
            parts = [title] if title in self.titles else title.split("+" if role == "service" else "|")
            if title and set(parts) <= set(self.titles):
                self.places[role] = [at for part in parts for at, each in enumerate(self.titles) if each == part]
        for role, places in known.items():
            if role not in named and (free := [at for at in places if at in self.unread()]):
                self.places[role] = free
        self.places |= {role: self.unread() for role, text in named.items() if text.partition(":")[0] == "*"}
        self.is_complete = any(needed <= self.places.keys() for needed in NEEDS[kind])

    def unread(self) -> list[int]:
        taken = {at for places in self.places.values() for at in places}
        return [at for at, title in enumerate(self.titles) if title and at not in taken]

    def title(self, role: str) -> str:
        return "+".join(self.titles[at] for at in self.places.get(role, ()))

    def score(self) -> tuple[int, ...]:
        """A title such as "CPU load" can pass for a header. The real one has more roles, and data under it."""
        fits = bool(self.rows) and len(self.rows[0]) == len(self.titles)
        words = [title for title in self.titles if title and not NUMERIC.fullmatch(title)]
        spaced, has_data = self.separator == " ", fits and any(map(str.isdigit, "".join(self.rows[0])))
        plausible = (fits or not spaced) and (self.is_complete or bool(self.named))
        plausible &= len(words) == len(list(filter(None, self.titles))) or bool(self.named)
        return len(self.places) * plausible, fits, has_data, len(words) * (not spaced), len(words), -self.line

    def example(self, **changes: str) -> str:
        """The option, filled in with a likely column for each role."""
        named: dict[str, str] = {role: self.title(role) for role in ("time", "date", "service") if role in self.places}
        named, hints = {**named, **self.named, **changes}, HINTS[self.kind]
        free = {self.titles[at]: [row[at] for row in self.rows if at < len(row)] for at in self.unread()}
        if "time" not in named and (time := next(filter(re.compile("(?i)time|date").search, free), None)):
            named["time"] = time + ":s" * any(re.fullmatch(r"[\d.]{1,8}", cell) for cell in free.pop(time))
        numeric = [title for title, cells in free.items() if any(map(NUMERIC.fullmatch, cells))]
        found = {role: title for role in hints for title in numeric[::-1] if re.search(hints[role][0], title.lower())}
        if not found and not named.keys() & hints.keys():
            every = "*" if len(numeric) > 6 or re.search("[|,]", "".join(numeric)) else "|".join(numeric)
            one = [title for title in numeric if "%" in title or self.kind == "traffic"]
            found[next(iter(hints))] = next(iter(one), every or "TITLE")
        for role, title in found.items():
            small = role == "memory" and all(re.match("0|$", cell) for cell in free[title])
            unit = "%" if "%" in title else unit_in(title, role) or ("fraction" if small else hints[role][1])
            named.setdefault(role, f"{title}:{unit}".removesuffix(":"))
        if self.kind == "demand" and (labels := [title for title in free if title not in numeric]):
            named.setdefault("service", "+".join(labels))
        return f"{UNIT_HELP}. Check each title and unit in this example:{as_option(named)}"


def find_header(path: Path, lines: Sequence[str], kind: Kind, named: Named) -> Header:
    if unknown := named.keys() - ROLES[kind].keys():
        raise InputError(f"--columns takes ROLE=TITLE:UNIT,… with the roles {', '.join(ROLES[kind])}; got {unknown}")
    headers: list[Header] = []
    for number, line in enumerate(lines, 1):
        if line.strip(',;\t| "#\n') and not any(each.score()[0] > 1 for each in headers[-5:]):
            headers += [Header(lines, number, mark, kind, named) for mark in ",;\t| " if mark in f",{line}"]
    if not headers:
        raise InputError(f"{path} is empty")
    header = max(headers, key=Header.score)
    listed = f"Its columns are {', '.join(map(repr, header.titles))[:600]}"
    if absent := [text for role, text in named.items() if text and role != "address" and not header.places.get(role)]:
        raise InputError(f"{path}: in --columns, {absent[0]!r} is not TITLE or TITLE:UNIT. {listed}. {UNIT_HELP}")
    if not header.is_complete:
        other: Kind = "traffic" if kind == "demand" else "demand"
        if Header(lines, header.line or 1, header.separator, other, {}).is_complete and not named:
            scenario = "edge-paper" if other == "demand" else "slicing-paper"
            raise InputError(f"{path} holds {other}, not {kind}: use it with a scenario such as {scenario}")
        raise InputError(f"{path} is no known format of {kind}, so name its columns. {listed}. {header.example()}")
    for role, places in header.places.items():
        titles = [header.titles[at] for at in places]
        if len(set(titles)) < len(titles):
            raise InputError(f"{path}, line {header.line}: two columns are called {titles[0]!r}; rename one")
        if len(titles) > 1 and role not in named and role.partition("_")[0] in HINTS[kind]:
            option = as_option({**named, role: titles[0]})
            raise InputError(f"{path}: each of {', '.join(titles)} could be {role}. Choose one, as in:{option}")
    return header


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line.strip(" \n")], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]
