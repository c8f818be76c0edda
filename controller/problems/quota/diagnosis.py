"""For `slotwise check`: amounts in a quota cell's reports that can't be right."""

from collections.abc import Iterator

import numpy as np

from slotwise.controller.check.amounts import OFTEN, Table, running_counter
from slotwise.controller.check.finding import Finding
from slotwise.controller.problems.quota.spec import QuotaSpec

# A link can carry this much more than it was described to, and a slice overstep its quota by this share of the cell.
LINK_TOLERANCE = 1.5
QUOTA_TOLERANCE = 0.1


def diagnose(spec: QuotaSpec, table: Table) -> Iterator[Finding]:
    for prefix, link_bps in (("", spec.link_bps), ("uplink_", spec.uplink_bps)):
        if link_bps and table.columns[f"{prefix}served_bytes"].size:
            yield from _latency_advice(spec, table, prefix)
            yield from _amounts(spec, table, prefix, link_bps / 8 * spec.slot_seconds)


def _latency_advice(spec: QuotaSpec, table: Table, prefix: str) -> Iterator[Finding]:
    bound = np.array([any(sla.latency_ms and sla.prefix == prefix for sla in part.slas) for part in spec.slices])
    if bound.any() and {f"{prefix}late_ratio", f"{prefix}mean_latency_ms"}.isdisjoint(spec.reports):
        seen = f"The latency of {table.named(bound)} is not reported, so it is estimated from the backlog."
        yield Finding(
            "fields", seen, f"Misses between two reports go unseen. Send {prefix}late_ratio if you can.", False
        )


def _amounts(spec: QuotaSpec, table: Table, prefix: str, link_bytes: float) -> Iterator[Finding]:
    backlog, served, used = (table.columns[prefix + name] for name in ("backlog_bytes", "served_bytes", "used_blocks"))
    if not (served.any() or backlog.any()):
        yield Finding("units", f"{prefix}served_bytes is 0 throughout.", "Check again under traffic.", False)
        return
    names = (f"{prefix}served_bytes", f"{prefix}lost_bytes")
    if counters := [finding for name in names for finding in running_counter(table, name, link_bytes)]:
        yield from counters
        return
    shares = served / link_bytes
    if (shares.sum(axis=1) > LINK_TOLERANCE).mean() > OFTEN:
        seen = f"{prefix}served_bytes is {np.median(shares.sum(axis=1)):.3g} times what the link carries in a slot."
        yield Finding(
            "units", seen, "Send bytes for this slot, not bits or a rate; the link's rate is in bits a second."
        )
        return
    if used.size and (used.sum(axis=1) > LINK_TOLERANCE * spec.blocks).mean() > OFTEN:
        seen = f"{prefix}used_blocks adds up to more than the cell's {spec.blocks} blocks."
        yield Finding("units", seen, "Send the mean over the slot, not the sum.")
        return
    # Bytes never take fewer blocks than on the best channel, so a poor one raises no alarm.
    shares = used / spec.blocks if used.size else shares
    least, most = table.columns["applied_min_share"], table.columns["applied_max_share"]
    waiting = np.minimum(backlog, np.roll(backlog, 1, axis=0)) > served
    left = 1 - shares.sum(axis=1, keepdims=True) + shares
    overstepped = (shares > most + QUOTA_TOLERANCE) | (waiting & (left < least - QUOTA_TOLERANCE))
    if (ignored := overstepped.mean(axis=0) > OFTEN).any():
        seen = f"What {table.named(ignored)} is served does not follow its applied quota."
        yield Finding("applied", seen, "Decisions are echoed and not applied, or the gNB does not know the slice.")
