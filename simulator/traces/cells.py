"""One column of a table: its cells as numbers or amounts, and errors that name the line."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from slotwise.controller.errors import InputError
from slotwise.simulator.traces.columns import units_of
from slotwise.simulator.traces.recording import Floats, Mask

MISSING = ["", "-", "--", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none"]
# Marks that can only group thousands: spaces of any width, and apostrophes.
SPACERS = " \u00a0\u202f\u2009'\u2019"
# A number, by its decimal mark. pandas' own `thousands` won't do: it reads 1,5 as 15.
SPELLINGS = {
    mark: rf"'?[+-]?((\d+|[1-9]\d{{0,2}}([{group}{SPACERS}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    for mark, group in (".,", ",.")
}


@dataclass(frozen=True)
class Column:
    path: Path
    role: str
    title: str
    # A pandas Series of trimmed text, indexed by line.
    cells: Any
    unit: str
    # The decimal marks that the file may have, by its other numbers and its separator.
    marks: str

    def refuse(self, wrong: Any, reason: str) -> None:
        """Raise an error about the first of the wrong rows, if there is one."""
        if wrong.any():
            line, cell = next(self.cells[np.asarray(wrong)].items())
            raise InputError(f"{self.path}, line {line}: {self.title} is {cell[:60]!r}, {reason}")

    def matches(self, pattern: str) -> Mask:
        return np.asarray(self.cells.str.fullmatch(f"(?:{pattern})"), bool)

    def missing(self) -> Mask:
        return np.asarray(self.cells.str.lower().isin(MISSING), bool)

    def rewritten(self, pattern: str, replacement: str = "") -> "Column":
        return replace(self, cells=self.cells.str.replace(pattern, replacement, regex=True))

    def numbers(self, *, whole: bool = False) -> Floats:
        """NaN where a value is missing. In a `whole` column 1,500 and 1.500 are 1500."""
        with suppress(ValueError):
            if (self.marks == "." and not whole) or not self.cells.str.contains(".", regex=False).any():
                return self._checked(self.cells, whole)
        text, missing = self.rewritten("^\u2212", "-"), self.missing()
        fits = {mark: text.matches(spelling.replace(r"\d", "[0-9]")) | missing for mark, spelling in SPELLINGS.items()}
        self.refuse(~fits["."] & ~fits[","], "which is not a number; correct it or delete the row")
        mark = max(fits, key=lambda each: fits[each].sum())
        self.refuse(~fits[mark], "with another decimal mark than other rows; use one")
        if fits["."].all() and fits[","].all():
            # Every mark is followed by three digits, so it could group thousands or start the decimals.
            mark = ("." if self.matches(".*,.*").any() else ",") if whole else self.marks
            self.refuse(self.matches(".*[.,].*") & (len(mark) > 1), "with decimals or thousands; write it like 1234.5")
        plain = text.rewritten(f"[{SPACERS}{'.' if mark == ',' else ','}]").rewritten(",", ".")
        return self._checked(plain.cells.mask(missing), whole)

    def amounts(self) -> tuple[Floats, str]:
        """The values and their dimension, which is empty if no unit is known. A cell's own unit, as in 250m, wins."""
        units, own = units_of(self.role), self.matches(r".*\d.*[a-zA-Z%]")
        dimension, size = units.get(self.unit, ("", 1.0))
        values = (self.rewritten(f"(\\d)[{SPACERS}]*[a-zA-Z%/]+$", r"\1") if own.any() else self).numbers()
        self.refuse(values < 0, "but it can't be negative; correct it, or leave the cell empty to skip the row")
        if not own.any() or self.unit == "%core":
            return values * size, dimension
        spelled = self.rewritten(f"^.*\\d[{SPACERS}]*").cells.str.lower().where(own, self.unit)
        dimension = units.get(spelled.iloc[own.argmax()], ("", 1.0))[0]
        sizes = np.asarray(spelled.map({unit: size for unit, (of, size) in units.items() if of == dimension}), float)
        self.refuse(np.isnan(sizes) & (values > 0), "in an unknown unit, or not in the other rows'; write them alike")
        return values * np.nan_to_num(sizes), dimension

    def _checked(self, plain: Any, whole: bool) -> Floats:
        values: Floats = plain.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
        self.refuse(abs(values) > 1e20, "which is too large to be a measurement; correct it or delete the row")
        self.refuse(whole & (np.floor(values) < values), "which is not a whole number; correct it or delete the row")
        return values
