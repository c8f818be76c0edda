"""The testbed `edgeric`: srsRAN's downlink scheduler, told each slot over ZeroMQ what share each UE may have."""

import math
import socket
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from slotwise.backends.testbeds.edgeric_wire import VERSIONS, Ue
from slotwise.backends.testbeds.sliced import SlicedLink, within
from slotwise.backends.testbeds.ue_map import UeMap, UeSlice
from slotwise.controller.bridge.testbed import WAIT_SECONDS, Description, growth
from slotwise.controller.errors import InputError, needs_extra, validated
from slotwise.controller.problems.slicing.spec import MAX_SLICES, SlicingReport

with needs_extra("bridges", "the edgeric bridge"):
    import zmq

TTI_MODULUS = 2**32
# A report of a thousand UEs is under a megabyte.
MAX_FRAME_BYTES = 4_000_000


class EdgeRicCell(SlicedLink):
    version: Literal["25.10", "on-5g"]
    # ZeroMQ endpoints. Each version has its defaults.
    reports: str | None = None
    control: str | None = None
    slot_modulus: int | None = Field(TTI_MODULUS, ge=256)
    slices: tuple[UeSlice, ...] = Field(min_length=1, max_length=MAX_SLICES)


class EdgeRic:
    def __init__(self, description: Description) -> None:
        cell = validated(EdgeRicCell, description.table, description.source)
        self._wire = wire = VERSIONS[cell.version]
        self.spec = cell.cell_spec(cell.slices, description.source, reports_loss=wire.detailed)
        self._map = UeMap(cell.slices, cell.slot_seconds, description.source)
        self._ues: dict[int, Ue] = {}
        self._tti = 0
        # The slot that each recent decision is for, with its blocks and learning blocks.
        self._sent: deque[tuple[int, Sequence[int], int]] = deque(maxlen=cell.control_delay_slots + 1)
        self._totals = {name: [0.0] * len(cell.slices) for name in ("served_bytes", "lost_bytes")}
        self._endpoint = cell.control or wire.control
        self._context = zmq.Context()
        self._control: zmq.Socket[bytes] | None = None
        self._reports = self._context.socket(zmq.SUB)
        self._reports.conflate, self._reports.maxmsgsize = 1, MAX_FRAME_BYTES
        self._reports.rcvtimeo = round(1000 * WAIT_SECONDS)
        self._reports.subscribe(b"")
        try:
            self._reports.connect(cell.reports or wire.reports)
        except zmq.ZMQError as error:
            self.close()
            raise InputError(f"{description.source}: reports: {error}") from None

    def read(self) -> SlicingReport | None:
        try:
            tti, ues = self._wire.read(self._reports.recv())
        except zmq.Again:
            return None
        if tti == self._tti:
            ues = {rnti: ue._replace(served_bytes=0) for rnti, ue in ues.items()}
        self._tti, known = tti, self._ues
        for rnti in self._map.update(ues.keys()):
            del known[rnti]
        backlog, served, lost, used = ([0.0] * len(self.spec.slices) for _ in range(4))
        for rnti, index in self._map.slice_of.items():
            if ue := ues.get(rnti):
                before, known[rnti] = known.get(rnti, ue), ue
                served[index] += ue.served_bytes
                used[index] += ue.blocks
                if ue.dropped_sdus != before.dropped_sdus:
                    lost[index] += growth(before.dropped_sdus, ue.dropped_sdus) * ue.sdu_bytes
            backlog[index] += known[rnti].backlog_bytes
        for totals, amounts in zip(self._totals.values(), (served, lost)):
            for index, amount in enumerate(amounts):
                totals[index] += amount
        applied, learning_blocks = self._in_force(used, served)
        return SlicingReport(tti, applied, backlog, served, learning_blocks, lost if self._wire.detailed else ())

    def apply(self, allocation: Sequence[int], learning_blocks: int) -> None:
        spec = self.spec
        needs: list[dict[int, int]] = [{} for _ in allocation]
        for rnti, index in self._map.slice_of.items():
            needs[index][rnti] = math.ceil(self._ues[rnti].backlog_bytes / spec.block_bytes)
        blocks_of: dict[int, int] = {}
        for blocks, members in zip(allocation, needs):
            blocks_of |= divide(blocks, members, self._tti)
        (self._control or self._bind()).send(self._wire.write(self._tti, blocks_of, spec.blocks))
        slot = (self._tti + 1 + spec.control_delay_slots) % (spec.slot_modulus or TTI_MODULUS)
        self._sent.append((slot, allocation, learning_blocks))

    def restore(self) -> None:
        """Without weights, the gNB returns to its own scheduler within two slots."""

    def figures(self) -> Mapping[str, Sequence[float]]:
        return {"ues": self._map.counts(), **{f"{name}_total": totals for name, totals in self._totals.items()}}

    def close(self) -> None:
        self._context.destroy(linger=0)

    def _in_force(self, used: Sequence[float], served: Sequence[float]) -> tuple[Sequence[int], int]:
        """The gNB acknowledges nothing. What was sent is believed, unless a slice is seen to use more than that."""
        for slot, allocation, learning_blocks in self._sent:
            if slot == self._tti and all(map(float.__le__, used, allocation)):
                return allocation, learning_blocks
        observed = used if self._wire.detailed else [amount / self.spec.block_bytes for amount in served]
        return within(observed, self.spec.blocks), 0

    def _bind(self) -> "zmq.Socket[bytes]":
        """Not before the first decision, so that a dry run can watch beside another controller."""
        # ZeroMQ would take an ipc path away from whoever has it, without a word.
        if self._endpoint.startswith("ipc://"):
            with socket.socket(socket.AF_UNIX) as probe:
                if not probe.connect_ex(self._endpoint.removeprefix("ipc://")):
                    raise InputError(f"another controller is sending weights on {self._endpoint}; stop it first")
        control = self._context.socket(zmq.PUB)
        # Weights that a stalled gNB has not taken are of no use later.
        control.conflate = 1
        try:
            control.bind(self._endpoint)
        except zmq.ZMQError as error:
            raise InputError(f"can't send weights on {self._endpoint}: {error}") from None
        self._control = control
        return control


def divide(blocks: int, needs: Mapping[int, int], turn: int) -> dict[int, int]:
    """A slice's blocks among its UEs: max-min fair up to their needs, then evenly. Ties go round with `turn`."""
    if len(needs) < 2:
        return dict.fromkeys(needs, blocks)
    order = list(needs)
    order = order[turn % len(order) :] + order[: turn % len(order)]
    if len(order) <= blocks:
        order.sort(key=needs.__getitem__)
    shares = {}
    for left, rnti in zip(range(len(order), 0, -1), order):
        shares[rnti] = min(needs[rnti], -(-blocks // left))
        blocks -= shares[rnti]
    each, odd = divmod(blocks, len(order))
    return {rnti: shares[rnti] + each + (place < odd) for place, rnti in enumerate(order)}
