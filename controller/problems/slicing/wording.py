"""The slicing problem as a judge reads it. controller/problems/wording.py says what each member is for."""

import numpy as np

from slotwise.controller.core.messages import Floats

TASK = (
    "A radio link divides its blocks among slices of traffic in each slot, and a block carries one packet. A slice "
    "that gets too few blocks loses or delays packets, and a block that it leaves idle is kept from the others."
)
GOAL = "Lose and delay no packets, above all in slices of high weight, and leave few blocks idle."


def describe(outcome: Floats) -> str:
    weight, granted, used, late, lost, backlog, pressure, _, idle_cost, _ = outcome.tolist()
    return "\n".join(
        (
            f"weight of the slice: {weight:.3g}",
            f"blocks: granted {granted:.0f}, used {used:.4g}, idle {granted - used:.4g}",
            f"packets lost: {lost:.3g}",
            f"packets' worth of quality lost to delay: {late:.2g}",
            f"packets still queued: {backlog:.0f}",
            f"nearness of the queue to overflow or deadline: {round(pressure, 1):.0%}",
            f"worth of an idle block to other slices: {idle_cost / weight:.1g} of this slice's packets",
        )
    )


def features(outcomes: Floats) -> list[Floats]:
    """Harm and waste come both as amounts and as shares, since a judge may think in either."""
    weight, granted, used, late, lost, backlog, pressure, _, idle_cost, _ = outcomes.T
    idle, harm = np.maximum(granted - used, 0), lost + late
    return [
        np.log1p(lost),
        np.log1p(weight * harm),
        harm / (used + lost + 1),
        np.log1p(idle),
        np.log1p(idle * idle_cost / weight),
        idle / (granted + 1),
        np.log1p(backlog),
        pressure,
    ]


def probe(rng: np.random.Generator) -> list[Floats]:
    due, weight = int(rng.integers(6, 25)), int(rng.integers(1, 5))
    return [
        np.array([weight, granted, min(granted, due), 0, max(due - granted, 0), 0, 0, weight, weight, 0], np.float32)
        for granted in (due, due // 4, due * int(rng.integers(5, 9)), 2 * due)
    ]
