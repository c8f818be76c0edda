"""The testbed `edgeric`: srsRAN's downlink scheduler, told each slot over ZeroMQ what share each UE may have."""

import math
import socket
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from slotwise.backends.testbeds.edgeric_weights import Ceilings, divide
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
# The gNB takes one message a slot from a queue, so after one that was late, all would be. Leaving one out lets it
# catch up. That is done after this many slots in which a ceiling did not hold.
OVERSTEPPED_SLOTS = 8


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
        reports = {"reports_loss": wire.detailed, "reports_block_bytes": wire.detailed}
        self.spec = cell.cell_spec(cell.slices, description.source, learning_out_of_band=True, **reports)
        self._ceilings = Ceilings(cell.blocks, [part.grace_slots is not None for part in cell.slices])
        self._map = UeMap(cell.slices, cell.slot_seconds, description.source)
        self._ues: dict[int, Ue] = {}
        # By UE: what a block carried in its last grant, and the blocks that its backlog needs.
        self._block_bytes: dict[int, float] = {}
        self._needs: dict[int, int] = {}
        self._tti = 0
        # The slot that each recent decision is for, with its blocks.
        self._sent: deque[tuple[int, Sequence[int]]] = deque(maxlen=cell.control_delay_slots + 1)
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
            del known[rnti], self._block_bytes[rnti], self._needs[rnti]
        backlog, served, lost, used = ([0.0] * len(self.spec.slices) for _ in range(4))
        for rnti, index in self._map.slice_of.items():
            if ue := ues.get(rnti):
                before, known[rnti] = known.get(rnti, ue), ue
                served[index] += ue.served_bytes
                used[index] += ue.blocks
                if ue.dropped_sdus != before.dropped_sdus:
                    lost[index] += growth(before.dropped_sdus, ue.dropped_sdus) * ue.sdu_bytes
                self._follow_channel(rnti, ue)
            backlog[index] += known[rnti].backlog_bytes
        for totals, amounts in zip(self._totals.values(), (served, lost)):
            for index, amount in enumerate(amounts):
                totals[index] += amount
        decided = next((allocation for slot, allocation in self._sent if slot == tti), None)
        if not self._wire.detailed:
            applied = decided or within([amount / self.spec.block_bytes for amount in served], self.spec.blocks)
            return SlicingReport(tti, applied, backlog, served)
        self._ceilings.observe({rnti: ues[rnti].blocks if rnti in ues else 0 for rnti in known}, self._needs)
        applied = self._applied(decided, within(used, self.spec.blocks), backlog)
        return SlicingReport(tti, applied, backlog, served, 0, lost, block_bytes=self._slices_block_bytes())

    def apply(self, allocation: Sequence[int], learning_blocks: int) -> None:
        spec = self.spec
        needs: list[dict[int, int]] = [{} for _ in allocation]
        for rnti, index in self._map.slice_of.items():
            needs[index][rnti] = self._needs[rnti]
        blocks_of: dict[int, int] = {}
        if self._wire.detailed:
            blocks_of = self._ceilings.choose(allocation, needs, self._tti)
        else:
            for blocks, members in zip(allocation, needs):
                blocks_of |= divide(blocks, members, self._tti)
        if self._ceilings.overstepped >= OVERSTEPPED_SLOTS:
            self._ceilings.overstepped = 0
        else:
            (self._control or self._bind()).send(self._wire.write(self._tti, blocks_of, spec.blocks))
        slot = (self._tti + 1 + spec.control_delay_slots) % (spec.slot_modulus or TTI_MODULUS)
        self._sent.append((slot, allocation))

    def restore(self) -> None:
        """Without weights, the gNB returns to its own scheduler within two slots."""

    def figures(self) -> Mapping[str, Sequence[float]]:
        return {"ues": self._map.counts(), **{f"{name}_total": totals for name, totals in self._totals.items()}}

    def close(self) -> None:
        self._context.destroy(linger=0)

    def _follow_channel(self, rnti: int, ue: Ue) -> None:
        if ue.blocks and ue.served_bytes:
            self._block_bytes[rnti] = ue.served_bytes / ue.blocks
        carried = self._block_bytes.setdefault(rnti, self.spec.block_bytes)
        self._needs[rnti] = math.ceil(ue.backlog_bytes / carried) if ue.in_range else 0

    def _slices_block_bytes(self) -> list[float]:
        """The mean over a slice's UEs. Served bytes can't tell it, since the gNB need not use a UE's ceiling."""
        sums, counts = [0.0] * len(self.spec.slices), [0] * len(self.spec.slices)
        for rnti, index in self._map.slice_of.items():
            sums[index] += self._block_bytes[rnti]
            counts[index] += 1
        return [total / count if count else self.spec.block_bytes for total, count in zip(sums, counts)]

    def _applied(self, decided: Sequence[int] | None, used: list[int], backlog: Sequence[float]) -> Sequence[int]:
        """The blocks that each slice had. One that was emptied could have had those of its own that stayed idle."""
        if decided is None:
            return used
        if all(abs(blocks - had) <= 1 for blocks, had in zip(decided, used)):
            return decided
        idle = self.spec.blocks - sum(used)
        for index, blocks in enumerate(decided):
            if not backlog[index] and (more := min(blocks - used[index], idle)) > 0:
                used[index] += more
                idle -= more
        return used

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
