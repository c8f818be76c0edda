"""The scenario file of a quota cell: its description, and the UEs of each slice."""

from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from slotwise.controller.core.spec import Name, Strict
from slotwise.controller.errors import validated
from slotwise.controller.problems.quota.spec import MAX_SLICES, OptionalColumn, QuotaSlice, QuotaSpec
from slotwise.simulator.quota.scheduler import TICK_SECONDS

MAX_UES = 2000
MAX_BURSTS_PER_SECOND = 500_000
# A profile is one number, or several that are evenly spaced over the cycle and joined by straight lines.
_PROFILE = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value,))


class UeGroup(Strict):
    """UEs that are alike. `present`, `load` and `cqi` may be lists, which are spread over the cycle."""

    count: int = Field(ge=1, le=MAX_UES)
    # Poisson bursts of `burst_bytes`, a burst each `period_ms`, or a model of TCP's window with `rtt_ms`.
    traffic: Literal["bursty", "periodic", "tcp"]
    uplink: bool = False
    # One UE's mean rate; for tcp, its limit.
    mbps: float | None = Field(None, gt=0, le=1e5)
    burst_bytes: float = Field(3000, ge=20, le=1e9)
    period_ms: float = Field(20, ge=1, le=1e4)
    rtt_ms: float = Field(40, ge=10, le=1e4)
    # Of one UE.
    queue_bytes: float = Field(300_000, ge=1500, le=1e9)
    # How often it is drawn afresh whether a UE is there, and the chance that it is.
    stay_seconds: float = Field(20, ge=0.1, le=1e9)
    present: Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], _PROFILE] = Field((1,), min_length=1)
    # A factor on `mbps`.
    load: Annotated[tuple[Annotated[float, Field(ge=0, le=10)], ...], _PROFILE] = Field((1,), min_length=1)
    # The mean CQI, and the deviation of its slow and of its fast fading.
    cqi: Annotated[tuple[Annotated[float, Field(ge=1, le=15)], ...], _PROFILE] = Field((11,), min_length=1)
    fading_cqi: float = Field(1, ge=0, le=5)
    # A recorded drive, from the working directory, in place of `cqi` and slow fading.
    drive_test: Path | None = None

    @model_validator(mode="after")
    def _rate_is_known(self) -> Self:
        if self.mbps is None and self.traffic != "tcp":
            raise ValueError(f"{self.traffic} traffic needs mbps, the mean rate of one UE")
        if self.traffic == "tcp" and self.load != (1,):
            raise ValueError("tcp traffic has no load; change how many of its UEs are present")
        return self

    @property
    def bursts_per_second(self) -> float:
        """Of one UE at load 1."""
        if self.traffic == "periodic":
            return 1000 / self.period_ms
        return (self.mbps or 0) * 125_000 / self.burst_bytes if self.traffic == "bursty" else 0


class SliceScenario(QuotaSlice):
    ues: tuple[UeGroup, ...] = Field(min_length=1, max_length=64)

    @model_validator(mode="after")
    def _one_latency_bound(self) -> Self:
        for uplink in (False, True):
            if len({sla.latency_ms for sla in self.slas if sla.latency_ms and sla.uplink == uplink}) > 1:
                raise ValueError("the simulator measures one latency_ms for each slice and direction")
        return self


class QuotaDescription(QuotaSpec):
    cell_id: Name = "simulated"
    seconds: float = Field(300, gt=0, le=1e9)
    slot_seconds: float = Field(0.1, ge=0.01, le=3600)
    cycle_seconds: float = Field(120, ge=1, le=1e9)
    sharing: Literal["proportional-fair", "turns"] = "proportional-fair"
    slices: tuple[SliceScenario, ...] = Field(min_length=1, max_length=MAX_SLICES)

    @model_validator(mode="before")
    @classmethod
    def _reports_all_by_default(cls, table: object) -> object:
        if isinstance(table, dict) and "reports" not in table:
            columns = [name for name in get_args(OptionalColumn) if table.get("uplink_bps") or "uplink" not in name]
            return {**table, "reports": columns}
        return table

    @model_validator(mode="after")
    def _can_be_simulated(self) -> Self:
        groups = [group for part in self.slices for group in part.ues]
        if abs(self.slot_seconds / TICK_SECONDS - round(self.slot_seconds / TICK_SECONDS)) > 1e-6:
            raise ValueError("slot_seconds must be a whole number of milliseconds")
        if self.uplink_bps is None and any(group.uplink for group in groups):
            raise ValueError("uplink traffic needs uplink_bps")
        if sum(group.count for group in groups) > MAX_UES:
            raise ValueError(f"there are more UEs than the limit of {MAX_UES:,}")
        if sum(group.count * group.bursts_per_second * max(*group.load, 1) for group in groups) > MAX_BURSTS_PER_SECOND:
            raise ValueError(f"the traffic is over the limit of {MAX_BURSTS_PER_SECOND:,} bursts a second")
        return self

    def cell_spec(self) -> QuotaSpec:
        slices = [part.model_dump(include=set(QuotaSlice.model_fields)) for part in self.slices]
        table = self.model_dump(include=set(QuotaSpec.model_fields))
        return validated(QuotaSpec, table | {"slices": slices}, "scenario")
