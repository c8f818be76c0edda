import os
import signal
import socket
import sys
import time
from subprocess import PIPE, Popen

import pytest

from slotwise.controller.client.client import MOST_UNANSWERED, Client
from support.history import Witness, marked_report, marked_spec
from support.hosts import Host
from support.needs import ROOT
from support.relay import Relay
from support.service import eventually


@pytest.mark.parametrize("local", [False, True])
def test_past_the_deadline_the_client_falls_back_counts_it_and_drops_the_stale_replies(start_service, tmp_path, local):
    service, missed = start_service("--policy", "rule", local_socket=tmp_path / "s"), MOST_UNANSWERED + 6
    with Client(f"local:{tmp_path}/s" if local else service.address, deadline_seconds=30) as client:
        cell = client.open(marked_spec())
        decided = cell.allocate(marked_report(0), "fallback")[0]
        service.process.send_signal(signal.SIGSTOP)
        os.waitpid(service.process.pid, os.WUNTRACED)
        used = [cell.allocate(marked_report(slot), "fallback", 0.001) for slot in range(1, missed + 1)]
        assert used == [(decided, 0)] * 3 + [("fallback", 0)] * (missed - 3)
        assert cell.late == cell.fallbacks == missed

        service.process.send_signal(signal.SIGCONT)
        assert eventually(lambda: cell.decide(marked_report(1000))).slot == 1000
        assert client.stale_replies == MOST_UNANSWERED
        assert service.metric("slotwise_late_decisions_total") == cell.late


def test_a_client_that_starts_before_the_service_opens_its_cells_when_that_comes(ruled, connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with Relay(f"127.0.0.1:{unused.getsockname()[1]}") as relay:
            client = connect(relay)
            cell = client.open(marked_spec("early"), wait=False)
            assert cell.decide(marked_report(0)) is None
            assert relay.address in eventually(lambda: client.fault)
            relay.target = ruled.address
            assert eventually(lambda: cell.decide(marked_report(1))).slot == 1


@pytest.mark.timeout(120)
def test_keepalive_on_both_sides_notices_a_silent_link_and_the_client_comes_back(start_service, connect):
    service = start_service("--policy", "rule")
    with Relay(service.address) as relay:
        client = connect(relay)
        witness = Witness(client)
        assert witness.step()
        relay.cut = True
        eventually(lambda: client.fault and service.metric("slotwise_streams") == 0, pause=0.25)
        relay.cut = False
        assert eventually(witness.step)
        assert client.reconnects == 1


FOLLOWER = """
import sys, time
from slotwise.controller.client.client import Client
from slotwise.controller.settings.network import ClientSettings
from support.history import Witness

witness = Witness(Client(ClientSettings(connect="pod:50051", insecure=True)))
while sys.stdin.readline():
    began = time.monotonic()
    while not witness.step():
        time.sleep(0.02)
    print(time.monotonic() - began, flush=True)
"""


def test_a_client_follows_a_service_whose_name_has_moved_to_another_address(start_service, tmp_path):
    with Host(tmp_path, {"pod": "127.0.0.2"}) as host:
        first, second = (
            start_service("--policy", "rule", listen=f"127.0.0.{n}:50051", wrapper=host.enter) for n in (2, 3)
        )
        command, pipes = [*host.enter, sys.executable, "-c", FOLLOWER], {"stdin": PIPE, "stdout": PIPE, "bufsize": 0}
        with Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT / "tests")}, **pipes) as follower:
            follower.stdin.write(b"\n")
            assert follower.stdout.readline()
            first.kill()
            # The name is looked up once more in vain, as while the new pod starts.
            time.sleep(1)
            (tmp_path / "etc/hosts").write_text("127.0.0.3 pod\n")
            follower.stdin.write(b"\n")
            # gRPC's own default would make it over 25.
            assert float(follower.stdout.readline()) < 15
        assert second.events("cell_opened")
