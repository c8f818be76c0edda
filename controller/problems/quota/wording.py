"""The quota problem as a judge reads it. controller/problems/wording.py says what each member is for."""

import numpy as np

from slotwise.controller.core.messages import Floats
from slotwise.controller.problems.quota.outcome import MIN_SHARE, MISSED, NEED_SHARE, WEIGHT
from slotwise.controller.problems.quota.spec import QuotaSpec

TASK = (
    "A radio cell guarantees each slice of traffic a minimum share of its blocks. A slice with too small a share "
    "misses its SLA, and a share beyond its need can't be guaranteed to the others."
)
GOAL = "Keep every SLA, above all those of high weight, and guarantee no more than that takes."
RESOURCES: tuple[str, ...] = ("minimum share",)

# Keeps a ratio finite where nothing is needed, as a share of the cell.
SLIVER = 0.001


def sla(spec: QuotaSpec, index: int) -> str:
    terms = []
    for each in spec.slices[index].slas:
        targets = {
            "{:g} Mbit/s": each.rate_mbps,
            "{:g} Mbit/s for each user": each.ue_rate_mbps,
            f"{each.latency_percent:g}% of packets within {{:g}} ms": each.latency_ms,
            "a loss ratio of at most {:g}": each.loss_ratio,
        }
        promised = ", ".join(words.format(target) for words, target in targets.items() if target is not None)
        terms.append(f"{'uplink' if each.uplink else 'downlink'} {promised}")
    return "; ".join(terms)


def sizes(spec: QuotaSpec, index: int) -> list[float]:
    return []


def describe(outcome: Floats) -> str:
    weight, missed, granted, need = outcome[[WEIGHT, MISSED, MIN_SHARE, NEED_SHARE]].tolist()
    share = f"minimum share, in percent of the cell: needed {100 * need:.3g}, guaranteed {100 * granted:.3g}"
    if need:
        share += f", which is {granted / need:.0%} of the need"
    verdict = f"the SLA was {'missed' if missed else 'kept'}" if weight else "the slice is best effort"
    return f"weight of the slice: {weight:.3g}\n{share}\n{verdict}"


def features(outcomes: Floats) -> list[Floats]:
    """A shortfall shows only as a miss. Policies learn from what a miss costs, so nothing else may stand in for it."""
    weight, missed, granted, need = outcomes[:, [WEIGHT, MISSED, MIN_SHARE, NEED_SHARE]].T
    excess = np.maximum(granted - need, 0)
    return [missed, missed * np.log1p(weight), excess, np.log1p(excess / (need + SLIVER))]


def amounts(outcomes: Floats) -> tuple[Floats, Floats]:
    return outcomes[..., [MIN_SHARE]], outcomes[..., [NEED_SHARE]]


def example(rng: np.random.Generator) -> list[float]:
    need = rng.uniform(0.04, 0.12)
    return [float(rng.integers(1, 5)), 0, need, need]


def serve(outcome: Floats, multiples: Floats) -> Floats:
    served = outcome.copy()
    served[MIN_SHARE] = min(multiples.item() * outcome[NEED_SHARE], 1)
    served[MISSED] = served[MIN_SHARE] < outcome[NEED_SHARE]
    return served
