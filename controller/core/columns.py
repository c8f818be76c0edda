"""Checks a report's values, and turns other kinds of number, such as NumPy's, into Python's own."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import cache
from numbers import Real
from operator import attrgetter, length_hint
from typing import Any, TypeVar

from slotwise.controller.core.spec import MAX_AMOUNT
from slotwise.controller.errors import ReportError

R = TypeVar("R")


class Columns:
    def __init__(self, lengths: Mapping[str, int], whole: str = "", optional: tuple[str, ...] = ()) -> None:
        """`lengths` says how many values each field must have, or none if it is optional. `whole` counts blocks."""
        self._fields = [(field, count, field == whole, field in optional) for field, count in lengths.items()]
        self._read = attrgetter(*lengths)

    def check(self, given: R) -> R:
        """The report itself, or a copy in plain numbers. Raises ReportError."""
        report: Any = given
        columns: tuple[Any, ...] = self._read(report)
        if self._plain(columns) and type(report.slot) is int and type(report.learning_blocks) is int:
            return given
        plain = {
            field: amounts(field, values, 0 if optional and not length_hint(values) else count, whole)
            for (field, count, whole, optional), values in zip(self._fields, columns)
        }
        numbers = {field: _whole(field, getattr(report, field)) for field in ("slot", "learning_blocks")}
        copy: R = replace(report, **plain, **numbers)
        return copy

    def _plain(self, columns: tuple[Any, ...]) -> bool:
        most, most_whole = MAX_AMOUNT, int(MAX_AMOUNT)
        for (_, count, whole, optional), values in zip(self._fields, columns):
            if not isinstance(values, (list, tuple)) or (len(values) != count and (len(values) or not optional)):
                return False
            for index in range(len(values)):
                value = values[index]
                if type(value) is float and not whole:
                    if not 0.0 <= value <= most:
                        return False
                elif type(value) is not int or not 0 <= value <= most_whole:
                    return False
        return True


def columns_of(allocation: Any) -> list[Any]:
    """An allocation is a list with an amount for each unit, or a dataclass of such lists."""
    if isinstance(allocation, list):
        return [allocation]
    return [getattr(allocation, name) for name in _names(allocation.__class__, "")]


def applied_fields(report: Any) -> list[str]:
    return _names(report.__class__, "applied_")


@cache
def _names(kind: Any, prefix: str) -> list[str]:
    return [field.name for field in fields(kind) if field.name.startswith(prefix)]


def amounts(field: str, values: Any, count: int, whole: bool = False, least: float = 0.0) -> list[Any]:
    if not hasattr(values, "__len__") or getattr(values, "ndim", 1) != 1:
        raise ReportError(field, f"must be a list of numbers; got {values!r:.40}")
    if len(values) != count:
        if not count:
            raise ReportError(field, "the cell was not opened as reporting this; open it again, or leave it out")
        raise ReportError(field, f"expected {count} values, in the order of the cell's description; got {len(values)}")
    for index, value in enumerate(values):
        if not _is_number(value):
            raise ReportError(f"{field}[{index}]", f"must be a number; got {value!r:.40}")
        if not least <= value <= MAX_AMOUNT:
            raise ReportError(f"{field}[{index}]", f"must be from {least:g} to {MAX_AMOUNT:g}; got {value!s:.40}")
    if whole:
        return [_whole(f"{field}[{index}]", value) for index, value in enumerate(values)]
    return [float(value) for value in values]


def _whole(field: str, value: Any) -> int:
    if not (_is_number(value) and value % 1 == 0):
        raise ReportError(field, f"must be a whole number; got {value!r:.40}")
    return int(value)


def _is_number(value: object) -> bool:
    return isinstance(value, Real)
