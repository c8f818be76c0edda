"""What a stretch of a cell's reports and answers says about its side: fields, slot numbers, timing and control."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

import numpy as np

from slotwise.controller.check.amounts import Table
from slotwise.controller.check.control import control
from slotwise.controller.check.finding import FAULTY, NOTABLE, Finding
from slotwise.controller.core.plugins import problem_type
from slotwise.controller.core.problem import resolve
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.transport.wire import CODECS, read_spec
from slotwise.proto.v1.controller_pb2 import ERROR_CODE_STALE_REPORT
from slotwise.proto.v1.transitions_pb2 import LogRecord
from slotwise.proto.v1.watch_pb2 import WatchResponse

# Fewer reports than this prove nothing about numbering, timing or units.
LEAST_REPORTS = 10
MOST_REFUSALS = 8


def diagnose(watched: WatchResponse, seconds: float = math.inf) -> list[Finding]:
    """`seconds` is how long the cell was watched."""
    spec, records = read_spec(watched.cell), list(watched.records)
    if not records:
        remedy = "Start the caller, or watch for longer with --seconds."
        if watched.unknown_cell_reports:
            remedy = (
                f"Meanwhile {watched.unknown_cell_reports:,} reports came for a cell that is not open. Send the same "
                "cell_id, token and slotwise-instance as in OpenCell."
            )
        return [
            Finding(
                "reports",
                "No report came.",
                remedy,
                bool(watched.unknown_cell_reports) or seconds > 2 * spec.slot_seconds,
            )
        ]
    remedy = "Apply each decision, and report that slot's own counters."
    findings = [
        *_refusals(records),
        *(Finding("applied", f"The service says: {fault}.", remedy) for fault in watched.caller_faults),
    ]
    accepted = [record for record in records if record.decision.source]
    if len(accepted) < LEAST_REPORTS:
        seen = f"Only {len(accepted)} reports were accepted, too few to check the rest."
        return [*findings, Finding("reports", seen, "Watch for longer with --seconds.", False)]

    modulus = spec.slot_modulus or 2**64
    steps = [(after.report.slot - before.report.slot) % modulus for before, after in pairwise(accepted)]
    findings += _numbering(accepted, steps, modulus)
    findings += _timing(spec, accepted, steps)
    fresh = [record for record, step in zip(accepted, [1, *steps]) if step]
    if len(fresh) >= LEAST_REPORTS:
        steps = [step for step in steps if step]
        findings += control(spec, fresh, steps)
        findings += _amounts(spec, fresh, steps)
    return sorted(findings, key=lambda finding: not finding.fault)


def _amounts(spec: CellSpec, records: Sequence[LogRecord], steps: Sequence[int]) -> Iterator[Finding]:
    codec, reports = CODECS[spec.problem], [getattr(record.report, spec.problem) for record in records]
    columns = {name: np.array([getattr(each, name) for each in reports], float) for name in codec.report_columns}
    table = Table(columns, np.array([step == 1 for step in steps]), spec.unit_names)
    if diagnose_amounts := resolve(problem_type(spec.problem).diagnose):
        yield from diagnose_amounts(spec, table)


def _refusals(records: Sequence[LogRecord]) -> Iterator[Finding]:
    errors = [record.decision.error for record in records if not record.decision.source]
    counts = Counter((error.code, error.field) for error in errors)
    for (code, field), error in list({(error.code, error.field): error for error in errors}.items())[:MOST_REFUSALS]:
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
    moves = list(zip(pairwise(slots), steps))
    falls = [(before, after) for (before, after), step in moves if after < before and step > modulus // 2]
    if falls:
        before, after = max(falls)
        remedy = f"If it wraps there, open the cell with slot_modulus = {before + 1}; if that is under 256, count on."
        yield Finding("slots", f"The slot number fell from {before} to {after}.", remedy)
    jumps = [step for move, step in moves if step > 1 and move not in falls]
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
