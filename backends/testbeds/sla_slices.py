"""What the descriptions of the testbeds that share unused blocks, and so are `quota` cells, have in common."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field, model_validator

from slotwise.backends.testbeds.sliced import RealSlice, SlicedLink
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import validated
from slotwise.controller.problems.quota.spec import QuotaSpec, Sla


class SlaSlice(RealSlice):
    # Left out, they follow from `weight` and `deadline_slots`.
    slas: tuple[Sla, ...] | None = None
    floor_share: float | None = Field(None, ge=0, le=1)
    ceiling_share: float | None = Field(None, gt=0, le=1)

    @model_validator(mode="after")
    def _says_it_once(self) -> Self:
        if self.slas is not None and (both := {"weight", "deadline_slots", "qos_curve"} & self.model_fields_set):
            raise ValueError(f"a slice with slas takes no {min(both)}; each SLA has its own weight and latency_ms")
        if {"min_blocks", "floor_share"} <= self.model_fields_set:
            raise ValueError("give min_blocks or floor_share, not both")
        return self


def quota_spec(
    link: SlicedLink, slices: Sequence[SlaSlice], ceilings: Sequence[float], source: str, **more: Any
) -> QuotaSpec:
    """`ceilings` are the shares that the testbed's own configuration allows."""
    described = link.model_dump(include={*CellSpec.model_fields, "blocks", "link_bps"})
    described["slices"] = [
        {
            "name": part.name,
            "slas": _implied_slas(part, slices, link) if part.slas is None else part.slas,
            "floor_share": part.min_blocks / link.blocks if "min_blocks" in part.model_fields_set else part.floor_share,
            "ceiling_share": part.ceiling_share or ceiling,
            "queue_limit_bytes": part.queue_limit_bytes,
        }
        for part, ceiling in zip(slices, ceilings)
    ]
    return validated(QuotaSpec, described | more, source)


def _implied_slas(part: SlaSlice, slices: Sequence[SlaSlice], link: SlicedLink) -> list[dict[str, float]]:
    """A deadline is a latency target. A slice that outweighs another is not to wait, and is owed its weight's share."""
    weights = [other.weight for other in slices]
    heavy, slas = part.weight > min(weights), []
    if heavy or part.grace_slots is not None:
        slas.append({"latency_ms": 1000 * link.slot_seconds * (part.grace_slots or 1), "weight": part.weight})
    if heavy:
        slas.append({"rate_mbps": link.link_bps / 1e6 * part.weight / sum(weights), "weight": part.weight})
    return slas
