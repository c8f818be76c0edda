"""A caller whose every report can be told from all others, and a check of all that it was told and that was learned.

The two slices' backlogs spell out the report's serial number. `dqn-paper` puts backlogs in its samples, so each row of
a replay names the two reports that it was made of. Each row must join a report with that of the slot decided for, and
hold the blocks that were really applied.
"""

import math
import random

import numpy as np

from slotwise.controller.problems.slicing.spec import SliceSpec, SlicingReport, SlicingSpec
from slotwise.controller.storage.archive import read_archive
from support.slicing import PAPER_LAYOUT

BASE = 1500
BLOCKS = 15
FLOORS = (1, 2)
FALLBACK = [7, 8]


def marked_spec(cell_id="cell", **changes):
    slices = tuple(
        SliceSpec(name=name, min_blocks=floor, queue_limit_bytes=BASE) for name, floor in zip(("low", "high"), FLOORS)
    )
    fields = {"blocks": BLOCKS, "block_bytes": 1, "slices": slices, "reports_block_bytes": True}
    return SlicingSpec(cell_id=cell_id, **{**fields, "sample_price_blocks": 1, **changes})


def marked_report(serial, applied=FALLBACK, learning_blocks=0, modulus=2**64):
    high, low = divmod(serial, BASE)
    return SlicingReport(serial % modulus, applied, [low, high], applied, learning_blocks, block_bytes=[1, 1])


class Witness:
    """Drives one cell. With `mischief` it also skips slots, and applies other than what was decided."""

    def __init__(self, client, cell_id="cell", first=0, mischief=0.0, **changes):
        self.cell = client.open(marked_spec(cell_id, **changes))
        self.serial = first
        self.applied = {}
        self.decisions = {}
        self._mischief = mischief
        self._random = random.Random(first)

    def step(self, deadline_seconds=30):
        delay, modulus = self.cell.spec.control_delay_slots, self.cell.spec.slot_modulus or 2**64
        self.serial += self._random.randint(2, 4) if self._random.random() < self._mischief else 1
        due = self.decisions.get(self.serial - 1 - delay)
        obeys = due and self._random.random() >= self._mischief
        applied, learning_blocks = (due.allocation, due.learning_blocks) if obeys else (FALLBACK, 0)
        self.applied[self.serial] = applied
        decision = self.cell.decide(marked_report(self.serial, applied, learning_blocks, modulus), deadline_seconds)
        if decision:
            self.decisions[self.serial] = decision
        return decision

    def run(self, slots):
        return [self.step() for _ in range(slots)][-1]

    def check_decisions(self):
        delay, modulus = self.cell.spec.control_delay_slots, self.cell.spec.slot_modulus or 2**64
        assert self.decisions
        for serial, decision in self.decisions.items():
            assert (decision.slot, decision.apply_slot) == (serial % modulus, (serial + 1 + delay) % modulus)
            assert sum(decision.allocation) + decision.learning_blocks <= BLOCKS, decision
            assert all(blocks >= floor for blocks, floor in zip(decision.allocation, FLOORS, strict=True)), decision

    def check_rows(self, replay):
        """Every row that is of this cell joins a report with that of the slot decided for. Returns their number."""
        count = 0
        for before, after, granted in transitions_in(replay):
            if before in self.applied:
                assert after == before + 1 + self.cell.spec.control_delay_slots, (before, after)
                assert granted == self.applied[after], (before, granted)
                count += 1
        return count


def transitions_in(replay):
    batches = PAPER_LAYOUT.batches(replay[:, :-1], replay[:, -1], None)

    def serials(features):
        low, high = np.expm1(features[:, [0, 6]].astype(float) * math.log1p(BASE)).round().astype(int).T
        return (high * BASE + low).tolist()

    return zip(serials(batches.observation), serials(batches.follow_up), batches.outcomes[..., 1].tolist())


def newest_checkpoints(state_dir):
    """Each policy's newest learner checkpoint."""
    folders = [sorted(folder.glob("*.safetensors")) for folder in state_dir.glob("policies/*/checkpoints")]
    return [read_archive(files[-1]) for files in folders if files]


def check_state(state_dir):
    """Every file opens, and none was found damaged or unfit. Returns their number."""
    assert not [path for path in state_dir.rglob("*") if path.suffix in (".damaged", ".misfit")]
    return len([read_archive(path) for path in state_dir.rglob("*.safetensors")])
