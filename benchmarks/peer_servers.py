"""Other servers of Slotwise's stream, and echoes that show what a transport alone costs."""

import io
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import grpc
import numpy as np

from slotwise.proto.v1 import controller_pb2 as pb
from slotwise.proto.v1 import controller_pb2_grpc as stubs

Handler = Callable[[pb.DecideRequest], None]

INPUTS, BATCH_ROWS, UPDATE_EVERY = 13, 64, 16


def empty() -> Handler:
    return lambda request: None


def onnx() -> Handler:
    """Stable-Baselines3's DQN in ONNX Runtime, learning in another process, with which it trades once a second.

    It has no observer, safety monitor or reward to work out, and its action goes unused.
    """
    import onnxruntime

    spawn, options = multiprocessing.get_context("spawn"), onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    ours, theirs = spawn.Pipe()
    spawn.Process(target=learn, args=(theirs,), daemon=True).start()
    sessions, steps = [onnxruntime.InferenceSession(ours.recv(), options)], deque()

    def trade() -> None:
        while True:
            time.sleep(1)
            if steps:
                ours.send([steps.popleft() for _ in range(len(steps))])
                sessions[0] = onnxruntime.InferenceSession(ours.recv(), options)

    def handle(request: pb.DecideRequest) -> None:
        state = np.zeros((1, INPUTS), np.float32)
        backlog = request.reports[0].slicing.backlog_bytes[:INPUTS]
        state[0, : len(backlog)] = backlog
        steps.append((state.tobytes(), int(sessions[0].run(None, {"state": state})[0].argmax())))

    threading.Thread(target=trade, daemon=True).start()
    return handle


def learn(server: Any) -> None:
    """At the priority of Slotwise's learner."""
    import stable_baselines3
    import torch

    from benchmarks import peers

    os.nice(10)
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    warnings.simplefilter("ignore")
    model = peers.dqn(stable_baselines3, BATCH_ROWS, UPDATE_EVERY).learn(300)
    with suppress(EOFError, ConnectionError):
        while True:
            exported = io.BytesIO()
            torch.onnx.export(model.q_net, (torch.zeros(1, INPUTS),), exported, input_names=["state"], dynamo=False)
            server.send(exported.getvalue())
            steps = server.recv()
            for encoded, action in steps:
                state = np.frombuffer(encoded, np.float32) / 1e6
                model.replay_buffer.add(state, state, np.array([action]), 1.0, False, [{}])
            model.train(len(steps) // UPDATE_EVERY + 1, BATCH_ROWS)


HANDLERS = {"onnx": onnx, "empty": empty}


class FixedAnswer(stubs.ControllerServiceServicer):
    def __init__(self, handle: Handler, blocks: list[int]) -> None:
        self._handle = handle
        self._response = pb.DecideResponse(decisions=[{"source": pb.SOURCE_RULE, "slicing": {"blocks": blocks}}])

    def OpenCell(self, request: Any, context: Any) -> pb.OpenCellResponse:
        return pb.OpenCellResponse()

    def DecideStream(self, requests: Any, context: Any) -> Iterator[pb.DecideResponse]:
        context.send_initial_metadata(())
        for request in requests:
            self._handle(request)
            self._response.sequence = request.sequence
            yield self._response


def serve(name: str, blocks: list[int], ports: Any) -> None:
    server = grpc.server(ThreadPoolExecutor(4))
    stubs.add_ControllerServiceServicer_to_server(FixedAnswer(HANDLERS[name](), blocks), server)
    ports.put(server.add_insecure_port("127.0.0.1:0"))
    server.start()
    # So that it ends its own learner.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        server.wait_for_termination()
    finally:
        server.stop(0)


def zeromq_echo(reports: str, control: str) -> None:
    """As an EdgeRIC application is wired."""
    import zmq

    inward, outward = zmq.Context.instance().socket(zmq.SUB), zmq.Context.instance().socket(zmq.PUB)
    inward.connect(reports)
    inward.subscribe(b"")
    outward.bind(control)
    while True:
        outward.send(inward.recv())


def unix_echo(connection: Any) -> None:
    while data := connection.recv(2**16):
        connection.send(data)
