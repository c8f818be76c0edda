"""How an edge node is described, what it reports, and what it is told. proto/v1/edge.proto documents each field."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from slotwise.controller.core.spec import MAX_AMOUNT, CellSpec, Name, Strict, require_distinct

MAX_SERVICES = 256
MAX_BLOCKS = 100_000
RESOURCES = ("cpu", "memory", "bandwidth")
# The same three, as the names of fields end.
QUANTITIES = ("cpu_cores", "memory_bytes", "bandwidth_bps")
# And summed over time.
SUMMED = ("cpu_seconds", "memory_byte_seconds", "bandwidth_bytes")
CPU, MEMORY, BANDWIDTH = range(3)
DAY_SECONDS = 86_400
# At a cost of c, demand is best covered in c of every c + 1 slots. So a forecast runs a risk of shortfall of 5%.
KNOWN_COST, FORECAST_COST = 5.0, 19.0

Amounts: TypeAlias = NDArray[np.float64]


class ServiceSpec(Strict):
    name: Name
    min_cpu_cores: float = Field(0, ge=0, le=MAX_AMOUNT)
    min_memory_bytes: float = Field(0, ge=0, le=MAX_AMOUNT)
    min_bandwidth_bps: float = Field(0, ge=0, le=MAX_AMOUNT)
    min_rate_bps: float = Field(0, ge=0, le=MAX_AMOUNT)
    max_latency_seconds: float | None = Field(None, ge=1e-9, le=1e9)
    packet_bytes: float = Field(1e6, ge=1, le=1e12)
    latency_slo_seconds: float | None = Field(None, ge=1e-9, le=1e9)
    shortfall_cost: float | None = Field(None, ge=0.01, le=1000)

    @property
    def limit_bps(self) -> float:
        """The least bandwidth that meets eq. 8 and 9."""
        return max(self.min_rate_bps, 8 * self.packet_bytes / (self.max_latency_seconds or math.inf))

    @property
    def floors(self) -> tuple[float, float, float]:
        return self.min_cpu_cores, self.min_memory_bytes, self.min_bandwidth_bps

    @property
    def least(self) -> tuple[float, float, float]:
        """The least that meets both floors and limits."""
        return self.min_cpu_cores, self.min_memory_bytes, max(self.min_bandwidth_bps, self.limit_bps)


class EdgeSpec(CellSpec):
    problem: ClassVar[str] = "edge"
    unit: ClassVar[str] = "service"

    cpu_cores: float = Field(ge=1e-3, le=MAX_AMOUNT)
    memory_bytes: float = Field(ge=1, le=MAX_AMOUNT)
    bandwidth_bps: float = Field(ge=1, le=MAX_AMOUNT)
    services: tuple[ServiceSpec, ...] = Field(min_length=1, max_length=MAX_SERVICES)
    blocks: int = Field(1000, ge=2, le=MAX_BLOCKS)
    shortfall_cost: float | None = Field(None, ge=0.01, le=1000)
    reports_next_demand: bool = False
    unmanaged: tuple[Literal["cpu", "memory", "bandwidth"], ...] = ()

    @property
    def capacity(self) -> tuple[float, float, float]:
        return self.cpu_cores, self.memory_bytes, self.bandwidth_bps

    @property
    def shortfall_costs(self) -> list[float]:
        """By service."""
        default = self.shortfall_cost or (KNOWN_COST if self.reports_next_demand else FORECAST_COST)
        return [part.shortfall_cost or default for part in self.services]

    @model_validator(mode="after")
    def _services_fit(self) -> Self:
        require_distinct([part.name for part in self.services], "services")
        if set(self.unmanaged) == set(RESOURCES):
            raise ValueError("every resource is unmanaged, so there is nothing to decide")
        for quantity, capacity, least in zip(QUANTITIES, self.capacity, zip(*(part.least for part in self.services))):
            if sum(least) > capacity:
                raise ValueError(f"the services' floors and limits need {sum(least):g}, but {quantity} is {capacity:g}")
        return self


@dataclass(slots=True)
class EdgeReport:
    """One slot. Each sequence has a value for every service, or is empty if the cell does not report it."""

    slot: int
    applied_cpu_cores: Sequence[float]
    applied_memory_bytes: Sequence[float]
    applied_bandwidth_bps: Sequence[float]
    demand_cpu_cores: Sequence[float]
    demand_memory_bytes: Sequence[float]
    demand_bandwidth_bps: Sequence[float]
    learning_blocks: int = 0
    next_cpu_cores: Sequence[float] = ()
    next_memory_bytes: Sequence[float] = ()
    next_bandwidth_bps: Sequence[float] = ()
    latency_seconds: Sequence[float] = ()
    recommended_cpu_cores: Sequence[float] = ()
    recommended_memory_bytes: Sequence[float] = ()
    # Those that the cell declared, by name: a number, or one for each service.
    features: Mapping[str, Any] | None = None


@dataclass(slots=True)
class EdgeAllocation:
    """What each service gets, in the order of the node's description."""

    cpu_cores: list[float]
    memory_bytes: list[float]
    bandwidth_bps: list[float]
