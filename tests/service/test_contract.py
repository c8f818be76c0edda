import json
import shutil
import subprocess
import sys
from dataclasses import fields
from importlib import import_module

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from grpc_health.v1 import health_pb2, health_pb2_grpc

from slotwise.controller.core.messages import Decision, Source
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import ReportError, StaleReportError
from slotwise.controller.problems.edge.spec import EdgeAllocation, ServiceSpec
from slotwise.controller.problems.slicing.spec import QosPoint, SliceSpec
from slotwise.controller.transport.channel import RefusedError
from slotwise.controller.transport.wire import CODECS, read_spec, write_spec
from slotwise.proto.v1 import controller_pb2 as pb
from slotwise.proto.v1 import edge_pb2, slicing_pb2
from slotwise.simulator.scenario import bundled, load_scenario
from support.history import marked_report, marked_spec
from support.needs import ROOT, program

PROTOS = sorted(path.name for path in (ROOT / "proto/v1").glob("*.proto"))


@pytest.fixture
def protos(tmp_path):
    """The .proto files at the path by which they import each other."""
    (tmp_path / "slotwise/proto/v1").mkdir(parents=True)
    for name in PROTOS:
        shutil.copy(ROOT / "proto/v1" / name, tmp_path / "slotwise/proto/v1")
    shutil.copy(ROOT / "proto/buf.yaml", tmp_path)
    return tmp_path


def test_buf_finds_nothing_to_say(protos):
    linted = subprocess.run([program("buf"), "lint"], cwd=protos, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


def test_the_stubs_match_the_protos(protos):
    names = [f"slotwise/proto/v1/{name}" for name in PROTOS]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", "-I.", "-oset", *names], cwd=protos, check=True)
    for file in FileDescriptorSet.FromString((protos / "set").read_bytes()).file:
        module = file.name.removesuffix(".proto").replace("/", ".")
        for message in file.message_type:
            for field in [*message.field, *(field for nested in message.nested_type for field in nested.field)]:
                field.ClearField("json_name")
        assert FileDescriptorProto.FromString(import_module(f"{module}_pb2").DESCRIPTOR.serialized_pb) == file
        for service in file.service:
            servicer = getattr(import_module(f"{module}_pb2_grpc"), f"{service.name}Servicer")
            assert {name for name in vars(servicer) if name[0] != "_"} == {method.name for method in service.method}


def test_the_protos_fields_are_the_cores():
    def names(message):
        return set(message.DESCRIPTOR.fields_by_name)

    assert names(pb.CellSpec) == set(CellSpec.model_fields) | {"slicing", "edge", "quota"}
    for model, message in [(SliceSpec, slicing_pb2), (QosPoint, slicing_pb2), (ServiceSpec, edge_pb2)]:
        assert set(model.model_fields) == names(getattr(message, model.__name__))
    for problem, codec in CODECS.items():
        own = set(codec.spec.model_fields) - set(CellSpec.model_fields)
        assert own == names(getattr(pb.CellSpec(), problem))
        assert {field.name for field in fields(codec.report)} == {
            "slot",
            "learning_blocks",
            "features",
            *codec.report_columns,
        }
    assert [field.name for field in fields(EdgeAllocation)] == CODECS["edge"].allocation_columns
    assert all(pb.Source.Value(f"SOURCE_{source.name}") == source for source in Source)


@pytest.mark.parametrize("scenario", bundled())
def test_specs_reports_and_decisions_cross_the_wire_unchanged(scenario):
    world = load_scenario(scenario).world(0)
    codec, report, decision = CODECS[world.spec.problem], pb.Report(), pb.Decision()
    assert read_spec(write_spec(world.spec)) == world.spec

    sent = world.step(7, world.fallback(), 0)
    codec.write_report(report, sent)
    received = codec.read_report(report)
    assert received.slot == 7
    assert all(list(getattr(received, name)) == list(getattr(sent, name)) for name in codec.report_columns)

    decided = Decision(7, 8, 4, Source.GUARD, 3, world.fallback(), 2)
    codec.write_decision(decision, decided)
    assert codec.read_decision(decision) == decided


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"backlog_bytes": [1, float("nan")]}, "backlog_bytes[1]"),
        ({"served_bytes": [-1, 0]}, "served_bytes[0]"),
        ({"served_bytes": []}, "served_bytes"),
        ({"applied_blocks": [15, 15]}, "applied_blocks"),
        ({"applied_blocks": [-1, 1]}, "applied_blocks"),
        ({"lost_bytes": [0, 0]}, "lost_bytes"),
        ({"slot": -1}, "slot"),
    ],
)
def test_a_malformed_report_gets_an_error_naming_the_field_and_the_stream_goes_on(ruled, connect, change, field):
    client = connect(ruled)
    cell, other = client.open(marked_spec(f"bad {change}")), client.open(marked_spec(f"good {change}"))
    bad = marked_report(1)
    for name, value in change.items():
        setattr(bad, name, value)
    refused, decided = client.decide_many([(cell, bad), (other, marked_report(1))])
    assert isinstance(refused, ReportError)
    assert refused.field == field
    assert decided.slot == 1
    assert cell.decide(marked_report(1)).apply_slot == 2
    assert client.reconnects == 0


