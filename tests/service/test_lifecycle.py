"""Whatever is done to a cell, in whatever order, it keeps what it should. A model says what that is."""

import asyncio
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from slotwise.backends.algorithms.network import parameter_count
from slotwise.controller.assembly import build_cell
from slotwise.controller.core.cell import Mode
from slotwise.controller.core.messages import Weights
from slotwise.controller.learner.learner import section
from slotwise.controller.service.cells import Cells
from slotwise.controller.service.store import CellStore
from slotwise.controller.settings.service import ServiceSettings
from slotwise.controller.storage.archive import read_archive
from slotwise.controller.storage.archive_folder import folder_name
from slotwise.controller.transport.access import Caller
from support.history import marked_report, marked_spec
from support.slicing import PAPER_SIZES

CALLER = Caller("", True, "")
GROUPS = ("east", "west")
# Written by the first release, after 100 slots of each of two scenarios.
FORMAT_1 = Path(__file__).parent / "format-1-memory"


def numbered(version):
    return Weights(
        version, {"q": np.full(parameter_count(PAPER_SIZES), version / 1e3, "f"), "epsilon": np.zeros(1, "f")}
    )


def same(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


class Operator:
    """Each method is an operation on the cell `c`. Each group also has a cell that is always open and online."""

    def __init__(self, folder):
        self.folder, self.cells, self.served = folder, None, None
        self.group, self.described, self.reward, self.clock = "east", {}, "formula", 0
        # The model.
        self.frozen, self.version, self.trusted, self.memory = False, 0, True, None
        self.last_group = self.group

    async def restart(self):
        if self.cells:
            await self.cells.save_all()
            self.cells.store.close()
        self.cells = Cells(ServiceSettings(state_dir=self.folder, policy="dqn-paper", reward=self.reward))
        self.served = None
        self.others = {
            name: await self.cells.open_cell(marked_spec(name, policy_group=name), CALLER) for name in GROUPS
        }

    async def change_reward(self):
        self.reward = "llm" if self.reward == "formula" else "formula"
        await self.restart()

    async def open(self):
        self.served = await self.cells.open_cell(self.spec(), CALLER)
        self.last_group = self.served.cell.spec.policy_group

    async def close(self):
        if self.served:
            await self.cells.close("c", CALLER, release=False)
            self.served = None

    async def describe_anew(self):
        self.clock += 1
        self.described = {"control_delay_slots": self.clock % 3, "slot_modulus": 1000 + self.clock}
        await self.open()

    async def regroup(self):
        self.group = GROUPS[self.group == "east"]
        await self.open()

    async def update(self):
        if self.served:
            self.clock += 1
            changes = {"sample_price_blocks": self.clock, "policy_group": GROUPS[self.clock % 2]}
            self.served = await self.cells.update(self.served.cell.spec.model_copy(update=changes), CALLER)
            self.last_group = changes["policy_group"]

    async def report(self):
        if self.served:
            for _ in range(3):
                self.clock += 1
                self.served.cell.decide(marked_report(self.clock))
            self.served.reports += 3
            self.memory, self.trusted = self.served.cell.problem.memory(), self.served.cell.safety.policy_trusted

    async def learn(self):
        """Stands in for the learner and its link."""
        for other in self.others.values():
            self.clock += 1
            policy = other.policy
            policy.version, policy.weights = self.clock, numbered(self.clock)
            for member in policy.members:
                if member.cell.mode is not Mode.FROZEN:
                    member.load(policy.weights)

    async def freeze(self):
        if self.served:
            self.frozen, self.version = not self.frozen, self.served.cell.policy_version
            await self.cells.set_mode("c", Mode.FROZEN if self.frozen else Mode.ONLINE, CALLER)

    async def roll_back(self):
        for name, other in self.others.items():
            self.clock += 1
            await self.cells.roll_back(other.policy_id, numbered(self.clock))
            if name == self.last_group:
                self.version = self.clock

    async def dismiss(self):
        if self.served:
            self.served.cell.safety.policy_trusted = self.trusted = False
            await self.cells.maintain()

    def spec(self):
        return marked_spec("c", policy_group=self.group, **self.described)

    def check(self):
        if self.served:
            cell = self.served.cell
            assert (cell.mode is Mode.FROZEN, cell.safety.policy_trusted) == (self.frozen, self.trusted)
            assert self.memory is None or same(cell.problem.memory(), self.memory)
            if self.frozen:
                assert cell.policy_version == self.version
                assert not self.version or same(self.served.weights.arrays, numbered(self.version).arrays)


OPERATIONS = [name for name, method in vars(Operator).items() if asyncio.iscoroutinefunction(method)]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(OPERATIONS), min_size=8, max_size=20))
@example(["freeze", "learn", "close", "open"])
@example(["learn", "freeze", "learn", "regroup", "update", "restart", "open"])
@example(["learn", "freeze", "close", "roll_back", "restart", "regroup"])
@example(["learn", "roll_back", "learn", "freeze", "regroup", "close", "open"])
@example(["report", "dismiss", "update", "change_reward", "describe_anew", "change_reward", "regroup"])
def test_memory_dismissal_and_frozen_weights_outlast_any_sequence_of_operations(operations):
    async def operate(operator):
        for name in ["restart", "open", *operations, "open"]:
            await getattr(operator, name)()
            operator.check()
        operator.cells.store.close()

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(operate(Operator(Path(folder))))


def opened(folder, spec, policy, caller=CALLER):
    async def open_and_stop():
        cells = Cells(ServiceSettings(state_dir=folder, policy=policy))
        served = await cells.open_cell(spec, caller)
        await cells.save_all()
        return served.cell

    return asyncio.run(open_and_stop())


@pytest.mark.parametrize(("cell_id", "units"), [("slicing-stale", "slices"), ("edge-rightsizing", "services")])
@pytest.mark.parametrize("change", ["nothing", "policy", "price", "order", "owner"])
def test_released_memory_is_recalled_only_for_the_same_names_in_the_same_order(tmp_path, cell_id, units, change):
    folder, policy = shutil.copytree(FORMAT_1, tmp_path / "state"), "rule" if change == "policy" else ""
    (saved,) = [path for path in folder.glob(f"cells/{folder_name(cell_id)}/*/*") if path.parent.name != "record"]
    spec = CellStore(folder, "spare").read_record(cell_id).spec
    changes = {"price": {"sample_price_blocks": 3.0}, "order": {units: getattr(spec, units)[::-1]}}
    spec = spec.model_copy(update=changes.get(change, {}))
    expected = build_cell(spec, ServiceSettings(policy=policy)).problem
    cold = expected.memory()
    if change not in ("order", "owner"):
        expected.recall(section(read_archive(saved).arrays, "memory"))
        assert not same(expected.memory(), cold)
    caller = Caller("newcomer", False, "") if change == "owner" else CALLER
    for _ in range(2):
        assert same(opened(folder, spec, policy, caller).problem.memory(), expected.memory())
