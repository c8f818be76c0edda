"""The part of a cell's description that both problems share."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, Field

# Names end up in metric labels, logs, prompts and tables, so they are short and have no control characters.
Name = Annotated[str, Field(min_length=1, max_length=64, pattern=r"^[^\p{Cc}]+$")]

MAX_AMOUNT = 1e15


class Strict(BaseModel):
    """A description that refuses unknown keys, NaN and later changes."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class CellSpec(Strict):
    """How a caller describes a cell. Each problem adds its resources; proto/v1 documents the fields."""

    problem: ClassVar[str]

    cell_id: Name
    slot_seconds: float = Field(0.001, ge=1e-6, le=86_400)
    control_delay_slots: int = Field(0, ge=0, le=64)
    slot_modulus: int | None = Field(None, ge=256, lt=2**64)
    sample_price_blocks: float | None = Field(None, gt=0, le=1000)
    policy_group: Name | None = None
    learning_out_of_band: bool = False


def require_distinct(names: Sequence[str], what: str) -> None:
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"two {what} are named {name!r}")
