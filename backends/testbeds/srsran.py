"""The testbed `srsran`: slice quotas in srsRAN 25.10 and OCUDU. A slot is the period of the gNB's metrics."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Self

from pydantic import BaseModel, Field, model_validator

from slotwise.backends.testbeds.sla_slices import SlaSlice, quota_spec
from slotwise.backends.testbeds.sliced import SlicedLink
from slotwise.backends.testbeds.srsran_socket import RemoteControl
from slotwise.backends.testbeds.ue_map import UeMap, UeSlice
from slotwise.controller.bridge.testbed import Description, TestbedError
from slotwise.controller.core.spec import MAX_AMOUNT
from slotwise.controller.errors import InputError, validated
from slotwise.controller.logs import log
from slotwise.controller.problems.quota.spec import MAX_SLICES, QuotaAllocation, QuotaReport

# The least and the greatest share of the blocks, in percent.
Quota = tuple[int, int]
# A quota has no effect if it is overstepped by this share of the cell, in this many slots in a row.
TOLERANCE = 0.1
PATIENCE_SLOTS = 3


class GnbSlice(UeSlice, SlaSlice):
    sst: int = Field(ge=0, le=255)
    sd: int | None = Field(None, ge=0, le=0xFFFFFF)
    # As in the gNB's configuration. It can't be asked for them, so these are what is restored.
    min_prb_policy_ratio: int = Field(0, ge=0, le=100)
    max_prb_policy_ratio: int = Field(100, ge=1, le=100)

    @property
    def configured(self) -> Quota:
        return self.min_prb_policy_ratio, self.max_prb_policy_ratio

    @property
    def ceiling(self) -> float:
        """Equal ratios are a fixed split, which is what the controller replaces."""
        return self.max_prb_policy_ratio / 100 if self.max_prb_policy_ratio > self.min_prb_policy_ratio else 1.0


class SrsRanCell(SlicedLink):
    url: str = Field("ws://127.0.0.1:8001", pattern=r"^wss?://[^@\s]+$")
    plmn: str = Field("00101", pattern=r"^[0-9]{5,6}$")
    slot_seconds: float = Field(1, ge=0.01, le=3600)
    uplink_bps: float | None = Field(None, ge=1, le=MAX_AMOUNT)
    slices: tuple[GnbSlice, ...] = Field(min_length=1, max_length=MAX_SLICES)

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
    bsr: float = Field(0, ge=0, le=MAX_AMOUNT)
    ul_brate: float = Field(0, ge=0, le=MAX_AMOUNT)
    # In a period with no CQI report, srsRAN leaves it out and OCUDU writes -1.
    cqi: float = Field(-1, ge=-1, le=15)


class CellMetrics(BaseModel):
    # Left out when no UE is attached.
    ue_list: list[UeMetrics] = []


class Metrics(BaseModel):
    cells: list[CellMetrics] = Field(min_length=1)


class SrsRan:
    def __init__(self, description: Description) -> None:
        self._cell = cell = validated(SrsRanCell, description.table, description.source)
        reports = ["ues", "cqi", *(("uplink_backlog_bytes", "uplink_served_bytes") if cell.uplink_bps else ())]
        self.spec = quota_spec(
            cell,
            cell.slices,
            [part.ceiling for part in cell.slices],
            description.source,
            reports=reports,
            uplink_bps=cell.uplink_bps,
            learning_out_of_band=True,
        )
        self._map = UeMap(cell.slices, cell.slot_seconds, description.source)
        self._gnb = RemoteControl(cell.url)
        count = len(cell.slices)
        self._quotas = [part.configured for part in cell.slices]
        # The connection on which each quota was acknowledged.
        self._acknowledged = [0] * count
        self._decided: QuotaAllocation | None = None
        self._cqi: dict[int, float] = {}
        # Served bytes are observed as a share of what the cell carries on the best channel.
        self._backlog, self._observed = [0.0] * count, [0.0] * count
        self._overstepped, self._ineffective = [0] * count, [0] * count

    def read(self) -> QuotaReport | None:
        if (message := self._gnb.metrics()) is None:
            return None
        try:
            metrics = validated(Metrics, message, "the gNB's metrics")
        except InputError as error:
            raise TestbedError(str(error)) from None
        if len(metrics.cells) > 1:
            raise InputError(f"the gNB has {len(metrics.cells)} cells, and its quota command can't name one")
        spec, ues = self.spec, metrics.cells[0].ue_list
        self._map.update({ue.rnti for ue in ues})
        self._cqi = {ue.rnti: ue.cqi if ue.cqi >= 0 else self._cqi.get(ue.rnti, -1) for ue in ues}
        slices: list[list[UeMetrics]] = [[] for _ in spec.slices]
        for ue in ues:
            slices[self._map.slice_of[ue.rnti]].append(ue)

        def total(name: str, scale: float = 1.0) -> list[float]:
            return [scale * sum(getattr(ue, name) for ue in members) for members in slices]

        backlog, self._observed = total("dl_bs"), total("dl_brate", 1 / spec.link_bps)
        applied = self._in_force(self._check_effect(backlog))
        self._backlog = backlog
        report = QuotaReport(
            self._gnb.periods,
            applied.min_share,
            applied.max_share,
            applied.dedicated_share,
            backlog,
            total("dl_brate", spec.slot_seconds / 8),
            ues=[len(members) for members in slices],
            cqi=[fmean([self._cqi[ue.rnti] for ue in members if self._cqi[ue.rnti] >= 0] or [0]) for members in slices],
        )
        if spec.uplink_bps:
            report.uplink_backlog_bytes = total("bsr")
            report.uplink_served_bytes = total("ul_brate", spec.slot_seconds / 8)
        return report

    def apply(self, allocation: QuotaAllocation, learning_blocks: int) -> None:
        least = [self._percent(share) for share in allocation.min_share]
        # Rounding up can take the sum over 100. The largest miss a percent least.
        while sum(least) > 100:
            least[least.index(max(least))] -= 1
        # A UE has one grant in a slot, so one that is served from its slice's minimum can't borrow as well. A small
        # minimum would hold a UE down to it. With none, the slice has what the others' minimums leave.
        for index, (part, share) in enumerate(zip(self.spec.slices, allocation.min_share)):
            if share * self.spec.blocks < 1.5 or not (part.slas or part.floor_share):
                least[index] = 0
        self._set([(low, max(low, self._percent(share))) for low, share in zip(least, allocation.max_share)])
        self._decided = allocation

    def restore(self) -> None:
        self._set([part.configured for part in self._cell.slices])

    def figures(self) -> Mapping[str, Sequence[float]]:
        return {
            "ues": self._map.counts(),
            "acknowledged_min_percent": [least for least, _ in self._quotas],
            "acknowledged_max_percent": [most for _, most in self._quotas],
            "observed_percent": [100 * share for share in self._observed],
            "backlog_bytes": self._backlog,
            "slots_without_effect_total": self._ineffective,
        }

    def close(self) -> None:
        self._gnb.close()

    def _percent(self, share: float) -> int:
        """The least percentage that the gNB, which rounds down, turns into the nearest number of blocks."""
        blocks = round(share * self.spec.blocks)
        percent = math.ceil(100 * blocks / self.spec.blocks)
        return percent + (int(percent / 100 * self.spec.blocks) < blocks)

    def _in_force(self, effective: bool) -> QuotaAllocation:
        if self._decided and effective:
            return self._decided
        quotas = self._quotas if effective else [part.configured for part in self._cell.slices]
        return QuotaAllocation(
            [low / 100 for low, _ in quotas], [high / 100 for _, high in quotas], [0.0] * len(quotas)
        )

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

        link_bps is the best channel's rate, so the observed share is never too high, and a poor channel raises no
        alarm: a slice must be above its maximum, or be kept waiting while the others use its minimum.
        """
        observed = self._observed
        for index, (least, most) in enumerate(self._quotas):
            # A backlog that one burst can leave says nothing, so it must be a good part of a slot's traffic.
            waited = min(backlog[index], self._backlog[index]) > TOLERANCE * self._cell.block_bytes * self._cell.blocks
            left = 1 - sum(observed) + observed[index]
            excess = max(observed[index] - most / 100, waited * (least / 100 - left))
            self._overstepped[index] = self._overstepped[index] + 1 if self._decided and excess > TOLERANCE else 0
            if self._overstepped[index] >= PATIENCE_SLOTS:
                self._ineffective[index] += 1
            if self._overstepped[index] == PATIENCE_SLOTS:
                seen = {"asked_percent": [least, most], "observed_percent": round(100 * observed[index])}
                hint = "check its plmn, sst and sd against the gNB's slices, and its UEs and link_bps"
                log.warning("quota_has_no_effect", {"slice": self.spec.slices[index].name, **seen, "hint": hint})
        return max(self._overstepped) < PATIENCE_SLOTS
