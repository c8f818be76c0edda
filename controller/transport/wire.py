"""Converts between the proto's messages and the core's values, whose fields have the same names."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

from google.protobuf.json_format import MessageToDict

from slotwise.controller.core.cell import Mode
from slotwise.controller.core.messages import Decision, Report, Source
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import InputError, ReportError, StaleReportError, validated
from slotwise.controller.problems.edge.spec import EdgeAllocation, EdgeReport, EdgeSpec
from slotwise.controller.problems.slicing.spec import SlicingReport, SlicingSpec
from slotwise.proto.v1 import controller_pb2 as pb

MODES = {Mode.ONLINE: pb.MODE_ONLINE, Mode.SHADOW: pb.MODE_SHADOW, Mode.FROZEN: pb.MODE_FROZEN}
MODE_NAMES = {number: mode for mode, number in MODES.items()}
_SOURCES = {source.value: source for source in Source}


@dataclass
class Codec:
    """One problem's messages. Every field of its report and its allocation is a column, with a value for each unit."""

    spec: type[CellSpec]
    report: Any
    # None where the allocation is its single column.
    allocation: Callable[..., Any] | None
    # What a unit is called, and the field of the spec that lists them.
    unit: str
    units: str

    def __post_init__(self) -> None:
        self.problem = problem = self.spec.problem
        report, allocation = (
            message.DESCRIPTOR.fields_by_name[problem].message_type.fields  # type: ignore[union-attr]
            for message in (pb.Report, pb.Decision)
        )
        self.report_columns = [field.name for field in report]
        self.allocation_columns = [field.name for field in allocation]
        self._names = {field: field.name for field in report}
        self._body = attrgetter(problem)
        # proto3 can't tell an empty column from a missing one. The problem's own check names either.
        self._empty = dict.fromkeys({field.name for field in fields(self.report)} & set(self.report_columns), ())

    def read_report(self, message: pb.Report) -> Report:
        columns = self._body(message).ListFields()
        if not columns:
            raise ReportError(self.problem, f"is missing or empty, and this cell's problem is {self.problem}")
        values, names = self._empty.copy(), self._names
        for field, column in columns:
            values[names[field]] = column[:]
        report: Report = self.report(message.slot, learning_blocks=message.learning_blocks, **values)
        return report

    def write_report(self, message: pb.Report, report: Report) -> None:
        """Raises ReportError for a value that its field can't hold."""
        body, name = self._body(message), "slot"
        try:
            message.slot = report.slot
            name = "learning_blocks"
            message.learning_blocks = report.learning_blocks
            for name in self.report_columns:
                if len(column := getattr(report, name)):
                    getattr(body, name).extend(column)
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            raise ReportError(name, str(error)) from None

    def read_decision(self, message: pb.Decision) -> Decision[Any]:
        body = self._body(message)
        columns = [getattr(body, name)[:] for name in self.allocation_columns]
        return Decision(
            message.slot,
            message.apply_slot,
            message.valid_slots,
            _SOURCES[message.source],
            message.policy_version,
            self.allocation(*columns) if self.allocation else columns[0],
            message.learning_blocks,
        )

    def write_decision(self, message: pb.Decision, decision: Decision[Any]) -> None:
        message.slot = decision.slot
        message.apply_slot = decision.apply_slot
        message.valid_slots = decision.valid_slots
        message.source = decision.source  # type: ignore[assignment]
        message.policy_version = decision.policy_version
        message.learning_blocks = decision.learning_blocks
        body, allocation = self._body(message), decision.allocation
        for name in self.allocation_columns:
            getattr(body, name).extend(getattr(allocation, name) if self.allocation else allocation)

    def unit_names(self, spec: CellSpec) -> list[str]:
        return [unit.name for unit in getattr(spec, self.units)]


CODECS = {
    "slicing": Codec(SlicingSpec, SlicingReport, None, "slice", "slices"),
    "edge": Codec(EdgeSpec, EdgeReport, EdgeAllocation, "service", "services"),
}


def read_spec(message: pb.CellSpec) -> CellSpec:
    problem = message.WhichOneof("problem")
    if problem is None:
        raise InputError(f"cell: set one of {' and '.join(CODECS)}")
    envelope = MessageToDict(message, preserving_proto_field_name=True)
    body = envelope.pop(problem)
    return validated(CODECS[problem].spec, envelope | body, "cell")


def write_spec(spec: CellSpec) -> pb.CellSpec:
    body = spec.model_dump(mode="json", exclude_none=True)
    envelope = {name: body.pop(name) for name in CellSpec.model_fields if name in body}
    envelope[spec.problem] = body
    return pb.CellSpec(**envelope)


def write_error(message: pb.ReportError, error: ReportError) -> None:
    stale = isinstance(error, StaleReportError)
    message.code = pb.ERROR_CODE_STALE_REPORT if stale else pb.ERROR_CODE_INVALID_REPORT
    message.field, message.reason = error.field, error.reason


def read_error(message: pb.ReportError) -> ReportError:
    kind = StaleReportError if message.code == pb.ERROR_CODE_STALE_REPORT else ReportError
    return kind(message.field, message.reason)
