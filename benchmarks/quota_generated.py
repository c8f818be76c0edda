"""Draws quota scenarios at random, to judge policies on cells that nobody tuned them for.

Slices are sized by a plain estimate of their share of the cell, never by how a policy fares.
"""

import math
from typing import Any

import numpy as np

from slotwise.controller.problems.quota.cqi import efficiency
from slotwise.controller.problems.quota.sla import BYTES_PER_MBIT
from slotwise.simulator.quota.scenario import QuotaScenario

Table = dict[str, Any]

KINDS = ("control", "video", "business", "streaming", "telemetry")
# Points of a profile over the cycle.
POINTS = 12


def generate(number: int, shifting: bool, slot_seconds: float = 0.1) -> QuotaScenario:
    """Steady: two to four SLAs, which take 50 to 90% of the cell. Shifting: five or six, which peak in turn.

    Their peaks add up to between 130 and 200% of the cell, and each falls to between 10 and 30% of its peak.
    """
    rng = np.random.default_rng([number, shifting])
    count = int(rng.integers(5, 7) if shifting else rng.integers(2, 5))
    kinds = [*rng.permutation(KINDS[:2]), *rng.permutation(KINDS[2:]), rng.choice(KINDS)]
    kinds = kinds[:count] if shifting else [kinds[0], *rng.permutation(kinds[1:])[: count - 1]]
    shares = rng.dirichlet([8] * count) * (rng.uniform(1.3, 2.0) if shifting else rng.uniform(0.5, 0.9))
    link_mbps, slices = rng.uniform(50, 150), []
    for index, (kind, share, turn) in enumerate(zip(kinds, shares, rng.permutation(count))):
        cqi = rng.uniform(8, 13)
        sla, ues = _slice(str(kind), share * link_mbps * efficiency(cqi), rng)
        ues |= {"cqi": cqi, "fading_cqi": rng.uniform(0.5, 1.2), "stay_seconds": rng.uniform(4, 12)}
        if shifting:
            angles = 2 * np.pi * (np.arange(POINTS) / POINTS - turn / count)
            peak = ((1 + np.cos(angles)) / 2) ** 2
            # A slice that is owed a rate needs all of it or none, so off its peak its UEs are away.
            trough = rng.uniform(0.1, 0.3) * (kind != "business")
            ues["present" if ues["traffic"] == "tcp" else "load"] = (trough + (1 - trough) * peak).tolist()
            ues["cqi"] = (cqi + rng.uniform(0, 1.5) * np.cos(angles + rng.uniform(0, 2 * np.pi))).tolist()
        slices.append({"name": f"{kind}-{index + 1}", "slas": [sla], "ues": [ues]})
    bulk = {"count": int(rng.integers(4, 9)), "traffic": "tcp", "present": 0.8, "cqi": rng.uniform(8, 13)}
    table = {
        "cell_id": f"{'shifting' if shifting else 'steady'}-{number}",
        "seconds": 360 if shifting else 300,
        "slot_seconds": slot_seconds,
        "cycle_seconds": rng.choice([60, 90, 120]),
        "blocks": rng.choice([51, 106]),
        "link_bps": link_mbps * 1e6,
        "sharing": rng.choice(["proportional-fair", "turns"]).item(),
        "slices": [*slices, {"name": "best-effort", "ues": [bulk]}],
    }
    return QuotaScenario.model_validate(table)


def _slice(kind: str, mbps: float, rng: np.random.Generator) -> tuple[Table, Table]:
    """An SLA and its UEs, which at their peak would just about be content with `mbps`."""
    count = int(rng.integers(2, 5))
    if kind == "business":
        return {"rate_mbps": mbps, "weight": rng.integers(1, 4)}, {"count": count - 1, "traffic": "tcp"}
    if kind == "streaming":
        each = 0.8 * mbps / count
        return {"ue_rate_mbps": each, "weight": rng.integers(1, 3)}, {
            "count": count,
            "traffic": "tcp",
            "mbps": 2 * each,
        }
    ues: Table = {"count": count, "present": 0.9}
    if kind == "video":
        sla = {
            "latency_ms": rng.choice([30, 50]),
            "latency_percent": rng.choice([95, 99]),
            "weight": rng.integers(2, 4),
        }
        return sla, ues | {"traffic": "periodic", "mbps": 0.65 * mbps / count, "period_ms": rng.choice([16.7, 33.3])}
    # What the mean load leaves of the rate clears the bursts in time.
    load = rng.uniform(0.3, 0.6)
    left = (1 - load) * mbps * BYTES_PER_MBIT
    ues |= {"traffic": "bursty", "mbps": load * mbps / count}
    if kind == "control":
        bound = rng.choice([10, 20])
        sla = {"latency_ms": bound, "weight": rng.integers(3, 6)}
        return sla, ues | {"burst_bytes": 1.5 * left * bound / 1000 / math.log(100)}
    burst = max(left / 100, 500)
    return {"loss_ratio": 0.001, "weight": rng.integers(1, 3)}, ues | {"burst_bytes": burst, "queue_bytes": 5 * burst}
