"""A real HTTP service in a real cgroup, under synthetic requests whose rate shifts: SLO kept, and CPU allocated.

Each arm has a copy of the service, and all run side by side on the same requests, which form a circle that each arm
enters at another point. The default policy and `rule` run as `slotwise bridge cgroup`. The two baselines are tuned in
hindsight: a model of the CFS quota picks candidates on these very requests, all of those run, and the cheapest that
really kept the SLO counts. It needs root, cgroup v1 and two quiet cores: if the arm with no limit misses the SLO, the
machine was too busy.
"""

import argparse
import asyncio
import json
import math
import sys
from collections import deque
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

import numpy as np
from prometheus_client import CollectorRegistry, Histogram, start_http_server

from slotwise.backends.testbeds.cgroup_files import cgroup_at

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.bridge import BridgeProcess
from support.cluster import free_port
from support.kernel import own_cgroups, running_in
from support.service import eventually

SLO_SECONDS, QUANTILE, WINDOW_SECONDS, KEPT_SHARE = 0.1, 0.99, 2, 0.99
PERIOD_SECONDS, SLOT_SECONDS, WARM_UP_SECONDS, CYCLE_SECONDS = 0.1, 0.5, 60, 60
WORK_SECONDS = 0.0004
LEAST_CORES, MOST_CORES = 0.01, 1.0
# The candidates that run, as multiples of the least limit, and of the least headroom, that the model allows.
# It errs on the safe side, since it leaves out that each write refills the quota.
LIMITS, HEADROOMS = (0.66, 0.73, 0.8, 0.87, 0.94, 1.02), (0.15, 0.3, 0.45, 0.6, 0.8, 1.05)
SERVICE = f"""
import hashlib, http.server, time
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, wbufsize, disable_nagle_algorithm = "HTTP/1.1", -1, True
    def do_GET(self):
        digest, end = hashlib.sha256(), time.thread_time() + {WORK_SECONDS}
        while time.thread_time() < end:
            digest.update(bytes(2000))
        self.send_response_only(200)
        self.send_header("Content-Length", "64")
        self.end_headers()
        self.wfile.write(digest.hexdigest().encode())
server = http.server.HTTPServer(("127.0.0.1", int(input())), Handler)
# The client hangs up on an arm that has fallen behind.
server.handle_error = lambda *_: None
server.handle_request()
"""


def arrivals(seconds, seed, swing):
    """Poisson times, and each slot's rate. It swings about 100 a second, times a level that jumps."""
    rng, most = np.random.default_rng(seed), (100 + swing) * 1.3
    jumps = np.cumsum(rng.exponential(10, seconds))
    times = np.sort(rng.uniform(0, seconds, rng.poisson(most * seconds)))
    levels = rng.uniform(0.7, 1.3, seconds + 1)

    def rate(at):
        return (100 - swing * np.cos(2 * np.pi * at / CYCLE_SECONDS)) * levels[np.searchsorted(jumps, at)]

    return times[rng.uniform(0, most, len(times)) < rate(times)], rate(
        np.arange(SLOT_SECONDS / 2, seconds, SLOT_SECONDS)
    )


def entered_at(times, seconds, start):
    """A warm-up, and then one whole lap."""
    shifted = np.concatenate([times + lap * seconds - start for lap in range(3)])
    return shifted[(shifted >= 0) & (shifted < WARM_UP_SECONDS + seconds)]


