"""Converts between the proto's messages and the core's values, whose fields have the same names."""

import sys
from dataclasses import fields
from operator import attrgetter
from typing import Any

from google.protobuf.json_format import MessageToDict

from slotwise.controller.core.cell import Mode
from slotwise.controller.core.messages import Decision, Report, Source
from slotwise.controller.core.plugins import installed, problem_type
from slotwise.controller.core.problem import ProblemType
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import InputError, ReportError, StaleReportError, validated
from slotwise.proto.v1 import controller_pb2 as pb

MODES = {Mode.ONLINE: pb.MODE_ONLINE, Mode.SHADOW: pb.MODE_SHADOW, Mode.FROZEN: pb.MODE_FROZEN}
MODE_NAMES = {number: mode for mode, number in MODES.items()}
_SOURCES = {source.value: source for source in Source}


class Codec:
    """One problem's messages. Every field of its report and its allocation is a column, with a value for each unit."""

    def __init__(self, kind: ProblemType) -> None:
        self.spec, self.report, self.allocation = spec, report, _ = kind.spec, kind.report, kind.allocation
        self.unit, self.units = spec.unit, f"{spec.unit}s"
        self.problem = spec.problem
        columns = _columns(pb.Report, spec.problem)
        self.report_columns = _names(columns)
        self.allocation_columns = _names(_columns(pb.Decision, spec.problem))
        self._body = attrgetter(spec.problem)
        arguments = [field.name for field in fields(report)]
        self._learning_blocks_at = arguments.index("learning_blocks")
        self._places: dict[Any, int] = {column: arguments.index(column.name) for column in columns}
        self._no_arguments: list[Any] = [()] * (len(columns) + 2)

    def read_report(self, message: pb.Report) -> Report:
        columns: list[Any] = self._body(message).ListFields()
        # proto3 can't tell an empty column from a missing one. The problem's own check names either.
        if not columns:
            raise ReportError(self.problem, f"is missing or empty, and this cell's problem is {self.problem}")
        arguments = self._no_arguments[:]
        arguments[0], arguments[self._learning_blocks_at] = message.slot, message.learning_blocks
        for column in columns:
            arguments[self._places[column[0]]] = column[1][:]
        report = self.report(*arguments)
        if features := message.features:
            report.features = {name: given.values[:] for name, given in features.items()}
        checked: Report = report
        return checked

    def write_report(self, message: pb.Report, report: Any) -> None:
        """Raises ReportError for a value that its field can't hold."""
        body, name = self._body(message), "slot"
        try:
            message.slot = report.slot
            name = "learning_blocks"
            message.learning_blocks = report.learning_blocks
            for name in self.report_columns:
                if len(column := getattr(report, name)):
                    getattr(body, name).extend(column)
            name = "features"
            if report.features:
                for feature, values in report.features.items():
                    message.features[feature].values.extend(values if hasattr(values, "__len__") else [values])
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


def _columns(message: Any, problem: str) -> list[Any]:
    return list(message.DESCRIPTOR.fields_by_name[problem].message_type.fields)


def _names(columns: list[Any]) -> list[str]:
    """Interned, since Python looks such names up faster."""
    return [sys.intern(column.name) for column in columns]


CODECS = {
    field.name: Codec(problem_type(field.name))
    for field in pb.CellSpec.DESCRIPTOR.oneofs_by_name["problem"].fields
    if field.name in installed("problems")
}


def read_spec(message: pb.CellSpec) -> CellSpec:
    problem = message.WhichOneof("problem")
    if problem not in CODECS:
        raise InputError(f"cell: set one of {', '.join(CODECS)}")
    envelope = MessageToDict(message, preserving_proto_field_name=True)
    body = envelope.pop(problem)
    return validated(CODECS[problem].spec, envelope | body, "cell")


def write_spec(spec: CellSpec) -> pb.CellSpec:
    if spec.problem not in CODECS:
        raise InputError(f"the protocol has no messages for the {spec.problem} problem; run it in your own process")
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
