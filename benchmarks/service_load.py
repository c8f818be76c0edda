"""What the service's benchmarks share: recorded reports, a caller that costs next to nothing, and process figures."""

import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import grpc

from slotwise.backends.policies.dqn import DQN
from slotwise.cli.launch import Launched
from slotwise.controller.assembly import build_cell
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.transport.local import LocalCallSocket
from slotwise.controller.transport.wire import CODECS, write_spec
from slotwise.proto.v1 import controller_pb2 as pb
from slotwise.proto.v1.controller_pb2_grpc import ControllerServiceStub
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario

# By then `dqn` uses its network.
TRAINED_UPDATES = 2 * DQN.rule_updates
STREAM = "/slotwise.proto.v1.ControllerService/DecideStream"


@contextmanager
def running_service(*flags: object, **settings: object) -> Iterator[tuple[Launched, grpc.Channel]]:
    with (
        TemporaryDirectory() as folder,
        Launched(Path(folder), *flags, "--local-socket", f"{folder}/socket", settings=settings) as service,
        grpc.insecure_channel(service.address) as channel,
    ):
        yield service, channel


def record(scenario: str, slots: int, seed: int = 0) -> tuple[CellSpec, list[pb.Report]]:
    """A cell's reports under the default policy and plane, untrained. Its slot numbers wrap, so they can be looped.

    Played back, they don't react to the decisions. That spares the caller a simulator, and the service nothing.
    """
    world = load_scenario(scenario).world(seed)
    cell, reports = build_cell(world.spec), []

    class Recorder:
        counts = cell.counts

        def decide(self, report: Any) -> Any:
            reports.append(pb.Report())
            CODECS[world.spec.problem].write_report(reports[-1], report)
            return cell.decide(report)

    simulate(world, Recorder(), slots, points=1)
    return world.spec.model_copy(update={"slot_modulus": slots}), reports


def open_cells(channel: grpc.Channel, spec: CellSpec, names: Sequence[str], **changes: object) -> None:
    for name in names:
        described = write_spec(spec.model_copy(update={"cell_id": name, **changes}))
        ControllerServiceStub(channel).OpenCell(pb.OpenCellRequest(cell=described))


def message(named_reports: Sequence[tuple[str, pb.Report]]) -> bytes:
    request = pb.DecideRequest(reports=[report for _, report in named_reports])
    for report, (name, _) in zip(request.reports, named_reports):
        report.cell_id = name
    return request.SerializeToString()


def raw_stream(channel: grpc.Channel, messages: Iterator[bytes]) -> Any:
    """Bytes in and bytes out."""
    return channel.stream_stream(STREAM)(messages)


def local_stream(service: Launched) -> LocalCallSocket:
    return LocalCallSocket(f"{service.state_dir}/socket", STREAM, (), time.monotonic() + 10)


def train(service: Launched, channel: grpc.Channel, scenario: str) -> None:
    """Feeds the policy of the group `all` until its network decides. One cell stays open, to hold the weights."""
    spec, reports = record(scenario, 1024)
    names, due = [f"training-{index}" for index in range(32)], time.monotonic() + 300
    messages = [message([(name, report) for name in names]) for report in reports]
    open_cells(channel, spec, names, policy_group="all", learning_out_of_band=True)
    while totals(service).get("learner_updates_total", 0) < TRAINED_UPDATES:
        assert time.monotonic() < due, "the learner did not train"
        deque(raw_stream(channel, iter(messages)), 0)
    for name in names[1:]:
        ControllerServiceStub(channel).CloseCell(pb.CloseCellRequest(cell_id=name))


def megabytes(service: Launched) -> dict[str, float]:
    """Resident memory."""
    pids = {"service_mb": service.process.pid}
    pids["learner_mb"] = service.events("learner_started")[-1]["pid"]
    pages = {name: int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for name, pid in pids.items()}
    return {name: round(count * os.sysconf("SC_PAGE_SIZE") / 1e6, 1) for name, count in pages.items()}


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def totals(service: Launched) -> dict[str, float]:
    """Each metric summed over its labels. Raises if a report was refused, since that would flatter a figure."""
    summed: dict[str, float] = {}
    for sample in service.scrape():
        name = sample.name.removeprefix("slotwise_")
        summed[name] = summed.get(name, 0) + sample.value
    if summed["report_errors_total"] or summed["unknown_cell_reports_total"]:
        raise RuntimeError(f"reports were refused: {service.events('report_refused')[:3]}")
    return summed
