"""The file of `slotwise bridge kubernetes`. docs/kubernetes.md explains each key."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from slotwise.backends.sizing.history import MAX_DAYS
from slotwise.backends.testbeds.latency import LabelName, MeasuredService
from slotwise.controller.core.spec import MAX_AMOUNT, require_distinct
from slotwise.controller.problems.edge.spec import MAX_SERVICES, EdgeSpec

MIB = 2**20


class ServiceOptions(MeasuredService):
    """One container of one workload. The floors are VPA's for CPU, and what a small container needs to start."""

    min_cpu_cores: float = Field(0.025, ge=0.001, le=MAX_AMOUNT)
    min_memory_bytes: float = Field(32 * MIB, ge=MIB, le=MAX_AMOUNT)
    max_cpu_cores: float | None = Field(None, gt=0, le=MAX_AMOUNT)
    max_memory_bytes: float | None = Field(None, gt=0, le=MAX_AMOUNT)

    @model_validator(mode="after")
    def _floors_lie_below_ceilings(self) -> Self:
        for least, most in ((self.min_cpu_cores, self.max_cpu_cores), (self.min_memory_bytes, self.max_memory_bytes)):
            if most and most < least:
                raise ValueError(f"a maximum of {most:g} is below the minimum, {least:g}")
        return self


class Options(EdgeSpec):
    namespace: str = Field(pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")
    selector: str
    kubeconfig: Path | None = None
    context: str | None = None

    prometheus: str = ""
    prometheus_ca: Path | None = None
    prometheus_labels: dict[LabelName, str] = Field(default_factory=dict)
    history_days: int = Field(14, ge=0, le=MAX_DAYS)
    kubelet_port: int = Field(10250, ge=1, le=65535)
    kubelet_ca: Path | None = None

    slot_seconds: float = Field(60, ge=0.05, le=86_400)
    grow_seconds: float = Field(60, ge=0)
    shrink_seconds: float = Field(900, ge=0)
    deferred_seconds: float = Field(300, ge=0)
    resizes_per_slot: int = Field(20, ge=1)
    manages_memory: bool = True
    lowers_memory_limits_after_seconds: float | None = Field(None, ge=0)

    # Pods lie on many nodes, and each kubelet says what fits. So these bind only if the user makes them a budget.
    cpu_cores: float = Field(1024, ge=1e-3, le=MAX_AMOUNT)
    memory_bytes: float = Field(2**42, ge=1, le=MAX_AMOUNT)
    bandwidth_bps: float = Field(1e9, ge=1, le=MAX_AMOUNT)
    services: tuple[ServiceOptions, ...] = Field((), max_length=MAX_SERVICES)

    @model_validator(mode="after")
    def _can_be_measured(self) -> Self:
        require_distinct([part.name for part in self.services], "services")
        if self.reports_next_demand:
            raise ValueError("reports_next_demand: a pod's next demand is not known")
        if self.unmanaged:
            raise ValueError("unmanaged: this bridge always manages CPU and never bandwidth; see manages_memory")
        if not self.prometheus and any(part.latency_histogram for part in self.services):
            raise ValueError("to measure latency, set prometheus")
        return self

    def spec(self, services: list[ServiceOptions]) -> dict[str, Any]:
        floors = {"min_cpu_cores", "min_memory_bytes"}
        return self.model_dump(include=set(EdgeSpec.model_fields)) | {
            "services": [part.model_dump(include=floors) | part.described() for part in services],
            "unmanaged": ["bandwidth"] if self.manages_memory else ["memory", "bandwidth"],
            "learning_out_of_band": True,
        }
