"""Errors that are the user's to fix. Each message names the cause, and is shown without a traceback."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from traceback import extract_tb
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

M = TypeVar("M", bound=BaseModel)


class SlotwiseError(Exception):
    """Something that the user or the caller can put right."""


class InputError(SlotwiseError):
    """A setting, cell description, scenario or trace can't be used."""


class ReportError(SlotwiseError):
    """A report is malformed. The cell is left as it was."""

    def __init__(self, field: str, reason: str) -> None:
        super().__init__(field, reason)
        self.field = field
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.field}: {self.reason}"


class StaleReportError(ReportError):
    """A report arrived after a later one, so a decision for it would be of no use."""


@contextmanager
def naming_fields(source: str) -> Iterator[None]:
    """Turn pydantic's error into one that names the source and each field at fault."""
    try:
        yield
    except ValidationError as error:
        faults = []
        # A list whose items are all at fault is also called too short, which would mislead.
        for fault in [each for each in error.errors() if each["type"] != "too_short"] or error.errors():
            path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
            reason = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
            faults.append(f"{path.lstrip('.')}: {reason.removeprefix('Value error, ')}".removeprefix(": "))
        raise InputError(f"{source}: {'; '.join(faults[:8])}") from None


def validated(model: type[M], data: Mapping[str, Any], source: str) -> M:
    with naming_fields(source):
        return model.model_validate(data)


def with_place(error: Exception) -> str:
    """An exception of a plug-in, with where it was raised."""
    return repr(error)[:300] + "".join(f" at {at.filename}:{at.lineno}" for at in extract_tb(error.__traceback__)[-1:])


@contextmanager
def naming_plug_in(name: str) -> Iterator[None]:
    try:
        yield
    except SlotwiseError:
        raise
    except Exception as error:
        raise InputError(f"the plug-in {name!r} could not be loaded: {with_place(error)}") from None


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the import of an optional library, to say which extra installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs {error.name}: install Slotwise with the '{extra}' extra (pip install '.[{extra}]')"
        ) from None
