"""What happens to UEs whatever the quotas are: they come and go, their channels fade, and their traffic arrives."""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from slotwise.controller.problems.quota.sla import BYTES_PER_MBIT
from slotwise.simulator.quota.description import UeGroup
from slotwise.simulator.quota.scheduler import SECOND_TICKS, STEP_TICKS, TICK_SECONDS, Chunk

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

CHUNK_TICKS = 10_000
CHUNK_STEPS = CHUNK_TICKS // STEP_TICKS
# A channel is the sum of two waves, which pass through a new random level every so many steps: shadowing and fading.
SHADOWING_STEPS, FADING_STEPS = 500, 5
# UEs come and go at these intervals.
PRESENCE_STEPS = 10
# The deviation of the logarithm of a periodic frame's size.
FRAME_DEVIATION = 0.25
# A trace is replayed in pieces of this size.
TRACE_BYTES = 200


class Population:
    """One group's UEs, a chunk at a time."""

    def __init__(self, group: UeGroup, cycle_seconds: float, trace: Path | None, rng: np.random.Generator) -> None:
        self.notes: list[str] = []
        self._group, self._cycle_seconds, self._rng = group, cycle_seconds, rng
        self._present = rng.random(group.count) < group.present[0]
        self._levels = {steps: rng.standard_normal(group.count) for steps in (SHADOWING_STEPS, FADING_STEPS)}
        self._phases = rng.random(group.count)
        self._drive: Floats | None = None
        self._replay: Iterator[int] | None = None
        if group.drive_test:
            from slotwise.simulator.traces.rates import read_drive

            drive = read_drive(group.drive_test)
            self._drive, self._drive_step_seconds = drive.cqi, drive.step_seconds
            self.notes.append(drive.note)
        if trace and group.mbps and group.traffic != "tcp":
            from slotwise.simulator.traces.traffic import replay_traffic

            pieces = group.count * group.mbps * BYTES_PER_MBIT * TICK_SECONDS / TRACE_BYTES
            self._replay, note = replay_traffic(trace, TICK_SECONDS, TRACE_BYTES, pieces, rng)
            self.notes.append(note)

    def cqis(self, start: int) -> NDArray[np.uint8]:
        """[step, UE] from tick `start` on; 0 while a UE is away."""
        group, seconds = self._group, (start + STEP_TICKS * np.arange(CHUNK_STEPS)) * TICK_SECONDS
        if self._drive is None:
            slow = self._profile(group.cqi, seconds)[:, None] + group.fading_cqi * self._wave(SHADOWING_STEPS)
        else:
            # Each UE drives the same road, from a place of its own.
            places = seconds[:, None] / self._drive_step_seconds + self._phases * len(self._drive)
            slow = np.interp(places, np.arange(len(self._drive)), self._drive, period=len(self._drive))
        cqis = (slow + group.fading_cqi * self._wave(FADING_STEPS) + 0.5).clip(1, 15).astype(np.uint8)
        return cqis * self._presence(seconds[::PRESENCE_STEPS]).repeat(PRESENCE_STEPS, axis=0)

    def arrivals(self, start: int) -> tuple[Integers, Integers, Floats]:
        """The tick, the UE and the bytes of each burst, as if every UE were present."""
        group, rng = self._group, self._rng
        if self._replay:
            pieces = np.fromiter(islice(self._replay, CHUNK_TICKS), np.int64)
            ticks = np.flatnonzero(pieces)
            sizes = pieces[ticks] * TRACE_BYTES * self._profile(group.load, (start + ticks) * TICK_SECONDS)
            return start + ticks, rng.integers(group.count, size=len(ticks)), sizes
        if group.traffic == "periodic":
            frames = np.arange(start // group.period_ms - 1, (start + CHUNK_TICKS) // group.period_ms + 1)
            times = ((frames[:, None] + self._phases) * group.period_ms).astype(np.int64)
            within = (times >= start) & (times < start + CHUNK_TICKS)
            ticks, mean = times[within], (group.mbps or 0) * BYTES_PER_MBIT / group.bursts_per_second
            sizes = mean * rng.lognormal(-(FRAME_DEVIATION**2) / 2, FRAME_DEVIATION, len(ticks))
            return ticks, np.nonzero(within)[1], sizes * self._profile(group.load, ticks * TICK_SECONDS)
        peak = max(group.load)
        bursts = rng.poisson(group.count * group.bursts_per_second * peak * CHUNK_TICKS / SECOND_TICKS)
        ticks = start + rng.integers(CHUNK_TICKS, size=bursts)
        ticks = ticks[rng.random(bursts) * peak < self._profile(group.load, ticks * TICK_SECONDS)]
        return ticks, rng.integers(group.count, size=len(ticks)), group.burst_bytes * rng.uniform(0.5, 1.5, len(ticks))

    def _profile(self, levels: Sequence[float], seconds: NDArray[np.floating]) -> Floats:
        places = seconds / self._cycle_seconds % 1 * len(levels)
        values: Floats = np.interp(places, np.arange(len(levels) + 1), [*levels, levels[0]])
        return values

    def _wave(self, steps: int) -> Floats:
        fresh = self._rng.standard_normal((CHUNK_STEPS // steps, self._group.count))
        before, self._levels[steps] = np.vstack([self._levels[steps], fresh[:-1]]), fresh[-1]
        wave: Floats = before[:, None] + (fresh - before)[:, None] * (np.arange(steps) / steps)[:, None]
        return wave.reshape(CHUNK_STEPS, -1)

    def _presence(self, seconds: NDArray[np.floating]) -> NDArray[np.bool_]:
        """After a stay of random length, it is drawn afresh whether a UE is there."""
        group, shape = self._group, (len(seconds), self._group.count)
        ends = self._rng.random(shape) < PRESENCE_STEPS * STEP_TICKS * TICK_SECONDS / group.stay_seconds
        drawn = np.vstack([self._present, self._rng.random(shape) < self._profile(group.present, seconds)[:, None]])
        latest = np.maximum.accumulate(ends * np.arange(1, len(seconds) + 1)[:, None])
        present = np.take_along_axis(drawn, latest, axis=0)
        self._present = present[-1]
        return present


def chunks(populations: Sequence[Population]) -> Iterator[Chunk]:
    """What a scheduler is fed. Its UEs are those of the populations, in order."""
    for start in count(0, CHUNK_TICKS):
        cqis = [population.cqis(start) for population in populations]
        parts, first = [], 0
        for population, own in zip(populations, cqis):
            ticks, ues, sizes = population.arrivals(start)
            present = own[(ticks - start) // STEP_TICKS, ues] > 0
            parts.append((ticks[present], first + ues[present], sizes[present]))
            first += own.shape[1]
        ticks, ues, sizes = map(np.concatenate, zip(*parts))
        order = (ticks - start).astype(np.int16).argsort(kind="stable")
        yield Chunk(start, np.hstack(cqis).tobytes(), ticks[order].tolist(), ues[order].tolist(), sizes[order].tolist())
