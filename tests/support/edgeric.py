"""A test double of an EdgeRIC gNB, on real ZeroMQ sockets. It has no radio: a block always carries the same.

It follows lib/edgeric/edgeric.cpp of both versions, and encodes by hand, so it shares no schema with the bridge.
"""

import struct
from dataclasses import dataclass

import zmq

SDU_BYTES = 500


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode(*fields):
    frame = b""
    for number, value in fields:
        if isinstance(value, bytes):
            frame += varint(number << 3 | 2) + varint(len(value)) + value
        elif isinstance(value, float):
            frame += varint(number << 3 | 5) + struct.pack("<f", value)
        elif value:
            frame += varint(number << 3) + varint(value)
    return frame


def decode(frame):
    stream = iter(frame)

    def number():
        first = next(stream)
        return first if first < 128 else first & 127 | number() << 7

    for key in stream:
        if key & 7 == 0:
            yield key >> 3, number()
        else:
            body = bytes(next(stream) for _ in range(4 if key & 7 == 5 else number()))
            yield key >> 3, struct.unpack("<f", body)[0] if key & 7 == 5 else body


@dataclass
class Ue:
    arriving: int = 0
    backlog: int = 0
    dropped_sdus: int = 0
    served: int = 0
    blocks: int = 0


class Gnb:
    def __init__(self, folder, version, blocks=106, block_bytes=70, queue_bytes=100_000):
        self.table = {"version": version, "reports": f"ipc://{folder}/m", "control": f"ipc://{folder}/w"}
        self.table |= {"blocks": blocks, "link_bps": blocks * block_bytes * 8000}
        self.ues = {}
        self.tti = 0
        self.weights = {}
        self._newer = version == "25.10"
        self._blocks, self._block_bytes, self._queue_bytes = blocks, block_bytes, queue_bytes
        self._weights_tti = 0
        self._context = zmq.Context()
        self.reports, self.control = self._context.socket(zmq.PUB), self._context.socket(zmq.SUB)
        self.reports.bind(self.table["reports"])
        self.control.reconnect_ivl = 10
        self.control.connect(self.table["control"])
        self.control.subscribe(b"")

    def slot(self, wait_seconds=30):
        """One slot, in lock-step with the bridge. Returns whether weights came in answer to its report."""
        self.reports.send(self.schedule())
        if self.control.poll(1000 * wait_seconds):
            self.take(self.control.recv())
            return True
        return False

    def join(self):
        """Runs until the bridge answers, and drops any answer that was late."""
        for _ in range(1200):
            if self.slot(0.1):
                while self.control.poll(300):
                    self.take(self.control.recv())
                return
        raise AssertionError("the bridge never answered")

    def take(self, frame):
        fields = list(decode(frame))
        if self._newer:
            self._weights_tti = dict(fields).get(2, 0)
            self.weights = {ue[1]: ue.get(2, 0.0) for ue in (dict(decode(body)) for key, body in fields if key == 3)}
        else:
            numbers = [number for (number,) in struct.iter_unpack("<f", dict(fields)[2])]
            self._weights_tti = self.tti
            self.weights = {int(rnti): weight / sum(numbers[1::2]) for rnti, weight in zip(numbers[::2], numbers[1::2])}

    def schedule(self):
        """Runs the next slot, and returns its report."""
        self.tti = (self.tti + 1) % 2**32
        if not 0 <= self.tti - self._weights_tti <= 1 + self._newer:
            self.weights = {}
        free, entries = self._blocks, []
        for rnti, ue in self.ues.items():
            refused = -(-max(ue.backlog + ue.arriving - self._queue_bytes, 0) // SDU_BYTES)
            ue.dropped_sdus += refused
            ue.backlog += ue.arriving - refused * SDU_BYTES
            share = int(self.weights.get(rnti, 1 / len(self.ues)) * self._blocks + 1e-4)
            ue.blocks = min(share, free, -(-ue.backlog // self._block_bytes))
            sent = min(ue.blocks * self._block_bytes, ue.backlog)
            free, ue.backlog, ue.served = free - ue.blocks, ue.backlog - sent, ue.served + sent
            if self._newer:
                mac = encode((1, 15), (2, 30.0), (3, ue.backlog), (5, sent), (13, ue.blocks), (22, sent))
                rlc = encode((1, 4), (2, 10), (3, 10 * SDU_BYTES), (6, ue.dropped_sdus), (8, 900))
                entries.append((3, encode((1, rnti), (2, mac), (4, rlc))))
            else:
                entries.append((2, encode((1, rnti), (2, 15), (3, 30.0), (6, ue.backlog), (8, float(sent)))))
        return encode((1, self.tti), *([(2, 1_700_000_000_000_000 + 1000 * self.tti)] * self._newer), *entries)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._context.destroy(linger=0)
