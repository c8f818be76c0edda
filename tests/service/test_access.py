import json
import socket
import threading
import time
from contextlib import ExitStack

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from slotwise.controller.client.connection import Connection
from slotwise.controller.errors import InputError, SlotwiseError, validated
from slotwise.controller.service.cells import LEASE_SECONDS, LEASE_SLOTS
from slotwise.controller.settings.network import ClientSettings, split_address
from slotwise.controller.settings.service import LearnerSettings, ServiceSettings
from slotwise.controller.transport.channel import RefusedError
from slotwise.controller.transport.http import MAX_CONNECTIONS
from slotwise.controller.transport.wire import CODECS, write_spec
from slotwise.proto.v1 import admin_pb2
from slotwise.proto.v1 import controller_pb2 as pb
from slotwise.proto.v1.controller_pb2_grpc import ControllerServiceStub
from support.certificates import certify
from support.history import Witness, marked_report, marked_spec, newest_checkpoints
from support.service import eventually, launch

TOKENS = {name: f"{name}-token-for-tests-only" for name in ("north", "south", "operator", "link")}
Code = grpc.StatusCode


def refused(code, action):
    with pytest.raises(RefusedError) as refusal:
        action()
    assert refusal.value.code is code
    return str(refusal.value)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    authority = certify(folder, "authority")
    (folder / "tokens.toml").write_text("[tokens]\n" + "".join(f'{name} = "{text}"\n' for name, text in TOKENS.items()))
    signed = {name: certify(folder, name, authority) for name in ("server", "gnb", "operator")}
    return {"ca": authority[0], "tokens": folder / "tokens.toml", "stranger": certify(folder, "stranger"), **signed}


@pytest.fixture(scope="module")
def locks(keys):
    return {"tls_cert": keys["server"][0], "tls_key": keys["server"][1], "tokens_file": keys["tokens"]}


@pytest.fixture(scope="module")
def learner(tmp_path_factory, locks):
    with launch(tmp_path_factory.mktemp("learner"), command="learner", checkpoint_seconds=0.1, **locks) as running:
        yield running


@pytest.fixture(scope="module")
def start_guarded(tmp_path_factory, keys, locks, learner):
    with ExitStack() as stack:

        def start(state_dir=None, token=TOKENS["link"]):
            link = {"learner": learner.address, "learner_ca": keys["ca"], "learner_token": token}
            flags = ("--policy", "dqn-paper", "--plane", "static:1")
            folder = state_dir or tmp_path_factory.mktemp("guarded")
            return stack.enter_context(launch(folder, *flags, admins="operator", **locks, **link))

        yield start


@pytest.fixture(scope="module")
def guarded(start_guarded):
    return start_guarded()


@pytest.fixture
def caller(guarded, keys, connect):
    def caller(name, service=guarded):
        return connect(ClientSettings(connect=service.address, tls_ca=keys["ca"], token=TOKENS.get(name, name)))

    return caller


@pytest.mark.parametrize("model", [ServiceSettings, LearnerSettings])
@pytest.mark.parametrize("address", ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "localhost.example:1"])
def test_off_loopback_a_listener_needs_tls_and_credentials_or_the_explicit_flag(model, address):
    """Only the settings are checked: nothing is bound."""
    tls, token = {"tls_cert": "c", "tls_key": "k"}, {"token": TOKENS["north"]}
    for partial in ({}, tls, token):
        with pytest.raises(InputError, match=r"needs TLS .* --insecure"):
            validated(model, {"listen": address, **partial}, "settings")
    for enough in (tls | token, tls | {"tls_client_ca": "a"}, {"insecure": True}):
        assert model(listen=address, **enough)
    assert ClientSettings(connect=address, **token).uses_tls


def test_a_caller_without_a_known_token_gets_nothing_but_health(guarded, caller, connect, keys):
    for stranger in (caller(None), caller("a-token-that-nobody-was-given")):
        refused(Code.UNAUTHENTICATED, stranger.status)
        refused(Code.UNAUTHENTICATED, lambda client=stranger: client.open(marked_spec("x")))
        refused(Code.UNAUTHENTICATED, lambda client=stranger: client.call(client.controller.Decide, pb.DecideRequest()))
        stranger.open(marked_spec("x"), wait=False)
        eventually(lambda client=stranger: "token" in client.fault)
        with pytest.raises(grpc.RpcError) as ended:
            next(stranger.controller.DecideStream(iter([pb.DecideRequest()]), metadata=stranger.metadata))
        assert ended.value.code() is Code.UNAUTHENTICATED
    assert "plain text" in refused(Code.UNAVAILABLE, connect(guarded).status)
    with grpc.secure_channel(guarded.address, grpc.ssl_channel_credentials(keys["ca"].read_bytes())) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=30)
    assert answer.status == answer.SERVING


