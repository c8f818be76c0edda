"""Whether what a cell applies is what was decided, and if not, why."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from slotwise.controller.check.finding import FAULTY, NOTABLE, Finding
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.transport.wire import CODECS
from slotwise.proto.v1.transitions_pb2 import LogRecord

LEAST_PAIRS = 5
LONGEST_DELAY_SLOTS = 64
# An applied amount is the decided one to within this share, which allows for a kernel's rounding.
ROUNDING = 0.01


def control(spec: CellSpec, records: Sequence[LogRecord], steps: Sequence[int]) -> Iterator[Finding]:
    """`steps` are the slots from each record to the next. Repeated reports have been left out."""
    history = _History(spec, records, steps)
    decisions, _ = history.pairs(spec.control_delay_slots)
    if len(decisions) < LEAST_PAIRS:
        return
    if (share := 1 - history.agreement(spec.control_delay_slots)) > NOTABLE:
        seen = f"In {share:.0%} of slots, what was applied was not the decision."
        yield Finding("applied", seen, history.remedy(nearly_all=1 - min(FAULTY, share / 2)), share > FAULTY)
    granted = sum(records[index].decision.learning_blocks for index in decisions)
    if granted and not any(record.report.learning_blocks for record in records):
        remedy = "Report the learning_blocks that were applied. Only they pay for samples, so nothing is being learned."
        yield Finding("applied", f"Learning was granted {granted:,} blocks, and none was reported.", remedy)


class _History:
    def __init__(self, spec: CellSpec, records: Sequence[LogRecord], steps: Sequence[int]) -> None:
        self._records, self._delay = records, spec.control_delay_slots
        self._names = names = CODECS[spec.problem].allocation_columns
        bodies = [(getattr(each.report, spec.problem), getattr(each.decision, spec.problem)) for each in records]
        # A share may be rounded to whole blocks or percent.
        step = max(1 / getattr(spec, "blocks", 100), 0.01) * (1 + ROUNDING)
        self._steps = np.array([[step * name.endswith("_share")] for name in names])
        # [record, column, unit]
        self._applied = np.array([[getattr(report, f"applied_{name}") for name in names] for report, _ in bodies])
        self._decided = np.array([[getattr(decision, name) for name in names] for _, decision in bodies])
        # Slots are counted on from the first, since their numbers may wrap.
        self._index_of = {slot: index for index, slot in enumerate(accumulate(steps, initial=0))}

    def pairs(self, delay: int) -> tuple[list[int], list[int]]:
        """The records of decisions, and those of the slots that they would apply in."""
        index_of = self._index_of
        slots = [slot for slot in index_of if slot + 1 + delay in index_of]
        return [index_of[slot] for slot in slots], [index_of[slot + 1 + delay] for slot in slots]

    def agreement(self, delay: int, *, in_any_order: bool = False) -> float:
        return float(self._matches(delay, in_any_order=in_any_order).all(axis=(1, 2)).mean())

    def remedy(self, nearly_all: float) -> str:
        decisions, reports = self.pairs(self._delay)
        constant = (self._applied == self._applied[0]).all()
        # A delay that is nearly as long as the watch pairs so few slots that they may agree by chance.
        least = max(len(decisions) // 2, LEAST_PAIRS)
        delays = [delay for delay in range(LONGEST_DELAY_SLOTS + 1) if len(self.pairs(delay)[0]) >= least]
        best = max(delays, key=self.agreement, default=self._delay)
        if not constant and self.agreement(best) > nearly_all:
            return f"Decisions apply {best + 1} slots after their report: set control_delay_slots = {best}."
        if self.agreement(self._delay, in_any_order=True) > nearly_all:
            return "The amounts are right, in another order. Use the order of the cell's description."
        if constant:
            return "What is applied never changes: decisions are not put into effect, as in a dry run."
        differs = ~self._matches(self._delay)
        column = differs.sum(axis=(0, 2)).argmax()
        first = differs[:, column].any(axis=1).argmax()
        applied, decided = self._applied[reports[first], column], self._decided[decisions[first], column]
        return (
            f"In slot {self._records[reports[first]].report.slot}, applied_{self._names[column]} was "
            f"{applied.tolist()} for {decided.tolist()}. See that decisions take effect, and report what was granted, "
            "not what was used."
        )

    def _matches(self, delay: int, *, in_any_order: bool = False) -> NDArray[np.bool_]:
        decisions, reports = self.pairs(delay)
        applied, decided = self._applied[reports], self._decided[decisions]
        if in_any_order:
            applied, decided = np.sort(applied), np.sort(decided)
        return np.asarray(np.abs(applied - decided) <= np.maximum(ROUNDING * decided, self._steps))