def windows_kept(times, latencies, seconds):
    windows = (times - WARM_UP_SECONDS) // WINDOW_SECONDS
    groups = (latencies[windows == index] for index in range(seconds // WINDOW_SECONDS))
    return float(np.mean([np.sum(group > SLO_SECONDS) <= (1 - QUANTILE) * len(group) for group in groups]))


class Threshold:
    """Kubernetes' rule: use divided by a target utilisation, and the highest of that over a stabilisation window."""

    def __init__(self, utilisation, window_seconds):
        self.name = f"threshold {utilisation:.0%} over {window_seconds:g} s"
        self._utilisation, self._recent = utilisation, deque(maxlen=round(window_seconds / SLOT_SECONDS))

    def cores(self, used_cores):
        self._recent.append(used_cores)
        return min(max(max(self._recent) / self._utilisation, LEAST_CORES), MOST_CORES)


class Fixed:
    def __init__(self, cores):
        self.name, self.cores = f"fixed {cores:.3f}", lambda _: cores


class Clairvoyant:
    """It is told the true rate of the coming slot, so it shows how much any forecast could gain."""

    def __init__(self, mean_cores, headroom_cores):
        coming = cycle(np.roll(mean_cores, -1).tolist())
        self.cores = lambda _: next(coming) + headroom_cores


def modelled(scaler, times, seconds, work):
    """The mean cores that a scaler takes in the model, or infinity if it does not keep the SLO."""
    periods_a_slot = round(SLOT_SECONDS / PERIOD_SECONDS)
    latencies, given, arrive = np.full(len(times), np.inf), [], [*times.tolist(), math.inf]
    index, left, used, cores = 0, work, 0.0, MOST_CORES
    for period in range(round((WARM_UP_SECONDS + seconds + 1) / PERIOD_SECONDS)):
        now, end, quota = period * PERIOD_SECONDS, (period + 1) * PERIOD_SECONDS, cores * PERIOD_SECONDS
        while (now := max(now, arrive[index])) < end and quota > 0:
            ran = min(left, quota)
            now, left, quota, used = now + ran, left - ran, quota - ran, used + ran
            if not left:
                latencies[index], index, left = now - arrive[index], index + 1, work
        given.append(cores)
        if (period + 1) % periods_a_slot == 0:
            cores, used = scaler.cores(used / SLOT_SECONDS), 0.0
    scored = given[round(WARM_UP_SECONDS / PERIOD_SECONDS) :]
    return np.mean(scored) if windows_kept(times, latencies, seconds) >= KEPT_SHARE else math.inf


def baselines(times, rates, seconds, work):
    """The candidates, and the least cores that each kind takes in the model."""

    def cheapest(make):
        tried = ((modelled(make(size), times, seconds, work), size) for size in 1.04 ** np.arange(60))
        return next((each for each in tried if each[0] < math.inf), (math.inf, 1.0))

    least = {"clairvoyant": cheapest(lambda size: Clairvoyant(rates * work, 0.008 * size))[0]}
    least["fixed"], _ = cheapest(lambda size: Fixed(0.04 * size))
    spans = (0.5, 1, 2, 3, 5, 10, 20)
    least["threshold"], size, span = min(
        (*cheapest(lambda size, span=span: Threshold(1 / size, span)), span) for span in spans
    )
    scalers = [Fixed(least["fixed"] * factor) for factor in LIMITS]
    return scalers + [Threshold(1 / (1 + (size - 1) * factor), span) for factor in HEADROOMS], least


async def send(port, times, began, observe):
    """Open loop, on one pipelined connection. Latency counts from when a request was due, as at an ingress."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    latencies = np.full(len(times), np.inf)

    async def receive():
        for index, due in enumerate(times):
            assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
            await reader.readexactly(64)
            latencies[index] = monotonic() - began - due
            observe(latencies[index])

    receiving = asyncio.create_task(receive())
    for due in times:
        await asyncio.sleep(began + due - monotonic())
        writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    await asyncio.wait([receiving], timeout=2)
    receiving.cancel()
    writer.close()
    return latencies


async def watch(files, scaler, began, seconds):
    """Runs a baseline, and returns the mean limit in force and the mean use, after the warm-up."""
    samples, before = [], files.cpu()
    for slot in range(1, round((WARM_UP_SECONDS + seconds) / SLOT_SECONDS) + 1):
        await asyncio.sleep(began + slot * SLOT_SECONDS - monotonic())
        now = files.cpu()
        used, before = (now.used_seconds - before.used_seconds) / SLOT_SECONDS, now
        samples.append((min(now.cores, MOST_CORES), used))
        if scaler:
            # A write also refills the quota, so a fixed limit is written as often as the others.
            files.cpu_limit.write_text(files.quota(scaler.cores(used), 0, math.inf))
    return np.mean(samples[round(WARM_UP_SECONDS / SLOT_SECONDS) :], axis=0).tolist()


async def run_arm(files, port, scaler, times, seconds, observe):
    began = monotonic()
    latencies, (cores, used) = await asyncio.gather(
        send(port, times, began, observe), watch(files, scaler, began, seconds)
    )
    return {"windows_kept": windows_kept(times, latencies, seconds), "cpu_cores": cores, "used_cores": used}


@contextmanager
def serving(root, name):
    """Yields the files of the service's cgroup, and its port."""
    files, port = cgroup_at(root, name), free_port()
    (files.folder / "cpu.cfs_period_us").write_text(str(round(PERIOD_SECONDS * 1e6)))
    with running_in(root, name, SERVICE) as process:
        process.stdin.write(f"{port}\n".encode())
        eventually(lambda: f":{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text())
        yield files, port


def request_cpu_seconds():
    """What one request really takes on this machine, HTTP included."""
    times = np.arange(300) / 100
    with (
        TemporaryDirectory() as folder,
        own_cgroups(root := Path(folder) / "cgroups", "0"),
        serving(root, "0") as (files, port),
    ):
        before = files.cpu().used_seconds
        asyncio.run(send(port, times, monotonic(), lambda _: None))
        return (files.cpu().used_seconds - before) / len(times)


def bridge_file(root, cgroup, arm, exporter):
    service = {"name": "web", "cgroup": cgroup, "min_cpu_cores": LEAST_CORES}
    service |= {"latency_slo_seconds": SLO_SECONDS, "latency_quantile": QUANTILE}
    service |= {"latency_histogram": "request_seconds", "latency_labels": {"arm": arm}}
    service["metrics_url"] = f"http://127.0.0.1:{exporter.server_port}/metrics"
    node = {"root": str(root), "slot_seconds": SLOT_SECONDS, "cpu_cores": MOST_CORES, "manages_memory": False}
    return node | {"services": [service]}


def measure(seconds, seed, swing):
    (times, rates), work = arrivals(seconds, seed, swing), request_cpu_seconds()
    candidates, least = baselines(entered_at(times, seconds, 0), rates, seconds, work)
    scalers = {"default": None, "rule": None, "no limit": Fixed(MOST_CORES)}
    scalers |= {each.name: each for each in candidates}
    registry, buckets = CollectorRegistry(), (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1)
    histogram = Histogram("request_seconds", "As the client sees it.", ["arm"], registry=registry, buckets=buckets)
    with TemporaryDirectory() as folder, ExitStack() as stack:
        root, runs, bridges = Path(folder) / "cgroups", [], []
        stack.enter_context(own_cgroups(root, *map(str, range(len(scalers)))))
        exporter, _ = start_http_server(0, "127.0.0.1", registry)
        stack.callback(exporter.shutdown)
        for index, (name, scaler) in enumerate(scalers.items()):
            files, port = stack.enter_context(serving(root, str(index)))
            start = index * CYCLE_SECONDS // len(scalers) // WINDOW_SECONDS * WINDOW_SECONDS
            observe = histogram.labels(name).observe if scaler is None else lambda _: None
            runs.append((files, port, scaler, entered_at(times, seconds, start), seconds, observe))
            if scaler is None:
                table = bridge_file(root, str(index), name, exporter)
                flags = ["--embedded", *(["--policy", name] if name != "default" else [])]
                bridges.append(stack.enter_context(BridgeProcess(Path(folder) / name, "cgroup", table, *flags)))
        eventually(lambda: all(each.saw("bridge_started") for each in bridges) and bridges[0].saw("learner_ready"))

        async def run_all():
            return await asyncio.gather(*(run_arm(*each) for each in runs))

        arms = dict(zip(scalers, asyncio.run(run_all())))
        for name, bridge in zip(arms, bridges):
            arms[name]["fallback_slots"] = bridge.stop()["fallback_slots"]
            arms[name]["notices"] = [event["notice"] for event in bridge.events("cell_notice")]
    return {
        "request_cpu_seconds": work,
        "modelled_cores": least,
        "arms": arms,
        **{kind: tuned(arms, kind) for kind in ("fixed", "threshold")},
    }


def tuned(arms, kind):
    """The cheapest candidate that kept the SLO. Unless a cheaper one missed it, the best may lie below them all."""
    candidates = sorted((name for name in arms if name.startswith(kind)), key=lambda name: arms[name]["cpu_cores"])
    best = next((name for name in candidates if arms[name]["windows_kept"] >= KEPT_SHARE), None)
    if best is None:
        return None
    saved = {f"saved_by_{name}": 1 - arms[name]["cpu_cores"] / arms[best]["cpu_cores"] for name in ("default", "rule")}
    return {"name": best, **arms[best], **saved, "a_cheaper_one_missed": best != candidates[0]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=15, help=f"of {CYCLE_SECONDS} s, after {WARM_UP_SECONDS} s")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--swing", type=float, default=68, help="of the rate, in requests a second")
    arguments = parser.parse_args()
    print(json.dumps(measure(arguments.cycles * CYCLE_SECONDS, arguments.seed, arguments.swing), indent=1))
