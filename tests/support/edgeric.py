"""A test double of an EdgeRIC gNB, on real ZeroMQ sockets.

It follows lib/edgeric/edgeric.cpp of both versions, and encodes by hand, so it shares no schema with the bridge.
"""

import struct

import zmq

from support.gnb_scheduler import SDU_BYTES, Cell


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


class Gnb(Cell):
    def __init__(self, folder, version, blocks=106, block_bytes=70, queue_bytes=100_000):
        super().__init__(blocks, block_bytes, queue_bytes)
        self.table = {"version": version, "reports": f"ipc://{folder}/m", "control": f"ipc://{folder}/w"}
        self.table |= {"blocks": blocks, "link_bps": blocks * block_bytes * 8000}
        self.tti = 0
        self._newer = version == "25.10"
        self.weights_tti = 0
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
            self.weights_tti = dict(fields).get(2, 0)
            self.weights = {ue[1]: ue.get(2, 0.0) for ue in (dict(decode(body)) for key, body in fields if key == 3)}
        else:
            numbers = [number for (number,) in struct.iter_unpack("<f", dict(fields)[2])]
            self.weights_tti = self.tti
            self.weights = {int(rnti): weight / sum(numbers[1::2]) for rnti, weight in zip(numbers[::2], numbers[1::2])}

    def schedule(self):
        """Runs the next slot, and returns its report."""
        self.tti = (self.tti + 1) % 2**32
        if not 0 <= self.tti - self.weights_tti <= 1 + self._newer:
            self.weights = {}
        self.run_slot(in_turn=not self._newer)
        entries = []
        for rnti, ue in self.ues.items():
            sent = ue.transport_bytes
            if self._newer:
                mac = encode(
                    (1, round(15 * ue.channel)), (2, 30.0), (3, ue.backlog), (5, sent), (13, ue.blocks), (22, sent)
                )
                rlc = encode((1, 4), (2, 10), (3, 10 * SDU_BYTES), (6, ue.dropped_sdus), (8, 900))
                entries.append((3, encode((1, rnti), (2, mac), (4, rlc))))
            else:
                entries.append((2, encode((1, rnti), (2, 15), (3, 30.0), (6, ue.backlog), (8, float(sent)))))
        return encode((1, self.tti), *([(2, 1_700_000_000_000_000 + 1000 * self.tti)] * self._newer), *entries)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._context.destroy(linger=0)
