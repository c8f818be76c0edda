"""Synthetic UDP traffic whose mix shifts. As a program, it is the far host's receiver."""

import random
import selectors
import socket
import sys
import time
from contextlib import suppress

from slotwise.cli.tc_demo.network import CONTROLLED, FAR, LANES, LINK_BPS

# On the wire, with the Ethernet, IP and UDP headers.
PACKET_BYTES = 1500
HEADER_BYTES = 42
# The slices' shares of the link. They swap at each phase.
LOADS = (0.70, 0.15)
PHASE_SECONDS = 2.0
# After a longer hold-up the sender goes on from now. Catching up would be a burst that is no part of the mix.
CATCH_UP_SECONDS = 0.02


class Sender:
    def __init__(self) -> None:
        self._random = random.Random(0)
        # A socket each: queued packets count against their socket's buffer, and a full one would hold up the rest.
        self._sockets = {minor: socket.socket(type=socket.SOCK_DGRAM) for lane in LANES for minor in lane.minors}
        for each in self._sockets.values():
            each.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)

    def send(self, seconds: float) -> int:
        """Poisson arrivals, each sent down every lane. Returns how many there were."""
        payload, rate = bytes(PACKET_BYTES - HEADER_BYTES), sum(LOADS) * LINK_BPS / 8 / PACKET_BYTES
        began, at, packets = time.monotonic(), 0.0, 0
        while (at := at + self._random.expovariate(rate)) < seconds:
            early = began + at - time.monotonic()
            if early > 0:
                time.sleep(early)
            elif early < -CATCH_UP_SECONDS:
                began -= early
            index = (int(at / PHASE_SECONDS) + (self._random.random() * sum(LOADS) > LOADS[0])) % 2
            for lane in LANES:
                self._sockets[lane.minor + index].sendto(payload, (FAR, lane.minor + index))
            packets += 1
        return packets


def receive() -> None:
    """Answers each line of stdin with the number of packets that have come down the controlled lane."""
    sockets = {minor: socket.socket(type=socket.SOCK_DGRAM) for lane in LANES for minor in lane.minors}
    selector, packets = selectors.DefaultSelector(), 0
    selector.register(sys.stdin, selectors.EVENT_READ)
    for minor, each in sockets.items():
        each.bind((FAR, minor))
        if minor in CONTROLLED.minors:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
            selector.register(each, selectors.EVENT_READ)
    while True:
        ready = [key.fileobj for key, _ in selector.select()]
        for minor in CONTROLLED.minors:
            with suppress(BlockingIOError):
                while sockets[minor].recv(1, socket.MSG_DONTWAIT):
                    packets += 1
        if sys.stdin in ready:
            if not sys.stdin.readline():
                return
            print(packets, flush=True)


if __name__ == "__main__":
    receive()
