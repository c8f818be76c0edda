"""The testbed `srsran`: slice quotas in srsRAN 25.10 and OCUDU. A slot is the period of the gNB's metrics."""

import time
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from slotwise.backends.testbeds.sliced import SlicedLink, within
from slotwise.backends.testbeds.srsran_socket import RemoteControl
from slotwise.backends.testbeds.ue_map import UeMap, UeSlice
from slotwise.controller.bridge.testbed import Description, TestbedError
from slotwise.controller.core.spec import MAX_AMOUNT
from slotwise.controller.errors import InputError, validated
from slotwise.controller.logs import log
from slotwise.controller.problems.slicing.spec import MAX_SLICES, SlicingReport

# The least and the greatest share of the blocks, in percent.
Quota = tuple[int, int]
# A quota has no effect if it is overstepped by this share of the cell, in this many slots in a row.
TOLERANCE = 0.1
PATIENCE_SLOTS = 3


class QuotaSlice(UeSlice):
    sst: int = Field(ge=0, le=255)
    sd: int | None = Field(None, ge=0, le=0xFFFFFF)
    # As in the gNB's configuration. It can't be asked for them, so these are what is restored.
    min_prb_policy_ratio: int = Field(0, ge=0, le=100)
    max_prb_policy_ratio: int = Field(100, ge=1, le=100)

    @property
    def configured(self) -> Quota:
        return self.min_prb_policy_ratio, self.max_prb_policy_ratio

    @property
    def borrows(self) -> bool:
        return self.max_prb_policy_ratio > self.min_prb_policy_ratio


class SrsRanCell(SlicedLink):
    url: str = Field("ws://127.0.0.1:8001", pattern=r"^wss?://[^@\s]+$")
    plmn: str = Field("00101", pattern=r"^[0-9]{5,6}$")
    slot_seconds: float = Field(1, ge=0.01, le=3600)
    slices: tuple[QuotaSlice, ...] = Field(min_length=1, max_length=MAX_SLICES)

    @model_validator(mode="after")
    def _gnb_would_accept(self) -> Self:
        if len({(part.sst, 0xFFFFFF if part.sd is None else part.sd) for part in self.slices}) < len(self.slices):
            raise ValueError("two slices have the same sst and sd")
        quotas = [part.configured for part in self.slices]
        if sum(least for least, _ in quotas) > 100 or any(least > most for least, most in quotas):
            raise ValueError("each min_prb_policy_ratio must be at most its maximum, and their sum at most 100")
        return self


class UeMetrics(BaseModel):
    rnti: int
    dl_bs: float = Field(ge=0, le=MAX_AMOUNT)
    dl_brate: float = Field(ge=0, le=MAX_AMOUNT)


class CellMetrics(BaseModel):
    # Left out when no UE is attached.
    ue_list: list[UeMetrics] = []


class Metrics(BaseModel):
    timestamp: Any
    cells: list[CellMetrics] = Field(min_length=1)


