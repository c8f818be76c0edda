"""What a stretch of a cell's reports and answers says about its side: fields, slot numbers, timing and control."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from statistics import median
from typing import Any

import numpy as np

from slotwise.controller.check.amounts import Table, edge_amounts, slicing_amounts
from slotwise.controller.check.finding import Finding
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.problems.edge.spec import EdgeSpec
from slotwise.controller.problems.slicing.spec import SlicingSpec
from slotwise.controller.transport.wire import CODECS, read_spec
from slotwise.proto.v1.controller_pb2 import ERROR_CODE_STALE_REPORT
from slotwise.proto.v1.transitions_pb2 import LogRecord
from slotwise.proto.v1.watch_pb2 import WatchResponse

# Fewer reports than this prove nothing about numbering, timing or units.
LEAST_REPORTS = 10
# A real cell misses a slot now and then. Up to the first share, that goes unsaid; from the second it is a fault.
NOTABLE, FAULTY = 0.02, 0.2
LONGEST_DELAY_SLOTS = 64
# An applied amount is the decided one to within this share, which allows for a kernel's rounding.
ROUNDING = 0.01


def diagnose(watched: WatchResponse) -> list[Finding]:
    spec, records = read_spec(watched.cell), list(watched.records)
    findings = list(_refusals(records))
    accepted = [record for record in records if record.decision.source]
    if not records:
        remedy = "Start the caller, or watch for longer with --seconds."
        if watched.unknown_cell_reports:
            remedy = (
                f"Meanwhile {watched.unknown_cell_reports:,} reports came for a cell that is not open. Send the same "
                "cell_id, token and slotwise-instance as in OpenCell."
            )
        return [Finding("reports", "No report came.", remedy)]
    if len(accepted) < LEAST_REPORTS:
        seen = f"Only {len(accepted)} reports were accepted, too few to check the rest."
        return [*findings, Finding("reports", seen, "Watch for longer with --seconds.")]

    modulus = spec.slot_modulus or 2**64
    steps = [(after.report.slot - before.report.slot) % modulus for before, after in pairwise(accepted)]
    findings += _numbering(accepted, steps, modulus)
    findings += _timing(spec, accepted, steps)
    fresh = [record for record, step in zip(accepted, [1, *steps]) if step]
    if len(fresh) >= LEAST_REPORTS:
        codec = CODECS[spec.problem]
        table = Table(
            {
                name: np.array([getattr(getattr(r.report, spec.problem), name) for r in fresh], float)
                for name in codec.report_columns
            },
            np.array([step == 1 for step in steps if step]),
            codec.unit_names(spec),
        )
        findings += _control(spec, fresh, modulus)
        if isinstance(spec, SlicingSpec):
            findings += slicing_amounts(spec, table)
        elif isinstance(spec, EdgeSpec):
            findings += edge_amounts(spec, table)
    return sorted(findings, key=lambda finding: not finding.fault)


def _refusals(records: Sequence[LogRecord]) -> Iterator[Finding]:
    errors = [record.decision.error for record in records if not record.decision.source]
    counts = Counter((error.code, error.field) for error in errors)
    for (code, field), error in list({(error.code, error.field): error for error in errors}.items())[:8]:
        seen = f"{counts[code, field]:,} of {len(records):,} reports were refused. {field}: {error.reason}."
        if code == ERROR_CODE_STALE_REPORT:
            yield Finding("slots", seen, "Send reports in order. If the number wraps, set slot_modulus.")
        else:
            yield Finding("slots" if field == "slot" else "fields", seen, "A refused report gets no decision.")


def _numbering(records: Sequence[LogRecord], steps: Sequence[int], modulus: int) -> Iterator[Finding]:
    counts, slots = Counter(steps), [record.report.slot for record in records]
    if counts[0] == len(steps):
        yield Finding("slots", f"Every report has slot {slots[0]}.", "Count up by one. A repeat gets the old decision.")
        return
    if (share := counts[0] / len(steps)) > NOTABLE:
        remedy = "Send one report a slot. If this is a frame number, send frame * slots_a_frame + slot."
        yield Finding("slots", f"{share:.0%} of reports repeat the slot before.", remedy, share > FAULTY)
    falls = [(before, after) for before, after, step in zip(slots, slots[1:], steps) if step > modulus // 2]
    if falls:
        before, after = max(falls)
        remedy = f"If it wraps there, open the cell with slot_modulus = {before + 1}; if that is under 256, count on."
        yield Finding("slots", f"The slot number fell from {before} to {after}.", remedy)
    jumps = [step for step in steps if 1 < step <= modulus // 2]
    if jumps and not counts[1]:
        remedy = (
            "Count reports, not time or radio slots, and set slot_seconds to their period. Else nothing is learned."
        )
        yield Finding("slots", f"The slot number rises by about {median(jumps):,.0f}, never by 1.", remedy)
    elif (share := len(jumps) / len(steps)) > NOTABLE:
        remedy = "No sample is made across a gap. Report every slot, idle and uplink ones too, or lengthen the slot."
        yield Finding("slots", f"{share:.0%} of reports come after a gap.", remedy, share > FAULTY)


def _timing(spec: CellSpec, records: Sequence[LogRecord], steps: Sequence[int]) -> Iterator[Finding]:
    times = [after.time_seconds - before.time_seconds for before, after in pairwise(records)]
    # The usual step is one report's worth, whatever the caller counts in.
    usual = max(median(steps), 1)
    spans = [(took, step / usual) for took, step in zip(times, steps) if step < 2**32 and step <= 1000 * usual]
    slots = sum(span for _, span in spans)
    period = sum(took for took, _ in spans) / slots if slots else spec.slot_seconds
    if not 2 / 3 < period / spec.slot_seconds < 3 / 2:
        seen = f"A slot takes {period:.3g} s, but slot_seconds is {spec.slot_seconds:g}."
        yield Finding(
            "timing", seen, "Give the time between reports, in seconds. A simulation in lock-step may differ."
        )
    late = sum(record.report.late_decisions for record in records[1:])
    if (share := late / len(records)) > NOTABLE:
        remedy = "Use the stream and not unary calls, raise control_delay_slots, or embed the controller."
        yield Finding(
            "timing", f"{min(share, 1):.0%} of decisions missed the caller's deadline.", remedy, share > FAULTY
        )


def _control(spec: CellSpec, records: Sequence[LogRecord], modulus: int) -> Iterator[Finding]:
    problem, names = spec.problem, CODECS[spec.problem].allocation_columns
    # [report, column, unit]
    applied = np.array([[getattr(getattr(r.report, problem), f"applied_{name}") for name in names] for r in records])
    decided = np.array([[getattr(getattr(r.decision, problem), name) for name in names] for r in records])
    # Slots counted on from the first, since their numbers may wrap.
    slots = [*accumulate(((b.report.slot - a.report.slot) % modulus for a, b in pairwise(records)), initial=0)]
    place = {slot: index for index, slot in enumerate(slots)}

    def pairs(delay: int) -> list[tuple[int, int]]:
        return [(index, place[slot + 1 + delay]) for index, slot in enumerate(slots) if slot + 1 + delay in place]

    def agreement(delay: int, arrange: Callable[[Any], Any] = np.asarray) -> float:
        if len(joined := pairs(delay)) < LEAST_REPORTS // 2:
            return 0.0
        decisions, reports = map(list, zip(*joined))
        same = np.isclose(arrange(applied[reports]), arrange(decided[decisions]), ROUNDING, 0)
        return float(same.all(axis=(1, 2)).mean())

    delay = spec.control_delay_slots
    if len(joined := pairs(delay)) < LEAST_REPORTS // 2:
        return
    if (share := 1 - agreement(delay)) > NOTABLE:
        best = max(range(LONGEST_DELAY_SLOTS + 1), key=agreement)
        nearly_all = 1 - min(FAULTY, share / 2)
        if agreement(best) > nearly_all:
            remedy = f"Decisions apply {best + 1} slots after their report: set control_delay_slots = {best}."
        elif agreement(delay, np.sort) > nearly_all:
            remedy = "The amounts are right, in another order. Use the order of the cell's description."
        elif (applied == applied[0]).all():
            remedy = "What is applied never changes: decisions are not put into effect, as in a dry run."
        else:
            differs = ~np.isclose(applied[[b for _, b in joined]], decided[[a for a, _ in joined]], ROUNDING, 0)
            column = differs.sum(axis=(0, 2)).argmax()
            index, later = joined[differs[:, column].any(axis=1).argmax()]
            remedy = (
                f"In slot {records[later].report.slot}, applied_{names[column]} was {applied[later, column].tolist()} "
                f"for {decided[index, column].tolist()}. See that decisions take effect, and report what was granted, "
                "not what was used."
            )
        yield Finding(
            "applied", f"In {share:.0%} of slots, what was applied was not the decision.", remedy, share > FAULTY
        )
    granted = sum(records[index].decision.learning_blocks for index, _ in joined)
    if granted and not any(record.report.learning_blocks for record in records):
        remedy = "Report the learning_blocks that were applied. Only they pay for samples, so nothing is being learned."
        yield Finding("applied", f"Learning was granted {granted:,} blocks, and none was reported.", remedy)
