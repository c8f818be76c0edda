"""Whether served bytes follow the blocks that a caller says it applied.

They don't if its counters are stale, or if it only echoes decisions. Any lasting mismatch stops learning. One that
outlasts what a scheduler's own pipeline explains also makes the counters too old to act on.
"""

from typing import Final

from slotwise.controller.problems.slicing.observation import SliceState

# Evidence is averaged over about this many observations, and this share of it must speak for a mismatch.
MEMORY: Final = 64.0
MISMATCH: Final = 0.8
# A change of blocks by a smaller factor drowns in the channel's own changes.
LEAST_CHANGE: Final = 1.25
# Counters are stale once a slice has served more than its blocks can carry in this many slots at its floor. They are
# tried again after this many reports, and twice as many each time after, up to a limit.
STALE_EVIDENCE_SLOTS: Final = 8
STALE_REPORTS: Final = 20_000
LONGEST_STALE_REPORTS: Final = 320_000


class SliceResponse:
    def __init__(self, floor: int) -> None:
        self.floor = floor
        # Of the last slot, if more was queued than served; else -1 blocks.
        self.blocks = -1
        self.served = 0.0
        # The most that a block can plausibly carry, and the slots that served more.
        self.ceiling = 1e3
        self.unexplained_slots = 0


class Response:
    def __init__(self, floors: list[int]) -> None:
        self.mismatched = False
        self.stale_reports = 0
        self._next_stale_reports = STALE_REPORTS
        self._evidence = 0.0
        self._slices = [SliceResponse(floor) for floor in floors]

    def update(self, states: list[SliceState]) -> None:
        if self.stale_reports:
            self.stale_reports -= 1
            return
        for past, state in zip(self._slices, states):
            self._compare(past, state.applied, state.served * state.efficiency, state.backlog > state.served)
            self._count_unexplained(past, state)

    def _compare(self, past: SliceResponse, blocks: int, served: float, filled: bool) -> None:
        before, served_before = past.blocks, past.served
        past.blocks, past.served = blocks if filled else -1, served
        if not blocks and served > 0.5:
            self._weigh(True)
        elif before >= 0 and filled and max(blocks, before) > LEAST_CHANGE * min(blocks, before):
            if not (blocks and before):
                if served + served_before > 0.5:
                    self._weigh((served_before if blocks else served) > 0.5)
            elif served > 0.0 and served_before > 0.0:
                # Which predicts this slot better: the same bytes as before, or the same bytes a block?
                self._weigh(abs(served - served_before) < 0.5 * abs(served - served_before * blocks / before))

    def _weigh(self, mismatch: bool) -> None:
        self._evidence += (float(mismatch) - self._evidence) / MEMORY
        self.mismatched = self._evidence > (MISMATCH / 2 if self.mismatched else MISMATCH)

    def _count_unexplained(self, past: SliceResponse, state: SliceState) -> None:
        if state.applied > past.floor:
            past.unexplained_slots = 0
        elif state.served * state.efficiency > past.ceiling * state.applied:
            past.unexplained_slots += 1
        # A channel is trusted not to double at once, and less so the longer it goes unmeasured.
        measured = state.applied > past.floor and state.backlog > 0.0
        past.ceiling = 2.0 * max(state.efficiency, 1.0) if measured else min(past.ceiling * 1.02, 1e3)
        if past.unexplained_slots >= STALE_EVIDENCE_SLOTS and not self.stale_reports:
            past.unexplained_slots, self.stale_reports = 0, self._next_stale_reports
            self._next_stale_reports = min(2 * self.stale_reports, LONGEST_STALE_REPORTS)