def test_every_admin_call_needs_the_admin_right(caller, guarded, keys, slotwise, monkeypatch):
    north = caller("north")
    north.open(marked_spec("own"))
    for method in admin_pb2.DESCRIPTOR.services_by_name["AdminService"].methods:
        request = getattr(admin_pb2, method.input_type.name)()
        refused(Code.PERMISSION_DENIED, lambda m=method, r=request: north.call(getattr(north.admin, m.name), r))
    monkeypatch.setenv("SLOTWISE_TOKEN", TOKENS["operator"])
    slotwise("mode", "shadow", "--cell", "own", "--connect", guarded.address, "--tls-ca", keys["ca"])
    assert north.status("own").cells[0].mode == pb.MODE_SHADOW


def test_one_caller_cannot_see_or_take_anothers_cell_even_after_a_restart(start_guarded, caller):
    service = start_guarded()
    north, south = caller("north", service), caller("south", service)
    witness = Witness(north, "taken")
    eventually(lambda: witness.run(60).policy_version)
    request, close = pb.DecideRequest(), pb.CloseCellRequest(cell_id="taken", release=True)
    CODECS["slicing"].write_report(request.reports.add(cell_id="taken"), marked_report(10**6))
    assert south.call(south.controller.Decide, request).decisions[0].error.code == pb.ERROR_CODE_CELL_NOT_OPEN
    refused(Code.PERMISSION_DENIED, lambda: south.open(marked_spec("taken")))
    refused(Code.PERMISSION_DENIED, lambda: south.status("taken"))
    refused(Code.PERMISSION_DENIED, lambda: south.call(south.controller.CloseCell, close))
    assert not south.status().cells
    assert north.status("taken").cells[0].counts["gaps"] == 0

    service.stop()
    service = start_guarded(service.state_dir)
    south, operator = caller("south", service), caller("operator", service)
    refused(Code.PERMISSION_DENIED, lambda: south.open(marked_spec("taken")))
    refused(Code.PERMISSION_DENIED, lambda: south.call(south.controller.CloseCell, close))
    operator.call(operator.controller.CloseCell, close)
    assert south.open(marked_spec("taken")).status.policy_version == 0


def test_one_learner_serves_many_controllers_with_paid_samples_and_keeps_owners_apart(start_guarded, caller, learner):
    second = start_guarded()
    clients = [caller("north"), caller("north", second), caller("south"), caller("north"), caller("north", second)]
    names, groups = ["a", "b", "c", "same", "same"], ["town", "town", "town", None, None]
    cells = [
        Witness(client, name, first=100_000 * place, policy_group=group, sample_price_blocks=2)
        for place, (client, name, group) in enumerate(zip(clients, names, groups), 1)
    ]

    def rows():
        replays = [checkpoint.arrays["replay"] for checkpoint in newest_checkpoints(learner.state_dir)]
        return [[witness.check_rows(replay) for witness in cells] for replay in replays]

    eventually(lambda: all(witness.run(60) for witness in cells) and all(map(sum, zip(*rows()))) and rows())
    mixes = sorted([place for place, count in enumerate(counts) if count] for counts in rows() if any(counts))
    assert mixes == [[0, 1], [2], [3], [4]]
    for witness, arrived in zip(cells, map(sum, zip(*rows()))):
        assert 0 < 2 * arrived <= sum(decision.learning_blocks for decision in witness.decisions.values())
    assert learner.metric("slotwise_learner_policies") >= 4
    assert learner.get("/readyz")[0] == 200


def test_a_controller_with_the_wrong_token_for_its_learner_says_so_and_decides(start_guarded, caller):
    service = start_guarded(token="not-the-token-of-the-link")
    assert "token is not known" in eventually(lambda: json.loads(service.get("/healthz")[1])["faults"])["learner"]
    assert Witness(caller("north", service)).step()


def test_secrets_reach_no_log_metric_or_file(guarded, learner, caller):
    witness = Witness(caller("north"), "secretive")
    eventually(lambda: witness.run(60).policy_version)
    refused(Code.UNAUTHENTICATED, caller("wrong-token-for-tests-only").status)
    written = [str(caller("operator").status()).encode()]
    for process in (guarded, learner):
        written += [text.encode() for text in (*process.lines, process.get("/metrics")[1], process.get("/healthz")[1])]
    written += [path.read_bytes() for path in guarded.state_dir.rglob("*.safetensors")]
    written += [checkpoint.encode() for checkpoint in newest_checkpoints(learner.state_dir)]
    assert not [text for text in written if b"token-for-tests" in text]


