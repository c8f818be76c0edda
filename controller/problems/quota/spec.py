"""How a quota cell is described, what it reports, and what it is told. proto/v1/quota.proto documents each field."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from slotwise.controller.core.spec import MAX_AMOUNT, CellSpec, Name, Strict, require_distinct

MAX_SLICES = 256
MAX_BLOCKS = 100_000
# Sums of shares may be off by this much through rounding.
ROUNDING = 1e-9

REQUIRED_COLUMNS = (
    "applied_min_share",
    "applied_max_share",
    "applied_dedicated_share",
    "backlog_bytes",
    "served_bytes",
)
OptionalColumn = Literal[
    "ues",
    "cqi",
    "used_blocks",
    "lost_bytes",
    "late_ratio",
    "mean_latency_ms",
    "slowest_ue_mbps",
    "uplink_backlog_bytes",
    "uplink_served_bytes",
    "uplink_used_blocks",
    "uplink_lost_bytes",
    "uplink_late_ratio",
    "uplink_mean_latency_ms",
    "uplink_slowest_ue_mbps",
]


class Sla(Strict):
    """A window is kept if it meets every target that is set."""

    uplink: bool = False
    rate_mbps: float | None = Field(None, gt=0, le=1e9)
    ue_rate_mbps: float | None = Field(None, gt=0, le=1e9)
    latency_ms: float | None = Field(None, ge=0.01, le=1e7)
    latency_percent: float = Field(99, ge=50, le=100)
    loss_ratio: float | None = Field(None, ge=0, lt=1)
    window_seconds: float = Field(1, ge=0.001, le=86_400)
    weight: float = Field(1, ge=1e-6, le=1e6)

    @model_validator(mode="after")
    def _has_a_target(self) -> Self:
        if all(target is None for target in (self.rate_mbps, self.ue_rate_mbps, self.latency_ms, self.loss_ratio)):
            raise ValueError("an SLA needs one of rate_mbps, ue_rate_mbps, latency_ms and loss_ratio")
        return self

    @property
    def prefix(self) -> str:
        """How the names of its direction's columns begin."""
        return "uplink_" if self.uplink else ""

    def __str__(self) -> str:
        targets = (
            self.rate_mbps and f"{self.rate_mbps:g} Mbit/s",
            self.ue_rate_mbps and f"{self.ue_rate_mbps:g} Mbit/s a UE",
            self.latency_ms and f"{self.latency_percent:g}% within {self.latency_ms:g} ms",
            self.loss_ratio is not None and f"a loss ratio of {self.loss_ratio:g}",
        )
        return "uplink " * self.uplink + ", ".join(target for target in targets if target)


class QuotaSlice(Strict):
    name: Name
    slas: tuple[Sla, ...] = Field((), max_length=8)
    floor_share: float | None = Field(None, ge=0, le=1)
    ceiling_share: float = Field(1, gt=0, le=1)
    dedicated_share: float = Field(0, ge=0, le=1)
    queue_limit_bytes: float | None = Field(None, ge=1, le=MAX_AMOUNT)

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        if max(self.floor_share or 0, self.dedicated_share) > self.ceiling_share:
            raise ValueError("floor_share and dedicated_share must be at most ceiling_share")
        return self


class QuotaSpec(CellSpec):
    problem: ClassVar[str] = "quota"
    unit: ClassVar[str] = "slice"

    slot_seconds: float = Field(0.001, ge=0.001, le=86_400)
    blocks: int = Field(ge=1, le=MAX_BLOCKS)
    link_bps: float = Field(ge=1, le=MAX_AMOUNT)
    uplink_bps: float | None = Field(None, ge=1, le=MAX_AMOUNT)
    slices: tuple[QuotaSlice, ...] = Field(min_length=1, max_length=MAX_SLICES)
    max_step_share: float = Field(0.2, ge=0.001, le=1)
    reports: tuple[OptionalColumn, ...] = Field((), max_length=32)

    @property
    def floors(self) -> list[float]:
        """The least min_share of each slice. Some gNBs drop the UEs of a slice that gets no blocks."""
        given = [max(part.floor_share or 0.0, part.dedicated_share) for part in self.slices]
        block = min(1 / self.blocks, max(1 - sum(given), 0.0) / (2 * len(given)))
        return [
            max(floor, min(block, part.ceiling_share)) if part.floor_share is None else floor
            for floor, part in zip(given, self.slices)
        ]

    @cached_property
    def sla_keys(self) -> list[int]:
        """A number for each SLA of each slice, from the slice's name and the targets."""
        texts = [f"{part.name}\0{sla}".encode() for part in self.slices for sla in part.slas]
        return [int.from_bytes(hashlib.sha256(text).digest()[:7]) for text in texts]

    @model_validator(mode="after")
    def _slices_fit(self) -> Self:
        require_distinct([part.name for part in self.slices], "slices")
        if sum(self.floors) > 1 + ROUNDING:
            raise ValueError(f"the slices' floors and dedicated shares add up to {sum(self.floors):g}, which is over 1")
        return self

    @model_validator(mode="after")
    def _slas_can_be_judged(self) -> Self:
        reported = set(self.reports)
        uplink = any(sla.uplink for part in self.slices for sla in part.slas) or any("uplink" in x for x in reported)
        if uplink and not (self.uplink_bps and {"uplink_backlog_bytes", "uplink_served_bytes"} <= reported):
            raise ValueError("the uplink needs uplink_bps, and uplink_backlog_bytes and uplink_served_bytes in reports")
        for part in self.slices:
            for sla in part.slas:
                lost, slowest = f"{sla.prefix}lost_bytes", f"{sla.prefix}slowest_ue_mbps"
                if sla.loss_ratio is not None and lost not in reported and part.queue_limit_bytes is None:
                    raise ValueError(f"{part.name!r}: loss_ratio needs {lost} in reports, or queue_limit_bytes")
                if sla.ue_rate_mbps and not {"ues", slowest} & reported:
                    raise ValueError(f"{part.name!r}: ue_rate_mbps needs ues or {slowest} in reports")
        return self


@dataclass(slots=True)
class QuotaReport:
    """One slot. Each sequence has a value for every slice, or is empty if the cell does not report it."""

    slot: int
    applied_min_share: Sequence[float]
    applied_max_share: Sequence[float]
    applied_dedicated_share: Sequence[float]
    backlog_bytes: Sequence[float]
    served_bytes: Sequence[float]
    learning_blocks: int = 0
    ues: Sequence[float] = ()
    cqi: Sequence[float] = ()
    used_blocks: Sequence[float] = ()
    lost_bytes: Sequence[float] = ()
    late_ratio: Sequence[float] = ()
    mean_latency_ms: Sequence[float] = ()
    slowest_ue_mbps: Sequence[float] = ()
    uplink_backlog_bytes: Sequence[float] = ()
    uplink_served_bytes: Sequence[float] = ()
    uplink_used_blocks: Sequence[float] = ()
    uplink_lost_bytes: Sequence[float] = ()
    uplink_late_ratio: Sequence[float] = ()
    uplink_mean_latency_ms: Sequence[float] = ()
    uplink_slowest_ue_mbps: Sequence[float] = ()
    # Those that the cell declared, by name: a number, or one for each slice.
    features: Mapping[str, Any] | None = None


@dataclass(slots=True)
class QuotaAllocation:
    """Each slice's shares of the cell's blocks, from 0 to 1, in the order of the cell's description."""

    min_share: list[float]
    max_share: list[float]
    dedicated_share: list[float]
