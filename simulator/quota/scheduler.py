"""One direction of a cell, millisecond by millisecond: the UEs' queues, and a proportional-fair scheduler with quotas.

This is the simulator's inner loop, so it is scalar code that mypyc compiles.
"""

import math
from typing import Final

from slotwise.controller.problems.quota.sla import BYTES_PER_MBIT, LEFTOVER, Delivery

TICK_SECONDS: Final = 0.001
SECOND_TICKS: Final = 1000
# The channel, TCP's acknowledgements and the scheduler's averages move once in this many ticks.
STEP_TICKS: Final = 10
# The proportional-fair average forgets this share in a step: a time constant of 100 ms.
FORGETTING: Final = 0.1
SEGMENT_BYTES: Final = 1460.0
FIRST_WINDOW_BYTES: Final = 10 * SEGMENT_BYTES
# What TCP's window is multiplied by after a loss, as in CUBIC.
BACKOFF: Final = 0.7


class Burst:
    """Packets that arrived together."""

    def __init__(self, tick: int, size: float) -> None:
        self.tick = tick
        self.left = size
        self.behind: Burst | None = None


class Lane:
    """One slice in one direction: its quota in blocks, and its counts since the last report."""

    def __init__(self, latency_ticks: int) -> None:
        self.latency_ticks = latency_ticks
        self.min_blocks = self.max_blocks = self.dedicated_blocks = 0.0
        self.tick_blocks = 0.0
        self.served = self.lost = self.sent_late = self.byte_ticks = self.used_blocks = 0.0
        self.busy_ticks = 0.0
        self.last_busy_tick = -1
        self.overdue = 0.0
        self.slowest_ue_mbps = math.inf
        self.ues = self.cqi_sum = self.cqi_readings = 0.0
        self.served_tick = -1
        self.turn = 0.0

    def drain(self, ticks: int, backlog: float, overdue: float) -> Delivery:
        delivery = Delivery()
        delivery.served, delivery.lost, delivery.backlog = self.served, self.lost, backlog
        delivery.late = max(self.sent_late + overdue - self.overdue, 0.0)
        delivery.busy = self.busy_ticks / ticks
        delivery.slowest_ue_mbps = self.slowest_ue_mbps
        self.served = self.lost = self.sent_late = self.byte_ticks = self.used_blocks = self.busy_ticks = 0.0
        self.overdue = overdue
        return delivery


class Ue:
    """A UE's queue. With `rtt_ticks`, a TCP-like sender fills it; otherwise the cell is given its arrivals."""

    def __init__(self, lane: Lane, limit_bytes: float, rtt_ticks: float, step_bytes: float) -> None:
        self.lane = lane
        self.limit_bytes = limit_bytes
        self.cqi = 0
        self.block_bytes = 0.0
        self.backlog = 0.0
        self.head: Burst | None = None
        self.tail: Burst | None = None
        self.average = 1.0
        self.priority = 0.0
        # The next in this tick's order of service.
        self.follower: Ue | None = None
        self.second_bytes = self.second_busy_ticks = 0.0

        self.acked_share = min(STEP_TICKS / rtt_ticks, 1.0) if rtt_ticks else 0.0
        # The most that the application writes in a step.
        self.step_bytes = step_bytes
        self.window = FIRST_WINDOW_BYTES
        self.threshold = limit_bytes
        self.unacked = 0.0
        self.recovering = 0.0

    def enqueue(self, tick: int, size: float) -> bool:
        """False if the queue was too full for some of it."""
        taken = min(size, self.limit_bytes - self.backlog)
        self.lane.lost += size - taken
        if taken > 0.0:
            burst, tail = Burst(tick, taken), self.tail
            if tail is None:
                self.head = burst
            else:
                tail.behind = burst
            self.tail = burst
            self.backlog += taken
        return taken == size

    def send(self, tick: int, most_blocks: float) -> float:
        """Returns the blocks that it used, which are whole."""
        lane, room = self.lane, most_blocks * self.block_bytes
        sent, burst = 0.0, self.head
        while burst is not None:
            part, age = min(burst.left, room - sent), tick - burst.tick + 1
            sent += part
            lane.byte_ticks += part * age
            if age > lane.latency_ticks:
                lane.sent_late += part
            if part < burst.left:
                burst.left -= part
                break
            burst = burst.behind
        self.head = burst
        if burst is None:
            self.tail, self.backlog = None, 0.0
            most_blocks = min(float(int(sent / self.block_bytes) + 1), most_blocks)
        else:
            self.backlog = max(self.backlog - sent, 1e-9)
        self.average += sent
        self.priority = self.block_bytes / self.average
        self.unacked += sent
        self.second_bytes += sent
        lane.served += sent
        lane.tick_blocks += most_blocks
        return most_blocks

    def run_tcp(self, tick: int) -> None:
        acked = self.unacked * self.acked_share
        self.unacked -= acked
        self.recovering -= acked
        room = self.window - self.unacked - self.backlog
        if room <= self.step_bytes:
            self.window += acked if self.window < self.threshold else SEGMENT_BYTES * acked / self.window
        if room > 0.0 and not self.enqueue(tick, min(room, self.step_bytes)) and self.recovering <= 0.0:
            self.recovering = self.window
            self.threshold = self.window = max(self.window * BACKOFF, 2 * SEGMENT_BYTES)

    def leave(self) -> None:
        """What it had waiting leaves with it, and counts for nothing."""
        self.head = self.tail = None
        self.backlog = self.unacked = self.recovering = self.second_bytes = self.second_busy_ticks = 0.0
        self.window, self.threshold = FIRST_WINDOW_BYTES, self.limit_bytes

    def overdue(self, tick: int) -> float:
        """What will be late even if it is sent in `tick`."""
        total, burst = 0.0, self.head
        while burst is not None and tick - burst.tick + 1 > self.lane.latency_ticks:
            total += burst.left
            burst = burst.behind
        return total