class SrsRan:
    def __init__(self, description: Description) -> None:
        self._cell = cell = validated(SrsRanCell, description.table, description.source)
        # What a slice that borrows has served says nothing of what one of its blocks carries.
        borrows = any(part.borrows for part in cell.slices)
        self.spec = cell.cell_spec(cell.slices, description.source, reports_block_bytes=borrows)
        self._map = UeMap(cell.slices, cell.slot_seconds, description.source)
        self._gnb = RemoteControl(cell.url)
        # The blocks that each percentage comes to, in the gNB's own arithmetic.
        self._blocks_at = [int(percent / 100 * cell.blocks) for percent in range(101)]
        count = len(cell.slices)
        self._quotas = [part.configured for part in cell.slices]
        # The connection on which each quota was acknowledged.
        self._acknowledged = [0] * count
        self._decided: tuple[Sequence[int], int] | None = None
        self._slot, self._read_at, self._timestamp = 0, time.monotonic(), None
        self._backlog, self._observed = [0.0] * count, [0.0] * count
        self._overstepped, self._ineffective = [0] * count, [0] * count

    def read(self) -> SlicingReport | None:
        if (message := self._gnb.metrics()) is None:
            return None
        try:
            metrics = validated(Metrics, message, "the gNB's metrics")
        except InputError as error:
            raise TestbedError(str(error)) from None
        if len(metrics.cells) > 1:
            raise InputError(f"the gNB has {len(metrics.cells)} cells, and its quota command can't name one")
        spec, now, ues = self.spec, time.monotonic(), metrics.cells[0].ue_list
        if metrics.timestamp != self._timestamp:
            self._slot += max(round((now - self._read_at) / spec.slot_seconds), 1)
            self._read_at, self._timestamp = now, metrics.timestamp
        self._map.update({ue.rnti for ue in ues})
        backlog, served = [0.0] * len(spec.slices), [0.0] * len(spec.slices)
        for ue in ues:
            backlog[self._map.slice_of[ue.rnti]] += ue.dl_bs
            served[self._map.slice_of[ue.rnti]] += ue.dl_brate * spec.slot_seconds / 8
        self._observed = [amount / spec.block_bytes for amount in served]
        effective = self._check_effect(backlog)
        self._backlog = backlog
        applied, learning_blocks = (
            self._decided if self._decided and effective else (within(self._observed, spec.blocks), 0)
        )
        block_bytes = [spec.block_bytes] * len(served) if spec.reports_block_bytes else ()
        return SlicingReport(self._slot, applied, backlog, served, learning_blocks, block_bytes=block_bytes)

    def apply(self, allocation: Sequence[int], learning_blocks: int) -> None:
        percents = [bisect_left(self._blocks_at, blocks) for blocks in allocation]
        # Rounding up can take the sum over 100. The largest miss a percent least.
        least = percents[:]
        while sum(least) > 100:
            least[least.index(max(least))] -= 1
        self._set(
            [
                (low, max(percent, part.max_prb_policy_ratio) if part.borrows else percent)
                for part, low, percent in zip(self._cell.slices, least, percents)
            ]
        )
        self._decided = allocation, learning_blocks

    def restore(self) -> None:
        self._set([part.configured for part in self._cell.slices])

    def figures(self) -> Mapping[str, Sequence[float]]:
        return {
            "ues": self._map.counts(),
            "acknowledged_min_percent": [least for least, _ in self._quotas],
            "acknowledged_max_percent": [most for _, most in self._quotas],
            "observed_percent": [100 * blocks / self.spec.blocks for blocks in self._observed],
            "backlog_bytes": self._backlog,
            "slots_without_effect_total": self._ineffective,
        }

    def close(self) -> None:
        self._gnb.close()

    def _set(self, quotas: Sequence[Quota]) -> None:
        """One command a slice, those that shrink first, so that the minimums never add up to more than 100."""
        self._decided = None
        for index, connection in enumerate(self._acknowledged):
            # The gNB may have any minimum for this slice, so only 0 is sure to be no growth.
            if not 0 < connection == self._gnb.connections:
                self._send(index, (0, quotas[index][1]))
        for index in sorted(range(len(quotas)), key=lambda index: quotas[index][0] - self._quotas[index][0]):
            if quotas[index] != self._quotas[index]:
                self._send(index, quotas[index])

    def _send(self, index: int, quota: Quota) -> None:
        part, self._acknowledged[index] = self._cell.slices[index], 0
        member = {"plmn": self._cell.plmn, "sst": part.sst} | ({} if part.sd is None else {"sd": part.sd})
        # A ratio that is left out is reset, so both are always sent.
        ratios = {"min_prb_policy_ratio": quota[0], "max_prb_policy_ratio": quota[1]}
        policies = {"resourceType": "PRB", "rRMPolicyMemberList": [member], **ratios}
        self._gnb.command("rrm_policy_ratio_set", policies=policies)
        self._quotas[index], self._acknowledged[index] = quota, self._gnb.connections

    def _check_effect(self, backlog: Sequence[float]) -> bool:
        """A slice that the gNB does not know is acknowledged all the same, so only the traffic can tell.

        link_bps is the best channel's rate, so the observed blocks are never too many, and a poor channel raises no
        alarm: a slice must be above its maximum, or be kept waiting while the others use its minimum.
        """
        blocks, observed = self.spec.blocks, self._observed
        for index, (least, most) in enumerate(self._quotas):
            waited = min(backlog[index], self._backlog[index]) > self.spec.block_bytes
            left = blocks - sum(observed) + observed[index]
            excess = max(observed[index] - self._blocks_at[most], waited * (self._blocks_at[least] - left))
            self._overstepped[index] = (
                self._overstepped[index] + 1 if self._decided and excess > TOLERANCE * blocks else 0
            )
            if self._overstepped[index] >= PATIENCE_SLOTS:
                self._ineffective[index] += 1
            if self._overstepped[index] == PATIENCE_SLOTS:
                seen = {"asked_percent": [least, most], "observed_percent": round(100 * observed[index] / blocks)}
                hint = "check its plmn, sst and sd against the gNB's slices, and its UEs and link_bps"
                log.warning("quota_has_no_effect", {"slice": self.spec.slices[index].name, **seen, "hint": hint})
        return not any(self._overstepped)
