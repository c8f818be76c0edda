"""What is estimated of one slice: the ages in its queue, its channel, its arrivals and its need.

Amounts are in packets of the cell's block_bytes. Constants are written as floats on purpose: CPython has a fast path
only for operands of the same type.
"""

import math
from typing import Final

from slotwise.controller.problems.slicing.link import EXACT_AGES

REBASE_PACKETS: Final = 1e7
LEAST_EFFICIENCY: Final = 1e-3
GREATEST_EFFICIENCY: Final = 1e3
# A slice is in outage once this many slots and blocks in a row have carried nothing of what was waiting.
OUTAGE_SLOTS: Final = 8
OUTAGE_BLOCKS: Final = 24


class QueueAges:
    """A queue is FIFO, so its backlog and the history of its arrivals give the age of everything in it.

    The history is a ring of running totals. Long deadlines get one every `stride` slots, which bounds its size.
    """

    def __init__(self, horizon_slots: int) -> None:
        self.stride = horizon_slots // EXACT_AGES + 1
        self._horizon = horizon_slots
        self._totals = [0.0] * (horizon_slots // self.stride + 3)
        self._total = 0.0
        self._newest = 0
        # Slots since the ring's newest entry.
        self._phase = 0

    def copy(self) -> "QueueAges":
        other = QueueAges(self._horizon)
        other._totals, other._total = self._totals[:], self._total
        other._newest, other._phase = self._newest, self._phase
        return other

    def add(self, packets: float) -> None:
        self._total += packets
        self._phase += 1
        if self._phase == self.stride:
            self._phase, self._newest = 0, (self._newest + 1) % len(self._totals)
            self._totals[self._newest] = self._total
            if not self._newest and self._total > REBASE_PACKETS:
                # Only differences matter, and they would lose precision over the months.
                self._totals = [total - self._total for total in self._totals]
                self._total = 0.0

    def newer(self, slots: int) -> float:
        """The packets that joined the queue in the last `slots` slots. A negative index wraps round the ring."""
        totals, phase = self._totals, self._phase
        if self.stride == 1:
            return self._total - totals[self._newest - slots]
        if slots < phase:
            return (self._total - totals[self._newest]) * slots / phase
        index, part = self._newest - (slots - phase) // self.stride, (slots - phase) % self.stride / self.stride
        return self._total - totals[index] * (1.0 - part) - totals[index - 1] * part

    def oldest(self, packets: float) -> int:
        """The age of the oldest of the newest `packets`, up to the horizon."""
        low, high = 0, self._horizon
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if self.newer(middle) < packets else (low, middle - 1)
        return low

    def by_age(self, backlog: float) -> list[float]:
        """The backlog in steps of a stride, newest first. The last entry holds everything that is older."""
        packets, counted = [], 0.0
        for age in range(self.stride, self._horizon + 1, self.stride):
            if counted >= backlog:
                break
            upto = min(self.newer(age), backlog)
            packets.append(upto - counted)
            counted = upto
        packets.append(backlog - counted)
        return packets


class ChannelEstimate:
    """What a block carries, and whether it carries anything."""

    def __init__(self, rate: float, even_blocks: int) -> None:
        self.efficiency = 1.0
        self.rate = rate
        self.outage = False
        self._outage_blocks = max(OUTAGE_BLOCKS, even_blocks)
        self._dry_slots = self._dry_blocks = 0

    def update(self, blocks: int, served: float, filled: bool, reported: float) -> None:
        """`filled` says that the queue could have filled more blocks. `reported` is 0 where the cell doesn't say."""
        if served > 0.0:
            self._dry_slots = self._dry_blocks = 0
            self.outage = False
        elif filled and blocks and not self.outage:
            self._dry_slots += 1
            self._dry_blocks += blocks
            self.outage = self._dry_slots >= OUTAGE_SLOTS and self._dry_blocks >= self._outage_blocks
        efficiency = self.efficiency
        if reported > 0.0:
            efficiency = reported
        # Blocks that were not filled show only a lower bound, which counts if whole packets don't explain it.
        elif blocks and not self.outage and (filled or served > efficiency * blocks + min(4.0 * efficiency, 1.0)):
            # A counter that wraps must not pass for a superb channel.
            seen = min(served / blocks, max(2.0 * efficiency, 1.0), GREATEST_EFFICIENCY)
            efficiency += (seen - efficiency) * self.rate
        self.efficiency = max(efficiency, LEAST_EFFICIENCY)


class ArrivalForecast:
    """Arrivals as an AR(1) process. The EWMA rate starts at 1, so that early estimates are plain means."""

    def __init__(self, slowest_rate: float, recent_rate: float) -> None:
        self.rate = 1.0
        self.latest = self.mean = self.recent = self.variance = self.covariance = 0.0
        self._slowest_rate = slowest_rate
        self._recent_rate = recent_rate

    def update(self, arrivals: float) -> None:
        rate = self.rate
        if rate > self._slowest_rate:
            self.rate = rate / (1.0 + rate)
        self.mean = mean = max(self.mean + (arrivals - self.mean) * rate, 0.0)
        surprise = arrivals - mean
        self.variance += (surprise * surprise - self.variance) * rate
        self.covariance += (surprise * (self.latest - mean) - self.covariance) * rate
        self.recent += (arrivals - self.recent) * self._recent_rate
        self.latest = max(arrivals, 0.0)

    def ahead(self, slots: int) -> tuple[float, float]:
        """The arrivals expected in the next `slots` slots together, and in the slot after them."""
        persistence = min(max(self.covariance / (self.variance * 1.001 + 1e-9), 0.0), 0.999)
        excess, fade = (self.latest - self.mean) * persistence, math.pow(persistence, slots) if slots else 1.0
        return slots * self.mean + excess * (1.0 - fade) / (1.0 - persistence), self.mean + excess * fade


class NeedEstimate:
    """The blocks that a blind slice needs: an online logistic regression of losses against idle blocks.

    The log odds that blocks fall short rather than stay idle are (need - blocks) / scale. The fit learns from
    whatever was applied, so it does not matter which policy chose that.
    """

    def __init__(self, delay_slots: int, feedback: float) -> None:
        # How far the need lies above the forecast, in scales.
        self.offset = 0.0
        self._feedback = feedback
        # The forecasts for the slots in flight, in a ring.
        self._forecasts = [0.0] * (delay_slots + 1)
        self._oldest = 0

    def update(self, blocks: int, lost: bool, idle: bool, urgent: float, scale: float) -> float:
        """Take in a slot's outcome, and return the need of the slot being decided."""
        if lost or idle:
            expected = 1.0 / (1.0 + math.exp(min((blocks - self._forecasts[self._oldest]) / scale - self.offset, 30.0)))
            self.offset = min(max(self.offset + ((1.0 if lost else 0.0) - expected) * self._feedback, -12.0), 12.0)
        self._forecasts[self._oldest] = urgent
        self._oldest = (self._oldest + 1) % len(self._forecasts)
        return urgent + self.offset * scale
