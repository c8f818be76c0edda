"""The downlink scheduler of the gNB test doubles: what srsRAN 25.10 does in a slot, with its default policy.

It follows that scheduler's source, and the tests check it against figures that were measured on the real
gNB. It has no radio and no HARQ: a block always carries the same for a UE.
"""

from collections import deque
from dataclasses import dataclass, field

SDU_BYTES = 500
# Of a transport block: the MAC subheader.
HEADER_BYTES = 3
# The PDCCH has room for this many downlink grants in a slot, and in every twentieth.
GRANTS, CROWDED_GRANTS = 8, 2
# Every tenth slot has an SSB, which takes this many blocks from the UEs.
SSB_BLOCKS = 21


@dataclass
class Ue:
    arriving: int = 0
    backlog: int = 0
    dropped_sdus: int = 0
    # What a block carries for it, as a share of the cell's best.
    channel: float = 1.0
    # The slice that the gNB has it in.
    sd: int | None = None
    # Of the latest slot. A transport block is padded.
    blocks: int = 0
    transport_bytes: int = 0
    # So far.
    served: int = 0
    reported: int = 0
    timely: int = 0
    deadline_slots: int = 10
    # The scheduler's average, which moves only in slots in which the UE has data.
    average: float = 0.0
    unaveraged: int = 0
    queue: deque = field(default_factory=deque)


@dataclass
class Slice:
    least: int
    most: int
    served_at: int = 0
    average: float = 0.0
    blocks: int = 0


class Cell:
    def __init__(self, blocks, block_bytes, queue_bytes):
        self.blocks, self.block_bytes, self.queue_bytes = blocks, block_bytes, queue_bytes
        self.ues = {}
        self.weights = {}
        # By sd. A UE whose slice is not here is in the default slice.
        self.slices = {None: Slice(0, blocks)}
        self.slots = 0

    def run_slot(self, in_turn=False):
        """`in_turn` is the older scheduler, which gives each UE its weight's share, one after the other."""
        self.slots += 1
        for ue in self.ues.values():
            refused = min(
                -(-max(ue.backlog + ue.arriving - self.queue_bytes, 0) // SDU_BYTES), ue.arriving // SDU_BYTES
            )
            ue.dropped_sdus += refused
            ue.blocks = ue.transport_bytes = 0
            if accepted := ue.arriving - refused * SDU_BYTES:
                ue.backlog += accepted
                ue.queue.append([self.slots, accepted])
        self._free = self._usable = self.blocks - SSB_BLOCKS * (self.slots % 10 == 0 and self.blocks > 2 * SSB_BLOCKS)
        self._grants = GRANTS if self.slots % 20 else CROWDED_GRANTS
        if in_turn:
            for rnti, ue in self.ues.items():
                share = int(self.weights.get(rnti, 1 / len(self.ues)) * self._usable + 1e-4)
                self._grant(ue, min(share, self._free, self._need(ue)))
        else:
            self._share_among_slices()

    def _share_among_slices(self):
        """Slices that are below their minimum come first. Then, the one that was served longest ago."""
        turns = []
        for sd, part in self.slices.items():
            part.average, part.blocks = part.average + 0.1 * (part.blocks - part.average), 0
            bounds = [(0, part.least), (part.least, part.most)] if 0 < part.least < part.most else [(0, part.most)]
            for low, high in bounds:
                turns.append(((0 < high <= part.least, -part.served_at, -round(part.average)), sd, low, high))
        turns.sort(key=lambda turn: turn[0], reverse=True)
        while turns:
            _, sd, low, high = turns.pop(0)
            if turns and turns[0][1] == sd:
                high = turns.pop(0)[3]
            part = self.slices[sd]
            if low <= part.blocks < high and self._free:
                members = {rnti: ue for rnti, ue in self.ues.items() if (ue.sd if ue.sd in self.slices else None) == sd}
                if used := self._share_among_ues(members, min(high - part.blocks, self._free)):
                    part.blocks, part.served_at = part.blocks + used, self.slots

    def _share_among_ues(self, members, blocks):
        """Picks UEs in proportional-fair order until they seem to fill the blocks, and then splits the blocks."""
        # A UE has one grant in a slot, so one that was served from its slice's minimum can't borrow as well.
        waiting = [(rnti, ue) for rnti, ue in members.items() if ue.backlog and ue.channel and not ue.blocks]
        for _, ue in waiting:
            ue.average, ue.unaveraged = ue.average + 0.01 * (ue.unaveraged - ue.average), 0
        waiting.sort(key=lambda each: each[1].average ** 2 / each[1].channel)
        picked, expected = [], 0
        for rnti, ue in waiting[: self._grants]:
            if expected < blocks:
                picked.append((rnti, ue))
                # A weight of 0 counts as no weight here, so such a UE is picked as if it would fill the slot.
                ceiling = max(int(weight * blocks), 1) if (weight := self.weights.get(rnti)) else blocks
                expected += min(ceiling, self._need(ue), max(blocks // max(len(waiting) // 4, 1), 4))
        used, self._grants = 0, self._grants - len(picked)
        for place, (rnti, ue) in enumerate(picked, 1):
            # An even part, and what those before it left of theirs. The last may have all that is left.
            room = (blocks if place == len(picked) else place * (blocks // len(picked))) - used
            weight = self.weights.get(rnti, 1.0)
            used += self._grant(ue, min(room, self._need(ue), max(int(weight * self._usable), weight > 0)))
        return used

    def _need(self, ue):
        return -int(-(ue.backlog + HEADER_BYTES) // (self.block_bytes * ue.channel)) if ue.backlog else 0

    def _grant(self, ue, blocks):
        size = int(blocks * self.block_bytes * ue.channel)
        sent = min(max(size - HEADER_BYTES, 0), ue.backlog)
        self._free -= blocks
        ue.blocks, ue.transport_bytes = ue.blocks + blocks, ue.transport_bytes + size
        ue.unaveraged, ue.reported = ue.unaveraged + size, ue.reported + size
        ue.backlog, ue.served = ue.backlog - sent, ue.served + sent
        while sent and ue.queue:
            arrived, waiting = ue.queue[0]
            taken = min(sent, waiting)
            ue.timely += taken * (self.slots - arrived < ue.deadline_slots)
            sent, ue.queue[0][1] = sent - taken, waiting - taken
            if taken == waiting:
                ue.queue.popleft()
        return blocks
