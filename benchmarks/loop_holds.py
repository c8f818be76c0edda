"""The longest that a caller waits while the service handles the largest legal cells, messages and calls.

Another process sends an empty message on the local socket each millisecond, and notes its longest round trip.
"""

import argparse
import itertools
import json
import multiprocessing
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.service_load import STREAM, message, open_cells, raw_stream, record, running_service
from slotwise.controller.transport.local import LocalCallSocket
from slotwise.controller.transport.wire import CODECS, write_spec
from slotwise.proto.v1 import admin_pb2, admin_pb2_grpc, controller_pb2_grpc
from slotwise.proto.v1 import controller_pb2 as pb

UNITS = 256
CURVE = [{"latency_slots": 150 * point, "qos": 1 - point / 64} for point in range(64)]
# For each problem: a scenario, and what makes one of its slices or services the most work.
LARGEST = {
    "slicing-stale": {"deadline_slots": 10_000, "qos_curve": CURVE},
    "edge-rightsizing": {},
    "quota-sla": {"slas": [{"latency_ms": 10, "rate_mbps": 0.1, "window_seconds": 1 + each} for each in range(8)]},
}


def probe(path: str, longest: Any) -> None:
    stream = LocalCallSocket(path, STREAM, (("slotwise-instance", "probe"),), time.monotonic() + 10)
    while True:
        began = time.monotonic()
        stream.exchange(b"", began + 60)
        longest.value = max(longest.value, time.monotonic() - began)
        time.sleep(0.001)


def largest(scenario: str) -> tuple[Any, list[pb.Report]]:
    """The scenario's cell with 256 units, and reports in which each does a small part of what its first one did."""
    small, reports = record(scenario, 256)
    codec, units = CODECS[small.problem], [{"name": str(index), **LARGEST[scenario]} for index in range(UNITS)]
    spec = codec.spec(**small.model_dump() | {codec.units: units, "blocks": 100_000, "control_delay_slots": 64})
    for report in reports:
        for field, values in getattr(report, small.problem).ListFields():
            values[:] = [values[0] / UNITS if field.name.endswith(("share", "cores", "bps")) else values[0]] * UNITS
    return spec, reports


def calls(service: Any, channel: Any, options: Any) -> Iterator[tuple[str, Callable[[], object]]]:
    controller, admin = controller_pb2_grpc.ControllerServiceStub(channel), admin_pb2_grpc.AdminServiceStub(channel)

    def send(messages: list[bytes]) -> None:
        for reply in raw_stream(channel, iter(messages)):
            assert pb.DecideResponse.FromString(reply).decisions[-1].source, reply[-200:]

    yield "nothing", partial(time.sleep, 2)
    for scenario in options.scenarios:
        spec, reports = largest(scenario)
        described, name = write_spec(spec), spec.cell_id
        changed = admin_pb2.UpdateCellRequest(cell=write_spec(spec.model_copy(update={"sample_price_blocks": 2})))
        yield f"{spec.problem}: open", partial(controller.OpenCell, pb.OpenCellRequest(cell=described))
        yield f"{spec.problem}: reports", partial(send, [message([(name, report)]) for report in reports[:128]])
        yield f"{spec.problem}: update", partial(admin.UpdateCell, changed)
        # In shadow mode the twin runs too.
        yield (
            f"{spec.problem}: checkpoint",
            partial(admin.SetMode, admin_pb2.SetModeRequest(cell_id=name, mode=pb.MODE_SHADOW)),
        )
        yield f"{spec.problem}: shadow", partial(send, [message([(name, report)]) for report in reports[128:]])
    small, reports = record("slicing-stale", 256)
    names = [f"cell-{index}" for index in range(options.cells)]
    yield "open many", partial(open_cells, channel, small, names, policy_group="all")
    named = itertools.islice(((name, report) for report in reports for name in names), 10_000)
    yield "10,000 reports", partial(send, [message(list(named))])
    yield "status", partial(channel.unary_unary(STREAM.replace("DecideStream", "GetStatus")), b"")
    yield "scrape", partial(service.get, "/metrics")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=1000)
    parser.add_argument("--scenarios", nargs="*", choices=LARGEST, default=LARGEST)
    options, spawn, result = parser.parse_args(), multiprocessing.get_context("spawn"), {}
    with running_service() as (service, channel):
        service.wait_for("learner_ready")
        longest = spawn.Value("d", 0.0)
        prober = spawn.Process(target=probe, args=(f"{service.state_dir}/socket", longest), daemon=True)
        prober.start()
        while not longest.value:
            time.sleep(0.1)
        for name, call in calls(service, channel, options):
            longest.value = 0.0
            call()
            # What is left for after the reply counts too.
            time.sleep(0.3)
            result[name] = round(longest.value * 1e3, 1)
        prober.kill()
    print(json.dumps({"longest_ms": result}))


if __name__ == "__main__":
    main()
