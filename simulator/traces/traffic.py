"""Recorded traffic, replayed as the blocks that arrive in each slot."""

import math
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

import numpy as np

from slotwise.controller.errors import InputError
from slotwise.simulator.traces.overlay import Pulses, overlay, whole_amounts
from slotwise.simulator.traces.rates import read_log, read_traffic_table
from slotwise.simulator.traces.recording import Floats, Integers, Recording
from slotwise.simulator.traces.wireshark import read_capture

MAX_COPIES = 10_000_000
MAX_SLOTS = 10**10
# A log's rates become at most about this many arrivals, which are larger where the log is very long.
MAX_PIECES = 5_000_000


def replay_traffic(
    path: Path, slot_seconds: float, block_bytes: float, mean_packets: float, rng: np.random.Generator
) -> tuple[Iterator[int], str]:
    """Endless arrivals that average `mean_packets` blocks a slot, and a note on how the file was read."""
    recording, described = _read(path)
    duration = recording.duration_seconds
    if duration / slot_seconds > MAX_SLOTS:
        raise InputError(f"{path} spans {duration:.3g} s, over the limit of {MAX_SLOTS:,} slots; {_silence(recording)}")
    period = max(round(duration / slot_seconds), 1)
    traffic = _in_blocks(recording, period, slot_seconds, block_bytes, rng)
    blocks = int(traffic.amounts.sum())
    if not blocks:
        raise InputError(f"{path} has no downlink traffic to replay ({recording.note}); give a busier trace")
    copies = mean_packets * period / blocks
    if copies > MAX_COPIES:
        raise InputError(
            f"{path} is too sparse: {mean_packets:.4g} blocks a slot would take {copies:,.0f} copies of it, over the "
            f"limit of {MAX_COPIES:,}; {_silence(recording)}"
        )
    fitted = f"{copies:,.2f} shifted copies overlaid" if copies >= 1 else f"one copy scaled by {copies:.3g}"
    note = (
        f"{path.name}: {described}; {recording.note}; {duration:,.1f} s at "
        f"{recording.size_bytes.sum() * 8e-6 / duration:.3g} Mbit/s, or {blocks / period:.3g} blocks of "
        f"{block_bytes:g} bytes a slot; {fitted} to reach {mean_packets:.4g}, and repeated."
    )
    return overlay(traffic, period, copies, rng) if copies else repeat(0), note


def _read(path: Path) -> tuple[Recording, str]:
    table = read_traffic_table(path)
    return (read_log if "rate" in table.columns else read_capture)(table), table.describe()


def _in_blocks(
    recording: Recording, period: int, slot_seconds: float, block_bytes: float, rng: np.random.Generator
) -> Pulses:
    """A packet takes whole blocks; a rate is spread over the time that it was measured in."""
    if recording.spread_seconds:
        seconds, blocks = _spread(recording, whole_amounts(recording.size_bytes / block_bytes), slot_seconds, rng)
    else:
        sent = recording.size_bytes > 0
        seconds, blocks = recording.seconds[sent], np.ceil(recording.size_bytes[sent] / block_bytes).astype(np.int64)
    # The small term keeps a packet that is exactly on a slot's edge from falling into the slot before.
    slots = (seconds / slot_seconds + 1e-6).astype(np.int64) % period
    del seconds
    return Pulses.summed(slots, blocks)


def _spread(
    recording: Recording, blocks: Integers, slot_seconds: float, rng: np.random.Generator
) -> tuple[Floats, Integers]:
    """Cuts each row's blocks and its time into equal pieces. A piece arrives at a random moment of its time."""
    most = min(math.ceil(recording.spread_seconds / slot_seconds), MAX_PIECES // max(int((blocks > 0).sum()), 1))
    pieces = np.minimum(blocks, max(most, 1))
    place = np.arange(pieces.sum()) - (pieces.cumsum() - pieces).repeat(pieces)
    seconds = (rng.random(len(place)) + place) / pieces.repeat(pieces) * recording.spread_seconds
    seconds += recording.seconds.repeat(pieces)
    return seconds, (blocks.repeat(pieces) + place) // pieces.repeat(pieces)


def _silence(recording: Recording) -> str:
    gaps = np.diff(recording.seconds, prepend=0, append=recording.duration_seconds)
    return f"its longest silence is {gaps.max():,.0f} s: look for a row with a wrong time, or give a busier part"
