"""SLAs on real HTB queues that borrow, with real TCP: no control, static quotas, `rule` and the default policy.

Needs root. Every lane is a tree of classes on the loopback interface of a new network namespace, and all lanes get
the same synthetic traffic at once. The receiver judges the SLAs, by the kernel's timestamps.
"""

import argparse
import heapq
import itertools
import json
import random
import selectors
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.bridge import BridgeProcess
from support.service import eventually

LINK_BPS = 16e6
SLAS = {
    "control": [{"latency_ms": 20, "weight": 2}],
    "video": [{"latency_ms": 60, "weight": 1}],
    "premium": [{"rate_mbps": 7, "weight": 1}],
    "bulk": [],
}
# The mean gap between a slice's UDP bursts in seconds, and their mean size in bytes when it is quiet and busy.
BURSTS = {"control": (0.03, 2000, 10_000), "video": (0.04, 6000, 30_000)}
PACKET_BYTES = 1200
# A full TCP segment on the wire, over its payload.
TCP_OVERHEAD = 1514 / 1448
UNJUDGED_SECONDS = 3
SO_TIMESTAMPNS = 35
# Ways to give 96% to control, video and premium, in steps of 12%.
STATIC = [(a, b, 96 - a - b, 4) for a, b in itertools.product(range(24, 61, 12), range(12, 49, 12)) if a + b <= 84]


class Lane:
    def __init__(self, number, percents):
        self.root, self.percents = 0x1000 + 0x10 * number, percents
        # A class's minor number is also the port that its packets go to.
        self.ports = {name: self.root + 1 + index for index, name in enumerate(SLAS)}
        # By slice and second.
        self.timely, self.received = Counter(), Counter()

    def commands(self):
        yield f"class add dev lo parent 1: classid 1:{self.root:x} htb rate {LINK_BPS:.0f} quantum 1514"
        for port, percent in zip(self.ports.values(), self.percents):
            rates = f"rate {LINK_BPS * percent / 100:.0f} ceil {LINK_BPS:.0f} quantum 1514"
            yield f"class add dev lo parent 1:{self.root:x} classid 1:{port:x} htb {rates}"
            yield f"qdisc add dev lo parent 1:{port:x} bfifo limit 150000"
            yield f"filter add dev lo parent 1: protocol ip prio 1 u32 match ip dport {port} 0xffff flowid 1:{port:x}"

    def description(self, slot_seconds):
        slices = [{"name": name, "class": f"1:{port:x}", "slas": SLAS[name]} for name, port in self.ports.items()]
        return {"interface": "lo", "slot_seconds": slot_seconds, "slices": slices}

    def result(self, sent, busy, seconds):
        judged = range(UNJUDGED_SECONDS, seconds)
        missed = {name: sum(self.timely[name, at] < 0.99 * sent[name, at] for at in judged) for name in BURSTS}
        owed = SLAS["premium"][0]["rate_mbps"] * 1e6 / 8 / TCP_OVERHEAD
        missed["premium"] = sum(self.received["premium", at] < owed for at in judged if at in busy["premium"])
        weights = {name: SLAS[name][0]["weight"] for name in missed}
        violations = sum(weights[name] * missed[name] for name in missed) / sum(weights.values()) / len(judged)
        bulk_mbps = 8e-6 * sum(self.received["bulk", at] for at in judged) / len(judged)
        return {"sla_violations": round(violations, 4), "bulk_mbps": round(bulk_mbps, 2), "missed_seconds": missed}


def busy_seconds(draw, seconds):
    busy, start = set(), draw.randint(1, 8)
    while start < seconds:
        end = start + draw.randint(4, 8)
        busy, start = busy | set(range(start, end)), end + draw.randint(5, 13)
    return busy


