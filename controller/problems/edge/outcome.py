"""What one slot did to one service, and the formula reward for it (eq. 12).

No column is derived from the granted ones, so writing other amounts there gives the outcome of another allocation.
"""

import numpy as np
from numpy.typing import NDArray

from slotwise.controller.core.messages import Floats

# The first twelve are shares of the node. `floor` includes what the limits need, and is never waste. `usual` is the
# service's long-run demand, above 0. A max_latency_seconds of 0 means that there is no such limit.
COLUMNS = (
    *("cpu_granted", "memory_granted", "bandwidth_granted"),
    *("cpu_demand", "memory_demand", "bandwidth_demand"),
    *("cpu_floor", "memory_floor", "bandwidth_floor"),
    *("cpu_usual", "memory_usual", "bandwidth_usual"),
    *("node_bps", "packet_bits", "min_rate_bps", "max_latency_seconds", "shortfall_cost"),
)
GRANTED, DEMAND, FLOOR, USUAL = (slice(start, start + 3) for start in range(0, 12, 3))
NODE_BPS, PACKET_BITS, MIN_RATE_BPS, MAX_LATENCY_SECONDS, SHORTFALL_COST = range(12, 17)

AWARD = 1.0
PENALTY = 1.0
# A limit is met to within rounding.
LIMIT_TOLERANCE = 1e-5


def rate_bps(outcomes: Floats) -> Floats:
    """Eq. 4, which is linear in the share of bandwidth."""
    return outcomes[..., GRANTED.stop - 1] * outcomes[..., NODE_BPS]


def latency_seconds(outcomes: Floats) -> Floats:
    """A service with no bandwidth counts as having one bit a second, so that this stays finite."""
    seconds: Floats = np.divide(outcomes[..., PACKET_BITS], np.maximum(rate_bps(outcomes), 1))
    return seconds


def within_limits(outcomes: Floats) -> NDArray[np.bool_]:
    """Eq. 8 and 9: the delta of eq. 12."""
    rate, longest = rate_bps(outcomes) * (1 + LIMIT_TOLERANCE), outcomes[..., MAX_LATENCY_SECONDS]
    prompt: NDArray[np.bool_] = (longest == 0) | (rate * longest >= outcomes[..., PACKET_BITS])
    return prompt & (rate >= outcomes[..., MIN_RATE_BPS])


def formula(outcomes: Floats) -> Floats:
    """The award, or minus the penalty outside the limits; less the gap to demand, so that a violation never pays."""
    granted, demand = outcomes[..., GRANTED], outcomes[..., DEMAND]
    shortfall = np.maximum(demand - granted, 0)
    waste = np.maximum(granted - np.maximum(demand, outcomes[..., FLOOR]), 0)
    gaps = (outcomes[..., SHORTFALL_COST, None] * shortfall + waste) / outcomes[..., USUAL]
    gap = (gaps[..., 0] + gaps[..., 1] + gaps[..., 2]) / 3
    rewards: Floats = np.where(within_limits(outcomes), np.float32(AWARD), np.float32(-PENALTY)) - gap
    return rewards
