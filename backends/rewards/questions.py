"""An outcome together with whose it is and when it happened: as text for the judge, and as a row for the reward model.

A row is the outcome's columns, the unit's sizes, the cell's declared features, then NAME, SLA and HOUR.
"""

import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from slotwise.backends.rewards.prompt import quote
from slotwise.controller.core.extras import CONTEXT_COLUMNS, EXACT, name_key
from slotwise.controller.core.messages import Floats
from slotwise.controller.core.plugins import Context
from slotwise.controller.core.problem import AnyProblem
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.problems.wording import Wording

# Digests of the unit's name and of its SLA, and the time of day in hours.
NAME, SLA, HOUR = CONTEXT = (-3, -2, -1)
# The times at which made-up outcomes are set.
DAY, NIGHT = 14.0, 3.0


class Unit(NamedTuple):
    cell: str
    name: str
    sla: str
    sizes: tuple[float, ...]

    @property
    def digests(self) -> list[int]:
        """Small enough to be exact in float32."""
        return [zlib.crc32(text.encode()) % 2**23 for text in (self.name, self.sla)]


def named_in(intent: str, units: Sequence[Unit]) -> list[Unit]:
    """The units that it singles out. Only ASCII joins words, since other scripts may put no spaces between them."""
    word = "(?<![a-z0-9_]){}(?![a-z0-9_])".format
    return [unit for unit in units if len(units) > 1 and re.search(word(re.escape(unit.name.lower())), intent.lower())]


class Question(NamedTuple):
    unit: Unit
    row: Floats
    # None if the outcome is made up.
    slot: int | None = None

    def recast(self, unit: Unit | None = None, hour: float | None = None) -> "Question":
        """The same outcome, as another unit's or at another time."""
        unit = unit or self.unit
        context = [*unit.digests, self.row[HOUR] if hour is None else hour]
        return Question(unit, np.array([*self.row[:NAME], *context], np.float32))


class Questions:
    """Makes and reads the questions of one problem, for cells that declare these features."""

    def __init__(self, wording: Wording, unit: str, declared: Sequence[str]) -> None:
        self.wording, self.unit = wording, unit
        self._declared = declared
        # Where the outcome and sizes end.
        self._end = NAME - len(declared)

    def text(self, question: Question) -> str:
        unit, row, _ = question
        hours, minutes = divmod(int(row[HOUR] * 60 + 0.01) % 1440, 60)
        context = (
            f"{self.unit}: {quote(unit.name)}",
            *[f"its SLA: {unit.sla}"] * bool(unit.sla),
            f"time of day: {hours:02}:{minutes:02}",
            *(f"{quote(name)}: {value:.4g}" for name, value in zip(self._declared, row[self._end :])),
        )
        return "\n".join([*(context if unit.name else ()), self.wording.describe(row[: self._end])])

    def features(self, rows: Floats) -> list[Floats]:
        return [*self.wording.features(rows[:, : self._end]), *np.arcsinh(rows[:, self._end : NAME]).T]

    def example(self, unit: Unit, rng: np.random.Generator) -> Question:
        """The demand is made up, so the unit's SLA may not fit it, and is left out."""
        unit = unit._replace(sla="")
        row = [*self.wording.example(rng), *unit.sizes, *[0] * len(self._declared), *unit.digests, DAY]
        return Question(unit, np.array(row, np.float32))

    def serve(self, question: Question, multiples: ArrayLike) -> Question:
        """The same demand, granted these multiples of its need: one, or one for each resource."""
        row, each = question.row.copy(), np.full(len(self.wording.RESOURCES), multiples, np.float32)
        row[: self._end] = self.wording.serve(row[: self._end], each)
        return Question(question.unit, row)


class OutcomeReader:
    """Turns the outcomes in one learner's samples, which end in keys of names, into rows and questions."""

    def __init__(self, context: Context[AnyProblem], wording: Wording) -> None:
        self._cells, self._wording = context.cells, wording
        self._width = width = len(context.problem.outcome_columns)
        self.declared = context.columns[width : -len(CONTEXT_COLUMNS)]
        # Stands in for a unit that is no longer open, and for any whose outcomes come with no context.
        self._unknown = Unit("", "", "", tuple(wording.sizes(context.problem.spec, 0)))
        self._specs: list[CellSpec] | None = None

    def units(self, spec: CellSpec) -> list[Unit]:
        sla, sizes = self._wording.sla, self._wording.sizes
        names = enumerate(spec.unit_names)
        return [Unit(spec.cell_id, name, sla(spec, index), tuple(sizes(spec, index))) for index, name in names]

    def rows(self, outcomes: Floats) -> Floats:
        """[row, columns]"""
        outcomes = self._with_context(outcomes)
        places = self._places(outcomes)
        constants, (_, _, hour, _, _) = self._constants[places], outcomes[:, -len(CONTEXT_COLUMNS) :].T
        declared = outcomes[:, self._width : -len(CONTEXT_COLUMNS)]
        return np.column_stack([outcomes[:, : self._width], constants[:, :-2], declared, constants[:, -2:], hour])

    def questions(self, outcomes: Floats) -> list[Question]:
        outcomes = self._with_context(outcomes)
        slots = (outcomes[:, -2:].astype(np.int64) @ [EXACT, 1]).tolist()
        places = self._places(outcomes).tolist()
        return [Question(self._units[place], *rest) for place, *rest in zip(places, self.rows(outcomes), slots)]

    def _with_context(self, outcomes: Floats) -> Floats:
        """A checkpoint of format 1 has none, nor has a policy that lays out its own samples."""
        missing = len(self.declared) + len(CONTEXT_COLUMNS)
        return outcomes if outcomes.shape[1] > self._width else np.pad(outcomes, ((0, 0), (0, missing)))

    def _places(self, outcomes: Floats) -> NDArray[np.intp]:
        if (specs := list(self._cells.values())) != self._specs:
            units = [unit for spec in specs for unit in self.units(spec)]
            by_key = {0: self._unknown} | {name_key(unit.cell) * EXACT + name_key(unit.name): unit for unit in units}
            self._specs, self._keys = specs, np.array(sorted(by_key))
            self._units = [by_key[key] for key in sorted(by_key)]
            self._constants = np.array([[*unit.sizes, *unit.digests] for unit in self._units], np.float32)
        cell, unit = outcomes[:, -len(CONTEXT_COLUMNS) :].T[:2].astype(np.int64)
        keys = cell * EXACT + unit
        places = np.searchsorted(self._keys, keys, side="right") - 1
        return np.where(self._keys[places] == keys, places, 0)
