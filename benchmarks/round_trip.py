"""The round trip of one simulated cell: over gRPC at 1 ms pacing, and over the local socket at 500 µs.

The service runs its defaults with a trained policy, goes on learning, and is scraped each second. It takes turns with
the servers in `peer_servers`. A `bare` caller has only the stream; `client` is Slotwise's. Both encode and decode
within the time, while an echo gets a report that is already encoded. A round trip longer than its slot is late.
"""

import argparse
import gc
import json
import multiprocessing
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from queue import SimpleQueue
from typing import Any

import grpc
import numpy as np
import zmq

from benchmarks import peer_servers
from benchmarks.service_load import local_stream, message, open_cells, record, running_service, totals, train
from slotwise.cli.remote_runs import Pace
from slotwise.controller.client.client import Client
from slotwise.controller.transport.wire import CODECS
from slotwise.proto.v1 import controller_pb2 as pb
from slotwise.proto.v1 import controller_pb2_grpc as stubs
from slotwise.simulator.scenario import load_scenario

ROUND_SLOTS = 1000


def scrape_each_second(address: str) -> None:
    with closing(HTTPConnection(address)) as connection:
        while True:
            connection.request("GET", "/metrics")
            connection.getresponse().read()
            time.sleep(1)


def bare(address: str, spec: Any) -> Callable[[Any], Any]:
    channel, requests, codec = grpc.insecure_channel(address), SimpleQueue(), CODECS["slicing"]
    open_cells(channel, spec, [spec.cell_id])
    replies = stubs.ControllerServiceStub(channel).DecideStream(iter(requests.get, None))

    def decide(report: Any, keep_open: Any = channel) -> Any:
        request = pb.DecideRequest()
        codec.write_report(request.reports.add(cell_id=spec.cell_id), report)
        requests.put(request)
        return codec.read_decision(next(replies).decisions[0])

    return decide


def client(address: str, spec: Any) -> Callable[[Any], Any]:
    return Client(address, deadline_seconds=10).open(spec).decide


def local_bare(service: Any, spec: Any) -> Callable[[Any], Any]:
    with grpc.insecure_channel(service.address) as channel:
        open_cells(channel, spec, [spec.cell_id])
    stream, codec = local_stream(service), CODECS["slicing"]

    def decide(report: Any) -> Any:
        request = pb.DecideRequest()
        codec.write_report(request.reports.add(cell_id=spec.cell_id), report)
        reply = stream.exchange(request.SerializeToString(), time.monotonic() + 10)
        return codec.read_decision(pb.DecideResponse.FromString(reply).decisions[0])

    return decide


def echo(send: Callable[[bytes], Any], receive: Callable[[], Any], scenario: str, spec: Any) -> Callable[[Any], None]:
    encoded = message([(spec.cell_id, record(scenario, 256)[1][-1])])

    def decide(report: Any) -> None:
        send(encoded)
        receive()

    return decide


def rounds(scenario: str, name: str, caller: Any, slot_seconds: float) -> Iterator[list[float]]:
    world = load_scenario(scenario).world(0)
    decide = caller(world.spec.model_copy(update={"cell_id": name, "policy_group": "all"}))
    due = deque([(world.fallback(), 0)] * (world.spec.control_delay_slots + 1))
    for first in range(0, 2**62, ROUND_SLOTS):
        pace, trips = Pace(slot_seconds), []
        for slot in range(first, first + ROUND_SLOTS):
            report = world.step(slot, *due.popleft())
            pace.wait()
            began = time.perf_counter()
            decision = decide(report)
            trips.append(time.perf_counter() - began)
            due.append((decision.allocation, decision.learning_blocks) if decision else (world.fallback(), 0))
        yield trips


def compare(title: str, callers: dict[str, Any], slot_seconds: float, options: Any) -> dict[str, Any]:
    runs = {name: rounds(options.scenario, f"{title}-{name}", each, slot_seconds) for name, each in callers.items()}
    trips: dict[str, list[float]] = {name: [] for name in runs}
    for turn in range(1 + options.rounds):
        gc.freeze()
        for name, run in runs.items():
            measured = next(run)
            trips[name] += measured if turn else []
    return {
        name: {
            "p50_us": round(np.quantile(taken, 0.5) * 1e6),
            "p99_us": round(np.quantile(taken, 0.99) * 1e6),
            "late": float(np.mean(np.array(taken) > slot_seconds)),
        }
        for name, taken in trips.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=8, help=f"of {ROUND_SLOTS} slots, for each server and caller")
    parser.add_argument("--scenario", default="slicing-stale")
    parser.add_argument("--learner-priority", default="low")
    options = parser.parse_args()

    with ExitStack() as stack:
        service, channel = stack.enter_context(running_service(learner_priority=options.learner_priority))
        spawn, folder = multiprocessing.get_context("spawn"), service.state_dir

        def start(target: Any, *arguments: Any) -> None:
            process = spawn.Process(target=target, args=arguments)
            process.start()
            stack.callback(process.terminate)

        ports, addresses = spawn.SimpleQueue(), {"slotwise": service.address}
        for name in peer_servers.HANDLERS:
            start(peer_servers.serve, name, load_scenario(options.scenario).world(0).fallback(), ports)
            addresses[name] = f"127.0.0.1:{ports.get()}"
        near, far = socket.socketpair()
        start(peer_servers.unix_echo, far)
        reports, control = zmq.Context.instance().socket(zmq.PUB), zmq.Context.instance().socket(zmq.SUB)
        reports.bind(f"ipc://{folder}/reports")
        control.connect(f"ipc://{folder}/control")
        control.subscribe(b"")
        start(peer_servers.zeromq_echo, f"ipc://{folder}/reports", f"ipc://{folder}/control")
        train(service, channel, options.scenario)
        while not control.poll(200):
            reports.send(b"")
        control.recv()
        start(scrape_each_second, service.http)

        updates, result = totals(service)["learner_updates_total"], {}
        for caller in (bare, client):
            callers = {name: partial(caller, address) for name, address in addresses.items()}
            result[caller.__name__] = compare(caller.__name__, callers, 0.001, options)
        callers = {
            "bare": partial(local_bare, service),
            "client": partial(client, f"local:{folder}/socket"),
            "grpc_empty": partial(bare, addresses["empty"]),
            "zeromq_echo": partial(echo, reports.send, control.recv, options.scenario),
            "unix_echo": partial(echo, near.send, partial(near.recv, 2**16), options.scenario),
        }
        result["local"] = compare("local", callers, 0.0005, options)
        print(json.dumps({**result, "updates_meanwhile": totals(service)["learner_updates_total"] - updates}))


if __name__ == "__main__":
    main()
