"""What the descriptions of the testbeds with slices share."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from slotwise.controller.core.spec import MAX_AMOUNT, CellSpec
from slotwise.controller.errors import validated
from slotwise.controller.problems.slicing.rule import apportion
from slotwise.controller.problems.slicing.spec import MAX_BLOCKS, SliceSpec, SlicingSpec


class RealSlice(SliceSpec):
    # With no blocks at all a UE drops, and a class that a killed bridge left behind would stay shut.
    min_blocks: int = Field(1, ge=0)
    # Neither a kernel queue nor RLC knows the slice's deadline.
    keeps_late: bool = True


class SlicedLink(CellSpec):
    blocks: int = Field(ge=1, le=MAX_BLOCKS)
    # What all blocks carry together, in bits a second.
    link_bps: float = Field(ge=1, le=MAX_AMOUNT)

    @property
    def block_bytes(self) -> float:
        return self.link_bps * self.slot_seconds / 8 / self.blocks

    def cell_spec(self, slices: Sequence[RealSlice], source: str, **reports: Any) -> SlicingSpec:
        described = self.model_dump(include={*CellSpec.model_fields, "blocks"})
        described["slices"] = [part.model_dump(include=set(SliceSpec.model_fields)) for part in slices]
        return validated(SlicingSpec, described | {"block_bytes": self.block_bytes, **reports}, source)


def within(amounts: Sequence[float], blocks: int) -> list[int]:
    """Observed amounts as whole blocks that fit the cell."""
    whole = [round(amount) for amount in amounts]
    return whole if sum(whole) <= blocks else apportion(blocks, list(amounts))
