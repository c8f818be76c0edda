"""The slicing problem as a judge reads it. controller/problems/wording.py says what each member is for."""

import numpy as np

from slotwise.controller.core.messages import Floats
from slotwise.controller.problems.slicing.spec import SlicingSpec

TASK = (
    "A radio link divides its blocks among slices of traffic in each slot, and a block carries one packet. A slice "
    "that gets too few blocks loses or delays packets, and a block that it leaves idle is kept from the others."
)
GOAL = "Lose and delay no packets, above all in slices of high weight, and leave few blocks idle."
RESOURCES: tuple[str, ...] = ("blocks",)

# Blocks are whole, so a smaller need can't be served in enough different ways.
LEAST_DUE_BLOCKS = 4


def sla(spec: SlicingSpec, index: int) -> str:
    part = spec.slices[index]
    terms = [f"at least {part.min_blocks} blocks in each slot"] if part.min_blocks else []
    if part.grace_slots is not None:
        terms.append(f"packets wait at most {1e3 * spec.slot_seconds * part.grace_slots:.4g} ms")
    return ", ".join(terms)


def sizes(spec: SlicingSpec, index: int) -> list[float]:
    return []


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


def amounts(outcomes: Floats) -> tuple[Floats, Floats]:
    """The need is what was sent, and what was lost or late for want of blocks."""
    return outcomes[..., 1:2], outcomes[..., 2:5].sum(axis=-1, keepdims=True)


def example(rng: np.random.Generator) -> list[float]:
    due, weight = int(rng.integers(6, 25)), int(rng.integers(1, 5))
    return [weight, due, due, 0, 0, 0, 0, weight, weight, 0]


def serve(outcome: Floats, multiples: Floats) -> Floats:
    served, due = outcome.copy(), max(round(amounts(outcome)[1].item()), LEAST_DUE_BLOCKS)
    granted = round(multiples.item() * due)
    served[1:5] = granted, min(granted, due), 0, max(due - granted, 0)
    return served
