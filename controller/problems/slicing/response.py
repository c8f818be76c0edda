"""Whether served bytes follow the blocks that a caller says it applied. They don't if it only echoes decisions."""

from typing import Final

# Evidence is averaged over about this many observations, and this share of it must speak for an echo.
MEMORY: Final = 64.0
ECHO: Final = 0.8
# A change of blocks by a smaller factor drowns in the channel's own changes.
LEAST_CHANGE: Final = 1.25


class Response:
    def __init__(self, slices: int) -> None:
        self.echoes = False
        self._evidence = 0.0
        # By slice, at its last slot with more queued than was served. -1 blocks for none.
        self._blocks = [-1] * slices
        self._served = [0.0] * slices

    def add(self, index: int, blocks: int, served: float, backlog: float) -> None:
        """Take in one slot of one slice. Amounts are in what a block typically carries."""
        before, served_before = self._blocks[index], self._served[index]
        self._blocks[index], self._served[index] = blocks if backlog > served else -1, served
        if not blocks and served > 0.5:
            self._weigh(True)
        elif before >= 0 and backlog > served and max(blocks, before) > LEAST_CHANGE * min(blocks, before):
            if not (blocks and before):
                if served + served_before > 0.5:
                    self._weigh((served_before if blocks else served) > 0.5)
            elif served > 0.0 and served_before > 0.0:
                # Which predicts this slot better: the same bytes as before, or the same bytes a block?
                self._weigh(abs(served - served_before) < 0.5 * abs(served - served_before * blocks / before))

    def _weigh(self, for_echo: bool) -> None:
        self._evidence += (float(for_echo) - self._evidence) / MEMORY
        self.echoes = self._evidence > (ECHO / 2 if self.echoes else ECHO)
