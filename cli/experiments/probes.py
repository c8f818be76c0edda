"""Runs that record what the papers plot and a plain run does not."""

from collections import Counter, defaultdict
from contextlib import closing
from typing import Any, cast

from slotwise.cli.runs import Summary, run_in_process, summarise
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.problems.slicing.spec import SlicingReport
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.loop import simulate
from slotwise.simulator.slicing import SlicingWorld
from slotwise.simulator.world import Counts, World

EPISODE_SLOTS = 1024
# The second paper averages its results over this many episodes, at the end.
LAST_EPISODES = 3


class WatchedLink:
    """A slicing world that also tells rejections from drops, sums latency, and weighs each learning slot."""

    def __init__(self, world: SlicingWorld) -> None:
        self._world = world
        self.spec, self.notes, self.natural_slots = world.spec, world.notes, world.natural_slots
        self.fallback = world.fallback
        self._limits = [cast(float, part.queue_limit_bytes) / world.spec.block_bytes for part in world.spec.slices]
        self._rejected = [0.0] * len(self._limits)
        self._waited = [0.0] * len(self._limits)
        # Slots with learning blocks: by the packets lost in them, and by those that the blocks could have sent.
        self.learning_slots: dict[str, Counter[int]] = {"lost": Counter(), "held_back": Counter()}

    def step(self, slot: int, allocation: list[int], learning_blocks: int) -> SlicingReport:
        world, size = self._world, self.spec.block_bytes
        for index, (queue, arrivals) in enumerate(zip(world.link.queues, world.coming[0])):
            self._rejected[index] += max(queue.backlog + arrivals - self._limits[index], 0)
        report = world.step(slot, allocation, learning_blocks)
        for index, (latency, served) in enumerate(zip(report.mean_latency_slots, report.served_bytes)):
            self._waited[index] += latency * served / size
        if learning_blocks:
            self.learning_slots["lost"][round(sum(report.lost_bytes) / size)] += 1
            self.learning_slots["held_back"][min(round(sum(report.backlog_bytes) / size), learning_blocks)] += 1
        return report

    def counts(self) -> Counts:
        watched = {"rejected": self._rejected, "waited": self._waited}
        more = {f"{name}:{index}": count for name, counts in watched.items() for index, count in enumerate(counts)}
        return {**self._world.counts(), **more}

    def figures(self, start: Counts, end: Counts, slots: int) -> dict[str, Any]:
        figures, slot_seconds = self._world.figures(start, end, slots), self.spec.slot_seconds
        for index, row in enumerate(figures["slices"].values()):
            rejected, waited = (end[f"{name}:{index}"] - start[f"{name}:{index}"] for name in ("rejected", "waited"))
            row["rejected_per_second"] = rejected / (slots * slot_seconds)
            row["dropped_per_second"] = (row["lost"] - rejected) / (slots * slot_seconds)
            row["latency_ms"] = 1000 * slot_seconds * waited / row["served"] if row["served"] else None
        return figures | {"served_per_second": figures["served"] / (slots * slot_seconds)}


def run_watching_link(world: World, backends: Backends, slots: int) -> Summary:
    watched = WatchedLink(cast(SlicingWorld, world))
    summary = run_in_process(watched, backends, slots)
    packets = range(watched.spec.blocks + 1)
    shares = {
        name: [sum(count for loss, count in slots_by.items() if loss <= most) / slots_by.total() for most in packets]
        for name, slots_by in watched.learning_slots.items()
        if slots_by
    }
    # For each reading of the loss, the share of learning slots that lost at most 0, 1, 2... packets.
    return summary | {"learning_slots": shares}


class WatchedRewards(Lockstep):
    """Also sums the rewards that entered replay, whoever gave them."""

    _rows = 0
    _rewards = 0.0

    def counts(self) -> dict[str, float]:
        if self.learner and (new := self.learner.rows - self._rows):
            self._rewards += float(self.learner.replay.contents()[-new:, -1].sum())
            self._rows += new
        return super().counts() | {"rewarded_rows": self._rows, "received_rewards": self._rewards}


def run_watching_rewards(world: World, backends: Backends, slots: int) -> Summary:
    start, before = 0, defaultdict(float, world.counts())

    def mark(slot: int) -> None:
        nonlocal start, before
        if slot <= slots - LAST_EPISODES * EPISODE_SLOTS:
            start, before = slot, defaultdict(float, world.counts())

    with closing(WatchedRewards(world.spec, backends)) as driver:
        # Readings fall on the ends of episodes, and each holds whole turns of the learner.
        result = simulate(world, driver, slots, mark, points=max(4 * slots // EPISODE_SLOTS, 1))
    last = world.figures(before, world.counts(), slots - start)
    chosen = backends.model_dump(include={"policy", "plane", "reward", "seed"})
    return summarise(world, result, last_episodes=last, **chosen)