class Traffic:
    def __init__(self, lanes, seed, seconds):
        self._draw, self._seconds = random.Random(seed), seconds
        self.busy = {name: busy_seconds(self._draw, seconds) for name in ("control", "video", "premium")}
        self.sent = Counter()
        self._selector = selectors.DefaultSelector()
        self._udp, self._tcp = {name: [] for name in BURSTS}, {"premium": [], "bulk": []}
        for lane, name in itertools.product(lanes, SLAS):
            address = "127.0.0.1", lane.ports[name]
            if name in BURSTS:
                sender, receiver = socket.socket(type=socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
                receiver.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
                receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**21)
                receiver.bind(address)
                sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**21)
                sender.connect(address)
                self._udp[name].append(sender)
            else:
                with socket.create_server(address) as server:
                    sender, receiver = socket.create_connection(address), server.accept()[0]
                sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 200_000)
                self._tcp[name].append(sender)
            sender.setblocking(False)
            receiver.setblocking(False)
            self._selector.register(receiver, selectors.EVENT_READ, (lane, name))

    def run(self):
        self._began, due, filler = time.time(), [(0.0, name) for name in BURSTS], bytes(65536)
        while (now := time.time() - self._began) < self._seconds + 0.2:
            if due[0][0] <= now:
                name = due[0][1]
                self._burst(name, int(now))
                heapq.heapreplace(due, (now + BURSTS[name][0] * self._draw.uniform(0.8, 1.2), name))
            for sender in self._tcp["bulk"] + self._tcp["premium"] * (int(now) in self.busy["premium"]):
                with suppress(BlockingIOError):
                    sender.send(filler)
            for key, _ in self._selector.select(0):
                with suppress(BlockingIOError):
                    while True:
                        self._receive(key.fileobj, *key.data)
            time.sleep(max(min(due[0][0] - (time.time() - self._began), 0.005), 0))

    def _burst(self, name, second):
        packets = round(BURSTS[name][1 + (second in self.busy[name])] * self._draw.uniform(0.5, 1.5) / PACKET_BYTES)
        self.sent[name, second] += packets
        for sender in self._udp[name]:
            for _ in range(packets):
                with suppress(BlockingIOError):
                    sender.send(struct.pack("di", time.time(), second).ljust(PACKET_BYTES))

    def _receive(self, receiver, lane, name):
        if name in BURSTS:
            payload, stamps, _, _ = receiver.recvmsg(12, 64)
            (sent_at, second), (whole, nanoseconds) = struct.unpack("di", payload), struct.unpack("qq", stamps[0][2])
            lane.timely[name, second] += whole + nanoseconds / 1e9 - sent_at <= SLAS[name][0]["latency_ms"] / 1000
        else:
            lane.received[name, int(time.time() - self._began)] += len(receiver.recv(2**20))


def measure(seed, seconds, slot_seconds):
    even = (25, 25, 25, 25)
    named = {"no control": even, "rule": even, "default": even} | {"/".join(map(str, each)): each for each in STATIC}
    lanes = {name: Lane(number, percents) for number, (name, percents) in enumerate(named.items())}
    subprocess.run(["ip", "link", "set", "lo", "up", "mtu", "1500"], check=True)
    lines = ["qdisc add dev lo root handle 1: htb", *(line for lane in lanes.values() for line in lane.commands())]
    subprocess.run(["tc", "-batch", "-"], input="\n".join(lines), text=True, check=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name, flags in {"rule": ("--policy", "rule"), "default": ()}.items():
            table = lanes[name].description(slot_seconds)
            bridge = stack.enter_context(BridgeProcess(folder / name, "linux-tc", table, "--embedded", *flags))
            eventually(lambda bridge=bridge: bridge.saw("bridge_started"))
            stack.callback(bridge.stop)
        traffic = Traffic(lanes.values(), seed, seconds)
        traffic.run()
    results = {name: lane.result(traffic.sent, traffic.busy, seconds) for name, lane in lanes.items()}
    best = min((name for name in results if "/" in name), key=lambda name: results[name]["sla_violations"])
    shown = {name: result for name, result in results.items() if "/" not in name}
    return shown | {f"the best of {len(STATIC)} static quotas, {best}": results[best]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--slot-seconds", type=float, default=0.1)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.inside:
        print(json.dumps(measure(flags.seed, flags.seconds, flags.slot_seconds), indent=1))
    else:
        subprocess.run(["unshare", "--net", sys.executable, __file__, "--inside", *sys.argv[1:]], check=True)


if __name__ == "__main__":
    main()