def test_a_client_certificate_names_its_caller(start_service, connect, keys):
    tls = {"tls_cert": keys["server"][0], "tls_key": keys["server"][1], "tls_client_ca": keys["ca"]}
    service = start_service("--policy", "rule", admins="operator", **tls)

    def holder(name):
        certificate, key = keys.get(name, (None, None))
        return connect(
            ClientSettings(connect=service.address, tls_ca=keys["ca"], client_cert=certificate, client_key=key)
        )

    gnb, operator, freeze = holder("gnb"), holder("operator"), admin_pb2.SetModeRequest(mode=pb.MODE_FROZEN)
    assert Witness(gnb).cell.status.owner == "gnb"
    refused(Code.PERMISSION_DENIED, lambda: gnb.call(gnb.admin.SetMode, freeze))
    assert operator.call(operator.admin.SetMode, freeze).cell_ids == ["cell"]
    for name in ("stranger", "nobody"):
        refused(Code.UNAVAILABLE, holder(name).status)
    with pytest.raises(SlotwiseError, match=r"can't use the certificate .* with the key"):
        start_service("--policy", "rule", **tls | {"tls_key": keys["gnb"][1]})


def test_two_programs_cannot_drive_one_cell_at_once(ruled, connect):
    first, second = connect(ruled), connect(ruled)
    Witness(first, "busy").step()
    refused(Code.ALREADY_EXISTS, lambda: second.open(marked_spec("busy")))
    first.close()
    eventually(lambda: not ruled.metric("slotwise_streams"))
    assert Witness(second, "busy").step()


def test_a_cell_that_is_driven_by_unary_calls_is_kept_until_they_stop(ruled, connect, slotwise):
    spec, request = marked_spec("polled", slot_seconds=0.5), pb.DecideRequest()
    CODECS["slicing"].write_report(request.reports.add(cell_id="polled"), marked_report(1))
    run = ("run", "slicing-paper", "--connect", ruled.address, "--cell", "polled", "--slots", 5)
    with Connection(ruled.address) as first:
        first.call(first.controller.OpenCell, pb.OpenCellRequest(cell=write_spec(spec)))
        for intrude in (lambda: connect(ruled).open(spec), lambda: slotwise(*run)):
            assert first.call(first.controller.Decide, request).decisions[0].source
            assert "try again in" in refused(Code.ALREADY_EXISTS, intrude)
    time.sleep(LEASE_SLOTS * spec.slot_seconds + LEASE_SECONDS)
    assert Witness(connect(ruled), "polled").step()


def test_each_limit_refuses_and_health_still_answers(start_service, connect):
    service = start_service("--policy", "rule", max_cells=2, max_units=5, max_streams=2, max_labelled_units=3)
    client = connect(service)
    witness = Witness(client, "a")
    wide = marked_spec("b").model_dump() | {"slices": [{"name": name} for name in "wxyz"]}
    assert "max_units" in refused(Code.RESOURCE_EXHAUSTED, lambda: client.open(type(witness.cell.spec)(**wide)))
    client.open(marked_spec("b"))
    assert "max_cells" in refused(Code.RESOURCE_EXHAUSTED, lambda: client.open(marked_spec("c")))
    for reports in ([pb.Report()] * 10_001, [pb.Report(cell_id="x" * 5 * 2**20)]):
        request = pb.DecideRequest(reports=reports)
        refused(Code.RESOURCE_EXHAUSTED, lambda request=request: client.call(client.controller.Decide, request))

    done = threading.Event()
    with grpc.insecure_channel(service.address) as channel, ExitStack() as stack:
        stack.callback(done.set)
        held = ControllerServiceStub(channel).DecideStream(iter(done.wait, True))
        held.initial_metadata()
        with pytest.raises(grpc.RpcError, match="max_streams"):
            next(ControllerServiceStub(channel).DecideStream(iter([pb.DecideRequest()])))
        for _ in range(MAX_CONNECTIONS + 10):
            stack.enter_context(socket.create_connection(split_address(service.http)))
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=30)
        assert (answer.status, service.get("/readyz")[0]) == (answer.SERVING, 200)
    assert witness.step()
    assert {each.labels["cell"] for each in service.scrape() if "slice" in each.labels} == {"a"}
    assert service.metric("slotwise_cells_unlabelled") == 1


def test_an_idle_cell_expires_and_its_client_opens_it_again(start_service, connect):
    service = start_service("--policy", "rule", max_cells=2, idle_seconds=0.3)
    client = connect(service)
    client.call(client.controller.OpenCell, pb.OpenCellRequest(cell=write_spec(marked_spec("slow", slot_seconds=600))))
    witness = Witness(client)
    assert service.wait_for("cell_expired")["cell"] == "cell"
    assert [status.cell.cell_id for status in client.status().cells] == ["slow"]
    assert witness.step() is None
    assert eventually(witness.step)
