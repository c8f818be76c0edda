"""What one SLA window did to one slice, and the formula reward for it."""

from slotwise.controller.core.messages import Floats

# `weight` is 0 for best effort. `missed` is 1 or 0. No column is derived from it, so writing the other value there
# gives the outcome of the other verdict. The shares are of the cell.
COLUMNS = ("weight", "missed", "min_share", "need_share")
WEIGHT, MISSED, MIN_SHARE, NEED_SHARE = range(4)


def formula(outcomes: Floats) -> Floats:
    return -outcomes[..., WEIGHT] * outcomes[..., MISSED]