class Chunk:
    """What happens to a direction's UEs from tick `start` on, whatever the quotas are."""

    def __init__(self, start: int, cqis: bytes, ticks: list[int], ues: list[int], sizes: list[float]) -> None:
        self.start = start
        # For each step, each UE's CQI; 0 while it is away.
        self.cqis = cqis
        # The arrivals, in order of time.
        self.ticks, self.ues, self.sizes = ticks, ues, sizes


class Scheduler:
    """Each slice's UEs come first for its minimum. All share the rest, up to their slices' maximums.

    They share it by proportional fairness among UEs, or with `by_turns` as srsRAN does: slices take turns at it.
    """

    def __init__(
        self, lanes: list[Lane], ues: list[Ue], block_bytes: list[float], access_ticks: int, by_turns: bool
    ) -> None:
        """`block_bytes` is what a block carries in a tick, by CQI. A packet waits `access_ticks` for its grant."""
        self.lanes, self.ues = lanes, ues
        self._block_bytes, self._access_ticks, self._by_turns = block_bytes, access_ticks, by_turns
        self._chunk = Chunk(0, b"", [], [], [])
        self._arrived = 0
        self._tick = 0

    def feed(self, chunk: Chunk) -> None:
        self._chunk, self._arrived = chunk, 0

    def run(self, ticks: int, blocks: float) -> None:
        """The ticks must lie within the chunk that was fed last."""
        chunk, arrived, count = self._chunk, self._arrived, len(self._chunk.ticks)
        for tick in range(self._tick, self._tick + ticks):
            if tick % STEP_TICKS == 0:
                self._step(tick)
            while arrived < count and chunk.ticks[arrived] <= tick:
                self.ues[chunk.ues[arrived]].enqueue(tick - self._access_ticks, chunk.sizes[arrived])
                arrived += 1
            self._schedule(tick, blocks)
            if tick % SECOND_TICKS == SECOND_TICKS - 1:
                self._read_ue_rates()
        self._tick += ticks
        self._arrived = arrived

    def drain(self, ticks: int) -> list[Delivery]:
        """What each slice was delivered in the last `ticks`. Its counts start again."""
        backlogs = {id(lane): [0.0, 0.0] for lane in self.lanes}
        for lane in self.lanes:
            lane.ues = 0.0
        for ue in self.ues:
            if ue.cqi:
                lane, amounts = ue.lane, backlogs[id(ue.lane)]
                lane.ues += 1.0
                amounts[0] += ue.backlog
                amounts[1] += ue.overdue(self._tick)
        return [lane.drain(ticks, backlogs[id(lane)][0], backlogs[id(lane)][1]) for lane in self.lanes]

    def _step(self, tick: int) -> None:
        cqis, place = self._chunk.cqis, (tick - self._chunk.start) // STEP_TICKS * len(self.ues)
        for ue in self.ues:
            cqi = cqis[place]
            place += 1
            if cqi:
                ue.lane.cqi_sum += cqi
                ue.lane.cqi_readings += 1.0
                ue.block_bytes = self._block_bytes[cqi]
                ue.average = ue.average * (1.0 - FORGETTING) + 1.0
                ue.priority = ue.block_bytes / ue.average
                if ue.acked_share > 0.0:
                    ue.run_tcp(tick - self._access_ticks)
            elif ue.cqi:
                ue.lane.overdue -= min(ue.overdue(tick), ue.lane.overdue)
                ue.leave()
            ue.cqi = cqi

    def _schedule(self, tick: int, blocks: float) -> None:
        first = self._order()
        ue = first
        while ue is not None:
            room = min(ue.lane.min_blocks - ue.lane.tick_blocks, blocks)
            if room > 0.0:
                blocks -= ue.send(tick, room)
            ue = ue.follower
        for lane in self.lanes:
            if lane.tick_blocks < lane.dedicated_blocks:
                blocks -= lane.dedicated_blocks - lane.tick_blocks
        if self._by_turns:
            self._take_turns(first, tick, blocks)
        else:
            self._share(first, None, tick, blocks)
        ue = first
        while ue is not None:
            if ue.backlog > 0.0:
                ue.second_busy_ticks += 1.0
                if ue.lane.last_busy_tick != tick:
                    ue.lane.last_busy_tick = tick
                    ue.lane.busy_ticks += 1.0
            ue = ue.follower
        for lane in self.lanes:
            lane.used_blocks += lane.tick_blocks
            lane.tick_blocks = 0.0

    def _order(self) -> Ue | None:
        """Links the UEs that have data, the highest priority first."""
        first: Ue | None = None
        for ue in self.ues:
            if ue.backlog > 0.0:
                if first is None or ue.priority > first.priority:
                    ue.follower, first = first, ue
                    continue
                ahead = first
                while (behind := ahead.follower) is not None and behind.priority >= ue.priority:
                    ahead = behind
                ue.follower, ahead.follower = behind, ue
        return first

    def _share(self, ue: Ue | None, only: Lane | None, tick: int, blocks: float) -> float:
        while ue is not None and blocks > 0.0:
            if ue.backlog > 0.0 and (only is None or ue.lane is only):
                room = min(ue.lane.max_blocks - ue.lane.tick_blocks, blocks)
                if room > 0.0:
                    blocks -= ue.send(tick, room)
            ue = ue.follower
        return blocks

    def _take_turns(self, first: Ue | None, tick: int, blocks: float) -> None:
        """The slice that was served longest ago goes next, its minimum included. Ties are broken in rotation."""
        lanes = self.lanes
        for place, lane in enumerate(lanes):
            if lane.tick_blocks > 0.0:
                lane.served_tick = tick
            lane.turn = float(lane.served_tick * len(lanes) + (place + tick) % len(lanes))
        while blocks > 0.0:
            chosen: Lane | None = None
            ue = first
            while ue is not None:
                if ue.backlog > 0.0 and ue.lane.turn < (math.inf if chosen is None else chosen.turn):
                    chosen = ue.lane
                ue = ue.follower
            if chosen is None:
                return
            chosen.turn, chosen.served_tick = math.inf, tick
            blocks = self._share(first, chosen, tick, blocks)

    def _read_ue_rates(self) -> None:
        """A UE's rate is over the time in which it had data waiting. One that was served what it offered has none."""
        for lane in self.lanes:
            lane.slowest_ue_mbps = math.inf
        for ue in self.ues:
            if ue.second_busy_ticks > SECOND_TICKS / 2 and ue.backlog > LEFTOVER * ue.second_bytes:
                mbps = ue.second_bytes / BYTES_PER_MBIT / (ue.second_busy_ticks * TICK_SECONDS)
                ue.lane.slowest_ue_mbps = min(ue.lane.slowest_ue_mbps, mbps)
            ue.second_bytes = ue.second_busy_ticks = 0.0