def test_repeats_gaps_and_overtaken_reports_have_their_documented_results(ruled, connect):
    client = connect(ruled)
    cell = client.open(marked_spec("order"))
    assert cell.decide(marked_report(10)) == cell.decide(marked_report(10))
    assert cell.decide(marked_report(20)).apply_slot == 21
    with pytest.raises(StaleReportError):
        cell.decide(marked_report(19))
    counts = client.status("order").cells[0].counts
    assert [counts[name] for name in ("decisions", "repeats", "gaps", "stale_reports")] == [2, 1, 1, 1]
    assert client.open(marked_spec("order")).decide(marked_report(19)).slot == 19


def test_one_unary_message_carries_cells_of_both_problems_and_answers_each_in_order(ruled, connect):
    client, edge = connect(ruled), load_scenario("edge-paper").world(0)
    client.open(marked_spec("unary"))
    client.open(edge.spec)
    request = pb.DecideRequest(sequence=9)
    for cell_id in ("unary", "nobody", edge.spec.cell_id):
        CODECS["slicing"].write_report(request.reports.add(cell_id=cell_id), marked_report(1))
    CODECS["edge"].write_report(request.reports.add(cell_id=edge.spec.cell_id), edge.step(0, edge.fallback(), 0))
    response = client.call(client.controller.Decide, request)
    assert response.sequence == 9
    assert [each.WhichOneof("result") for each in response.decisions] == ["slicing", "error", "error", "edge"]
    assert response.decisions[1].error.code == pb.ERROR_CODE_CELL_NOT_OPEN
    assert response.decisions[2].error.field == "edge"


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ({"cell_id": "x"}, "set one of slicing, edge"),
        ({"cell_id": "x", "slicing": {"block_bytes": 1, "slices": [{"name": "a"}]}}, "blocks"),
        ({"cell_id": "x", "slicing": {"blocks": 1, "block_bytes": float("nan"), "slices": [{}]}}, r"slices\[0\].name"),
        ({"cell_id": "x", "slicing": {"blocks": 1, "block_bytes": 1, "slices": [{"name": "a"}] * 257}}, "256"),
        ({"cell_id": "a\nb", "slicing": {"blocks": 1, "block_bytes": 1, "slices": [{"name": "a"}]}}, "cell_id"),
    ],
)
def test_a_bad_description_is_refused_with_the_field(ruled, connect, cell, words):
    client = connect(ruled)
    with pytest.raises(RefusedError, match=words) as refused:
        client.call(client.controller.OpenCell, pb.OpenCellRequest(cell=cell))
    assert refused.value.code is grpc.StatusCode.INVALID_ARGUMENT


def test_health_is_served_by_grpc_and_on_every_http_path(ruled):
    with grpc.insecure_channel(ruled.address) as channel:
        for name in ("", "slotwise.proto.v1.ControllerService", "slotwise.storage"):
            answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=name), timeout=30)
            assert answer.status == answer.SERVING
    for path in ("/healthz", "/readyz", "/ric/v1/health/alive", "/ric/v1/health/ready"):
        status, body = ruled.get(path)
        assert (status, json.loads(body)) == (200, {"alive": True, "ready": True, "faults": {}})
    assert "slotwise_decisions_total" in ruled.get("/ric/v1/metrics")[1]
    assert ruled.get("/other")[0] == 404


def test_grpcurl_needs_nothing_but_reflection(ruled):
    def grpcurl(method, message):
        command = [program("grpcurl"), "-plaintext", "-d", json.dumps(message), ruled.address]
        return json.loads(subprocess.check_output([*command, f"slotwise.proto.v1.ControllerService/{method}"]))

    grpcurl(
        "OpenCell", {"cell": {"cell_id": "c", "slicing": {"blocks": 4, "block_bytes": 9, "slices": [{"name": "a"}]}}}
    )
    report = {"cell_id": "c", "slicing": {"applied_blocks": [4], "backlog_bytes": [90], "served_bytes": [36]}}
    assert grpcurl("Decide", {"reports": [report]})["decisions"][0]["slicing"] == {"blocks": [4]}
