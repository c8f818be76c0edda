"""From what a pod should have to what to ask for it now, within the rules of in-place resizing (KEP-1287)."""

import math
from collections.abc import Mapping

from slotwise.backends.testbeds.demand import FLOOR_CORES
from slotwise.backends.testbeds.kubernetes.options import MIB, Options
from slotwise.backends.testbeds.kubernetes.pods import Key, Pod, Size
from slotwise.backends.testbeds.kubernetes.workload import Want

# A smaller change is not worth a resize.
LEAST_GROWTH, LEAST_SHRINK = 1.03, 0.9
# A Burstable pod's limit stays this far above its request, so that the pod never becomes Guaranteed.
LIMIT_RATIO = 1.25
# Unless the user says otherwise, a leak or a busy loop gets no more than this many times the limit that was found.
MOST_GROWTH = 4
# For this long after a request did not fit, no more than half of that growth is asked for.
CEILING_SECONDS = 3600
REFUSED_SECONDS = 300


class Resizer:
    """One pod's."""

    def __init__(self, options: Options, started_at: float) -> None:
        self._options = options
        # A new pod grows at once, but its start-up is over before it shrinks.
        self._started_at, self._resized_at = started_at, -math.inf
        self._pending_since = math.inf
        self._retry_at = 0.0
        self._ceilings: dict[Key, tuple[float, float]] = {}

    def withdrawal(self, pod: Pod, keys: list[Key], now: float) -> dict[Key, Size]:
        """What is in force, if a resize has failed. Until it is withdrawn, the pod's other changes wait behind it."""
        unmet = {key: pod.in_force[key] for key in keys if pod.asked[key] != pod.in_force[key]}
        self._pending_since = min(self._pending_since, now) if unmet else math.inf
        is_overdue = pod.resize and now - self._pending_since >= self._options.deferred_seconds
        if not (pod.resize == "Infeasible" or is_overdue):
            return {}
        self._halve(pod, {key: pod.asked[key] for key in unmet}, now)
        return unmet

    def plan(self, pod: Pod, wants: Mapping[Key, Want], found: Mapping[Key, Size], now: float) -> dict[Key, Size]:
        """The sizes that should change now."""
        options, waited = self._options, now - self._resized_at
        is_settled = not (pod.resize or self._pending_since <= now < self._pending_since + options.deferred_seconds)
        may_grow = is_settled and waited >= options.grow_seconds and now >= self._retry_at
        may_shrink = is_settled and min(waited, now - self._started_at) >= options.shrink_seconds
        sizes = {}
        for key, want in wants.items():
            asked, size = pod.asked[key], self._size(pod, key, want, found[key], now)
            ratios = [new / old for new, old in zip(size, asked) if old < math.inf]
            if max(ratios) >= LEAST_GROWTH:
                is_due = may_grow or (asked.request < want.urgent and self._ceiling(key, now) == math.inf)
                # One side may have to grow while the other could shrink, which has its own conditions.
                size = Size(max(size.request, asked.request), max(size.limit, asked.limit))
            else:
                is_due = min(ratios) <= LEAST_SHRINK and may_shrink and want.may_shrink and now >= self._retry_at
            if is_due:
                sizes[key] = size
        return sizes

    def note_resize(self, now: float) -> None:
        self._resized_at, self._pending_since = now, math.inf

    def note_refusal(self, pod: Pod, sizes: Mapping[Key, Size], now: float) -> None:
        """As by a ResourceQuota or a LimitRange."""
        self._retry_at = now + REFUSED_SECONDS
        self._halve(pod, sizes, now)

    def _halve(self, pod: Pod, sizes: Mapping[Key, Size], now: float) -> None:
        for key, size in sizes.items():
            if size.request > (request := pod.in_force[key].request):
                self._ceilings[key] = (size.request + request) / 2, now + CEILING_SECONDS

    def _ceiling(self, key: Key, now: float) -> float:
        amount, until = self._ceilings.get(key, (math.inf, 0.0))
        return amount if now < until else math.inf

    def _size(self, pod: Pod, key: Key, want: Want, found: Size, now: float) -> Size:
        asked = pod.asked[key]
        if want.request is None and want.urgent <= asked.request:
            return asked
        most = min(want.most or MOST_GROWTH * found.limit, self._ceiling(key, now))
        request = max(want.request or 0, want.urgent)
        # A lower memory limit can kill. A lower CPU limit frees nothing on the node, so only QoS is a reason for one.
        if key.resource == "memory":
            kept = min(max(asked.limit, pod.in_force[key].limit), want.lowest_limit)
        else:
            kept = min(found.limit, FLOOR_CORES) if pod.is_guaranteed else found.limit
        if pod.is_guaranteed:
            request = max(_rounded(key, min(max(request, want.least_limit), most)), kept)
            return Size(request, request)
        request = _rounded(key, min(request, most))
        if asked.limit == math.inf:
            return Size(request, math.inf)
        return Size(request, max(_rounded(key, max(LIMIT_RATIO * request, min(want.least_limit, most))), kept))


def restored(pod: Pod, found: Mapping[Key, Size]) -> dict[Key, Size]:
    """The sizes that differ from what was found, but for a memory limit in force, which is never lowered for this."""
    sizes = {}
    for key, size in found.items():
        if key.resource == "memory" and (limit := pod.in_force[key].limit) > size.limit:
            size = Size(limit if pod.is_guaranteed else size.request, limit)
        if size != pod.asked[key]:
            sizes[key] = size
    return sizes


def _rounded(key: Key, amount: float) -> float:
    """Up, to a millicore or a MiB."""
    if key.resource == "cpu":
        return math.ceil(round(amount * 1000, 6)) / 1000
    return math.ceil(amount / MIB) * MIB
