"""How a slicing cell is described, and what it reports. proto/v1/slicing.proto documents each field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from slotwise.controller.core.spec import MAX_AMOUNT, CellSpec, Name, Strict, require_distinct

MAX_SLICES = 256
MAX_BLOCKS = 100_000
MAX_LATENCY_SLOTS = 10_000


class QosPoint(Strict):
    latency_slots: int = Field(0, ge=0, le=MAX_LATENCY_SLOTS)
    qos: float = Field(0, ge=0, le=1)


class SliceSpec(Strict):
    name: Name
    weight: float = Field(1, ge=1e-6, le=1e6)
    deadline_slots: int | None = Field(None, ge=0, le=MAX_LATENCY_SLOTS)
    qos_curve: tuple[QosPoint, ...] = Field((), max_length=64)
    queue_limit_bytes: float | None = Field(None, ge=1, le=MAX_AMOUNT)
    min_blocks: int = Field(0, ge=0)
    drops_oldest: bool = False
    keeps_late: bool = False

    @model_validator(mode="after")
    def _curve_falls(self) -> Self:
        if self.qos_curve and (self.qos_curve[0].qos != 1 or len(self.qos_curve) < 2):
            raise ValueError("qos_curve needs two points or more, and the first must have qos 1")
        if any(b.latency_slots <= a.latency_slots or b.qos > a.qos for a, b in pairwise(self.qos_curve)):
            raise ValueError("along qos_curve, latency_slots must rise and qos must not")
        return self

    @property
    def grace_slots(self) -> int | None:
        """The longest latency that costs nothing; None if any is fine."""
        limits = [point.latency_slots for point in self.qos_curve if point.qos == 1][-1:]
        return min(limits if self.deadline_slots is None else [*limits, self.deadline_slots], default=None)

    @property
    def expiry_slots(self) -> int | None:
        """The latency past which the cell discards a packet."""
        return None if self.keeps_late else self.deadline_slots


class SlicingSpec(CellSpec):
    problem: ClassVar[str] = "slicing"
    unit: ClassVar[str] = "slice"

    blocks: int = Field(ge=1, le=MAX_BLOCKS)
    block_bytes: float = Field(ge=1, le=1e12)
    slices: tuple[SliceSpec, ...] = Field(min_length=1, max_length=MAX_SLICES)
    reports_loss: bool = False
    reports_latency: bool = False
    reports_latency_range: bool = False
    reports_block_bytes: bool = False

    @model_validator(mode="after")
    def _slices_fit(self) -> Self:
        require_distinct([part.name for part in self.slices], "slices")
        floors = sum(part.min_blocks for part in self.slices)
        if floors > self.blocks:
            raise ValueError(f"the slices' min_blocks add up to {floors}, but blocks is {self.blocks}")
        return self


@dataclass(slots=True)
class SlicingReport:
    """One slot. Each sequence has a value for every slice, or is empty if the cell does not report it."""

    slot: int
    applied_blocks: Sequence[int]
    backlog_bytes: Sequence[float]
    served_bytes: Sequence[float]
    learning_blocks: int = 0
    lost_bytes: Sequence[float] = ()
    mean_latency_slots: Sequence[float] = ()
    min_latency_slots: Sequence[float] = ()
    max_latency_slots: Sequence[float] = ()
    block_bytes: Sequence[float] = ()
    # Those that the cell declared, by name: a number, or one for each slice.
    features: Mapping[str, Any] | None = None
