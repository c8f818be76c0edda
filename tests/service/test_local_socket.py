import json
import os
import resource
import socket
import stat
import time
from contextlib import ExitStack, closing

import pytest
from grpc import StatusCode as Code

from slotwise.controller.errors import SlotwiseError
from slotwise.controller.settings.network import ClientSettings
from slotwise.controller.transport.channel import RefusedError
from slotwise.controller.transport.local import FD_SETSIZE, HEADER, LocalCallSocket
from slotwise.proto.v1 import controller_pb2 as pb
from slotwise.proto.v1.admin_pb2 import SetModeRequest
from slotwise.proto.v1.local_pb2 import LocalCall
from support.history import Witness, marked_report, marked_spec
from support.service import eventually

STREAM = "/slotwise.proto.v1.ControllerService/DecideStream"


def local(service):
    return f"local:{service.state_dir}/socket"


def raw(service, method=STREAM):
    return closing(LocalCallSocket(f"{service.state_dir}/socket", method, (), time.monotonic() + 30))


def refusal(call):
    with pytest.raises(RefusedError) as refused:
        call()
    return refused.value.code, str(refused.value)


def test_both_transports_give_the_same_decisions_errors_and_metrics(ruled, connect):
    seen = []
    for name, address in (("far", ruled.address), ("near", local(ruled))):
        client = connect(address)
        witness = Witness(client, name, mischief=0.2, control_delay_slots=1)
        witness.run(200)
        (error,) = client.decide_many([(witness.cell, marked_report(10**6, applied=[1]))])
        many = pb.DecideRequest(reports=[pb.Report()] * 10_001)
        calls = (
            lambda client=client: client.status("nobody"),
            lambda client=client: client.call(client.controller.OpenCell, pb.OpenCellRequest()),
            lambda client=client, many=many: client.call(client.controller.Decide, many),
        )
        metrics = [(each.name, each.value) for each in ruled.scrape() if each.labels.get("cell") == name]
        seen.append((witness.decisions, str(error), [*map(refusal, calls)], metrics))
    assert seen[0] == seen[1]
    assert refusal(lambda: client.open(marked_spec("far")))[0] is Code.ALREADY_EXISTS


def test_the_commands_work_through_it(ruled, slotwise):
    reach = ("--connect", local(ruled), "--cell", "run")
    assert json.loads(slotwise("run", "slicing-stale", "--slots", 100, "--json", *reach))["total"]["decisions"] == 100
    slotwise("mode", "shadow", *reach)
    assert "shadow" in slotwise("status", *reach)


def test_a_message_larger_than_the_sockets_buffers_is_answered_in_order(ruled, connect):
    client = connect(local(ruled))
    cell = client.open(marked_spec("long"))
    decisions = client.decide_many([(cell, marked_report(slot)) for slot in range(10_000)])
    assert [decision.slot for decision in decisions] == list(range(10_000))


def test_frames_may_arrive_in_any_pieces(ruled):
    messages = [LocalCall(method=STREAM), *(pb.DecideRequest(sequence=number) for number in (1, 2, 3))]
    frames = [HEADER.pack(message.ByteSize(), 0) + message.SerializeToString() for message in messages]
    sent, expected = b"".join(frames), HEADER.pack(0, 0) + b"".join(frames[1:])
    for piece in (1, 7, len(sent)):
        with socket.socket(socket.AF_UNIX) as caller:
            caller.connect(f"{ruled.state_dir}/socket")
            for start in range(0, len(sent), piece):
                caller.sendall(sent[start : start + piece])
                time.sleep(0.001)
            assert caller.recv(len(expected), socket.MSG_WAITALL) == expected


@pytest.mark.parametrize(("message", "code"), [(b"\xff", Code.INVALID_ARGUMENT), (None, Code.RESOURCE_EXHAUSTED)])
def test_a_bad_frame_ends_its_connection_with_the_reason(ruled, message, code):
    with raw(ruled) as stream:
        assert refusal(lambda: stream.exchange(message or bytes(4 * 2**20 + 1), time.monotonic() + 30))[0] is code
    assert refusal(lambda: raw(ruled, "/other"))[0] is Code.UNIMPLEMENTED


def test_a_caller_that_never_reads_holds_up_only_itself(ruled, connect):
    request = pb.DecideRequest(reports=[pb.Report(cell_id="x" * 1000)] * 100).SerializeToString()
    with raw(ruled) as deaf:
        for _ in range(100):
            deaf.send(request)
            time.sleep(0.002)
        assert Witness(connect(local(ruled)), "heard").run(20)
        assert ruled.metric("slotwise_unknown_cell_reports_total") < 2000
        assert all(deaf.receive(time.monotonic() + 30) for _ in range(100))


def test_it_works_in_a_program_with_many_open_files(ruled, connect):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with ExitStack() as stack:
        for _ in range(FD_SETSIZE):
            stack.callback(os.close, os.dup(0))
        assert Witness(connect(local(ruled)), "crowded").run(5)


def test_it_is_closed_to_other_users_and_asks_for_the_same_tokens_and_limits(start_service, connect, tmp_path):
    token, path = "a-token-for-tests-only", tmp_path / "socket"
    start_service(
        "--policy",
        "rule",
        local_socket=path,
        token=token,
        max_streams=1,
        wrapper=("sh", "-c", 'umask 0; exec "$@"', "sh"),
    )
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    assert refusal(connect(f"local:{path}").status)[0] is Code.UNAUTHENTICATED
    first, second = (connect(ClientSettings(connect=f"local:{path}", token=token)) for _ in "ab")
    assert Witness(first).step()
    assert refusal(lambda: first.call(first.admin.SetMode, SetModeRequest()))[0] is Code.PERMISSION_DENIED
    second.open(marked_spec("second"), wait=False)
    eventually(lambda: "max_streams" in second.fault)


def test_a_client_comes_back_after_a_kill_and_no_live_socket_or_other_file_is_replaced(
    start_service, connect, tmp_path
):
    path, notes = tmp_path / "socket", tmp_path / "notes"
    service = start_service("--policy", "rule", local_socket=path)
    client = connect(f"local:{path}")
    witness = Witness(client)
    notes.write_text("mine")
    for taken in (path, notes):
        with pytest.raises(SlotwiseError, match=r"can't listen on the local socket .* in use"):
            start_service("--policy", "rule", local_socket=taken)
    assert witness.step() and notes.read_text() == "mine"

    service.kill()
    assert witness.step() is None
    assert f"local:{path}" in eventually(lambda: client.fault)
    service = start_service("--policy", "rule", local_socket=path)
    assert eventually(witness.step)
    assert service.stop() == 0
    assert not path.exists()
