"""A report, and its form as one HTML file that loads nothing and runs nothing."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files

from jinja2 import Environment, StrictUndefined


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    # Sentences rather than numbers.
    prose: bool = False


@dataclass(frozen=True)
class Figure:
    title: str
    svg: bytes
    note: str

    @property
    def address(self) -> str:
        return f"data:image/svg+xml;base64,{b64encode(self.svg).decode()}"


@dataclass(frozen=True)
class Page:
    title: str
    notes: Sequence[str]
    sections: Sequence[Table | Figure]
    warnings: Sequence[str] = ()
    # In place of the one for a simulation.
    footer: str = ""

    def html(self) -> bytes:
        environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
        template = environment.from_string((files("slotwise.cli.reports") / "page.html").read_text("utf-8"))
        return template.render(page=self, release=version("slotwise")).encode(errors="replace")
