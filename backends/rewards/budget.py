"""The call budget: at most so many calls in any hour, or in a whole simulation."""

import math
import time
from collections.abc import Callable

HOUR_SECONDS = 3600
# Labels leave this many calls untouched, so that the judge can always be checked.
RESERVE_CALLS = 24


class Budget:
    def __init__(self, calls: int | None, hourly: bool, clock: Callable[[], float] = time.monotonic) -> None:
        self.calls = calls or math.inf
        # Half can be spent at once and half comes back over an hour, so no hour holds more than the whole.
        self._most = self._left = self.calls / 2 if hourly else self.calls
        self._per_second = calls / 2 / HOUR_SECONDS if calls and hourly else 0
        self._clock = clock
        self._counted_at = clock()

    def left(self) -> float:
        return min(self._left + (self._clock() - self._counted_at) * self._per_second, self._most)

    def spare(self) -> float:
        """The calls that labels may use now."""
        return max(self.left() - RESERVE_CALLS, 0)

    def spend(self, calls: int) -> None:
        """A negative number gives calls back."""
        self._left, self._counted_at = self.left() - calls, self._clock()
