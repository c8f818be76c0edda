"""What one slot did to one slice, and the formula reward for it."""

from slotwise.controller.core.messages import Floats
from slotwise.controller.problems.slicing.observation import SliceState

# Amounts are in blocks. `late` is the QoS that served packets lost by waiting, and `pressure` runs from 0 to 1.
# The last two are what the policy is charged for a lost packet and for a block that carried nothing.
COLUMNS = ("weight", "granted", "used", "late", "lost", "backlog", "pressure", "loss_cost", "idle_cost")


def outcome(state: SliceState, weight: float, loss_cost: float, idle_cost: float) -> tuple[float, ...]:
    used = min(state.served, state.applied)
    return (
        weight,
        state.applied,
        used,
        state.late,
        state.lost,
        state.backlog,
        state.pressure,
        loss_cost,
        idle_cost,
    )


def formula(outcomes: Floats) -> Floats:
    """Minus what the slot cost. With loss_cost 0 and idle_cost = weight, this is eq. 4 less the blocks granted."""
    weight, granted, used, late, lost, _, _, loss_cost, idle_cost = (outcomes[..., i] for i in range(len(COLUMNS)))
    return -(weight * late + loss_cost * lost + idle_cost * (granted - used))
