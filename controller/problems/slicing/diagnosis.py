"""For `slotwise check`: amounts in a slicing cell's reports that can't be right."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from slotwise.controller.check.amounts import OFTEN, Amounts, Table, running_counter
from slotwise.controller.check.finding import NOTABLE, Finding
from slotwise.controller.problems.slicing.spec import SlicingSpec

# A channel can be this much better or worse than the cell said.
CHANNEL_RANGE = 4.0
LONGEST_LAG_SLOTS = 1000
LEAST_MOVES = 30


def diagnose(spec: SlicingSpec, table: Table) -> Iterator[Finding]:
    columns = table.columns
    applied, backlog, served = (columns[name] for name in ("applied_blocks", "backlog_bytes", "served_bytes"))
    room = applied * (columns["block_bytes"] if spec.reports_block_bytes else spec.block_bytes)
    link_bytes = spec.blocks * spec.block_bytes
    if not spec.reports_loss:
        yield Finding("fields", "The cell reports no lost_bytes.", "Losses are estimated; send them if you can.", False)
    if not spec.reports_loss and (
        unlimited := [p.name for p in spec.slices if not p.queue_limit_bytes and p.grace_slots is None]
    ):
        seen = f"{', '.join(map(repr, unlimited))}: neither a deadline nor a queue limit is described."
        yield Finding("fields", seen, "No loss can be foreseen there. Give queue_limit_bytes.", False)
    if not (served.any() or backlog.any()):
        yield Finding("units", "Backlog and served bytes are 0 throughout.", "Check again under traffic.", False)
        return
    counters = [
        finding for name in ("served_bytes", "lost_bytes") for finding in running_counter(table, name, link_bytes)
    ]
    if counters:
        yield from counters
        return

    total, busy = served.sum(axis=1), served.any(axis=1)
    if busy.any() and (total[busy] > CHANNEL_RANGE * link_bytes).mean() > OFTEN:
        seen = f"A slot serves {np.median(total[busy]) / link_bytes:.3g} times what blocks * block_bytes can carry."
        yield Finding("units", seen, "Send bytes for this slot, not bits or a rate; block_bytes is for one slot too.")
    else:
        yield from _out_of_step(table, room)
    # A queue that is still there after its slot has filled all of its blocks.
    full = (backlog > 0) & (room > 0) & (np.roll(backlog, 1, axis=0) > served)
    if full.sum() >= OFTEN * len(full) and (ratio := np.median(served[full] / room[full])) < 1 / CHANNEL_RANGE:
        seen = f"Slices with a backlog serve {ratio:.2g} of what their blocks can carry."
        yield Finding("units", seen, "Send bytes, not packets or kilobytes; block_bytes is for one block in one slot.")
    limits = np.array([part.queue_limit_bytes or np.inf for part in spec.slices])
    if (over := (backlog > 1.5 * limits).any(axis=0)).any():
        seen = f"The backlog of {table.named(over)} is far above queue_limit_bytes."
        yield Finding("units", seen, "Give both in bytes.")
    if spec.reports_loss:
        fall = (backlog[:-1] - backlog[1:])[table.follows]
        left = (served + columns["lost_bytes"])[1:][table.follows]
        if (vanishes := (fall > 2 * left + 1).sum(axis=0) > np.maximum(OFTEN * (fall > 0).sum(axis=0), 2)).any():
            seen = f"The backlog of {table.named(vanishes)} falls by more than was served and lost."
            yield Finding("units", seen, "Give all three in bytes, with the backlog as it is at the end of the slot.")
    if spec.reports_latency:
        expiry = np.array([np.inf if part.expiry_slots is None else part.expiry_slots for part in spec.slices])
        if (expired := (columns["mean_latency_slots"] > expiry + 1).mean(axis=0) > OFTEN).any():
            seen = f"{table.named(expired)}: packets are served with a mean latency past the deadline."
            yield Finding("units", seen, "Give latency in slots. If late packets are still sent, set keeps_late.")


def _out_of_step(table: Table, room: Amounts) -> Iterator[Finding]:
    """Counters that don't belong to the blocks beside them: they are old, or the blocks were never applied."""
    backlog, served = table.columns["backlog_bytes"], table.columns["served_bytes"]
    changes = np.flatnonzero(np.diff(np.hstack([backlog, served]), axis=0).any(axis=1))
    if len(periods := np.diff(changes)) >= 3 and periods.min() == periods.max() > 1:
        seen = f"Backlog and served bytes change only once in {periods[0]} slots."
        yield Finding("applied", seen, "Read them anew in each slot, or make the slot as long as their period.")
    elif _ignores_blocks(room, served, backlog > 0):
        # At the true lag, a slice with a backlog serves what its blocks carry, far more closely than at any other.
        lags = range(1, min(len(room) // 2, LONGEST_LAG_SLOTS))
        errors = [(np.abs(served[lag:] - room[:-lag]) * (backlog[lag:] > 0)).mean() for lag in lags]
        lag = lags[int(np.argmin(errors))]
        if min(errors) < np.median(errors) / 2 and not _ignores_blocks(room[:-lag], served[lag:], backlog[lag:] > 0):
            seen = f"Served bytes follow the blocks that were applied {lag} slots earlier."
            yield Finding("applied", seen, "The counters are stale. Send the backlog and bytes of the reported slot.")
        else:
            remedy = "Decisions are echoed and not applied, or the counters are stale, or block_bytes is far too low."
            yield Finding("applied", "Served bytes don't follow applied_blocks.", remedy)


def _ignores_blocks(room: Amounts, served: Amounts, queued: NDArray[np.bool_]) -> bool:
    without_blocks = ((room == 0) & (served > 0)).any(axis=1).mean() > NOTABLE
    too_much = (served.sum(axis=0) > CHANNEL_RANGE * room.sum(axis=0)).any()
    # From one backlogged slot to the next, a channel changes less than this, so the bytes must move with the blocks.
    full = queued & (served > 0)
    moved = full[1:] & full[:-1] & (np.maximum(room[1:], room[:-1]) > 1.25 * np.minimum(room[1:], room[:-1]))
    follows = (np.diff(served, axis=0) * np.diff(room, axis=0))[moved] > 0
    return bool(without_blocks or too_much or (len(follows) >= LEAST_MOVES and follows.mean() < 0.5))
