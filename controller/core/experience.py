"""The experience queue: steps become samples, which wait here until applied learning blocks have paid for them."""

import math
from collections import deque
from typing import Any, Final

from slotwise.controller.core.messages import Step
from slotwise.controller.core.problem import Capacity

# Paid samples that the driver has not collected. Past this the oldest go, so a stopped learner costs no memory.
OUTBOX_SAMPLES: Final = 4096
# After this many grants in a row of which nothing was applied, the caller is told that nothing is being learned.
UNPAID_GRANTS: Final = 20


class Experience:
    def __init__(self, capacity: Capacity, price_blocks: float | None, plane: Any) -> None:
        self._blocks = capacity.blocks
        self._block_bytes = float(capacity.block_bytes)
        self._price_blocks = price_blocks
        self._plane = plane
        self._steps: list[Step[Any, Any]] = []
        self._waiting: deque[tuple[bytes, float]] = deque()
        self._outbox: deque[bytes] = deque(maxlen=OUTBOX_SAMPLES)
        self._credit_blocks = 0.0
        self._owed_blocks = 0.0
        self._unpaid_grants = 0
        # The blocks that would empty the queue.
        self.wanted_blocks = 0
        self.granted_blocks = 0
        self.applied_blocks = 0
        self.qos_lost = 0.0
        self.forwarded = 0
        self.forwarded_bytes = 0
        self.rejected = 0
        self.dropped = 0

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def notice(self) -> str:
        if self._unpaid_grants < UNPAID_GRANTS:
            return ""
        return (
            "nothing is being learned: the caller reports none of the learning_blocks that decisions grant; "
            "report them, or open the cell with learning_out_of_band"
        )

    def add(self, policy: Any, step: Step[Any, Any]) -> None:
        """The oldest step may become a sample once the policy's whole horizon has followed it."""
        steps = self._steps
        if len(steps) > policy.horizon_slots:
            steps.pop(0)
        steps.append(step)
        if len(steps) <= policy.horizon_slots or steps[0].memo is None:
            return
        plane = self._plane
        fill = len(self._waiting) / plane.queue_samples
        weight = plane.admit(fill) if fill < 1.0 else 0.0
        if not weight:
            self.rejected += 1
        elif rows := policy.sample(steps):
            sample: bytes = policy.layout.encode(rows, weight)
            if plane.in_band:
                price_blocks = self._price_blocks or len(sample) / self._block_bytes
                self._waiting.append((sample, price_blocks))
                self._owed_blocks += price_blocks
                self.wanted_blocks = math.ceil(self._owed_blocks - self._credit_blocks - 1e-6)
            else:
                self._forward(sample)

    def interrupt(self) -> None:
        self._steps.clear()

    def pay(self, granted_blocks: int, applied_blocks: int, observation: Any) -> None:
        """Spend a slot's blocks on the oldest samples. Those that find nothing to carry are gone, as on a real link."""
        if not granted_blocks:
            return
        blocks, waiting = min(granted_blocks, applied_blocks), self._waiting
        self._unpaid_grants = 0 if blocks else self._unpaid_grants + 1
        self.applied_blocks += blocks
        if observation.qos_lost:
            # An upper estimate: had they gone to the users, the blocks would have saved their share of the traffic.
            self.qos_lost += min(observation.qos_lost, observation.qos_offered * blocks / self._blocks)
        self._credit_blocks += blocks
        while waiting and waiting[0][1] <= self._credit_blocks + 1e-9:
            sample, price_blocks = waiting.popleft()
            self._credit_blocks -= price_blocks
            self._owed_blocks -= price_blocks
            self._forward(sample)
        if not waiting:
            self._credit_blocks = self._owed_blocks = 0.0
        self.wanted_blocks = math.ceil(self._owed_blocks - self._credit_blocks - 1e-6)

    def collect(self) -> bytes:
        """The paid samples since the last call. Safe to call from another thread than the slot path's."""
        outbox = self._outbox
        return b"".join([outbox.popleft() for _ in range(len(outbox))])

    def _forward(self, sample: bytes) -> None:
        if len(self._outbox) == OUTBOX_SAMPLES:
            self.dropped += 1
        self._outbox.append(sample)
        self.forwarded += 1
        self.forwarded_bytes += len(sample)
