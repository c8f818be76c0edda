"""The part of a cell's description that all problems share."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

# Names end up in metric labels, logs, prompts and tables, so they are short and have no control characters.
Name = Annotated[str, Field(min_length=1, max_length=64, pattern=r"^[^\p{Cc}]+$")]

MAX_AMOUNT = 1e15
MAX_FEATURES = 16


class Strict(BaseModel):
    """A description that refuses unknown keys, NaN and later changes."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class CellSpec(Strict):
    """How a caller describes a cell. Each problem adds its resources; proto/v1 documents the fields."""

    problem: ClassVar[str]
    # What the cell is divided among. The description lists them, each with a `name`, under this word's plural.
    unit: ClassVar[str]

    cell_id: Name
    slot_seconds: float = Field(0.001, ge=1e-6, le=86_400)
    control_delay_slots: int = Field(0, ge=0, le=64)
    slot_modulus: int | None = Field(None, ge=256, lt=2**64)
    sample_price_blocks: float | None = Field(None, gt=0, le=1000)
    policy_group: Name | None = None
    learning_out_of_band: bool = False
    cell_features: tuple[Name, ...] = Field((), max_length=MAX_FEATURES)
    unit_features: tuple[Name, ...] = Field((), max_length=MAX_FEATURES)

    @property
    def unit_names(self) -> list[str]:
        return [unit.name for unit in getattr(self, f"{self.unit}s")]

    @model_validator(mode="after")
    def _features_differ(self) -> Self:
        require_distinct([*self.cell_features, *self.unit_features], "features")
        if taken := {"cell", "unit", "formula", "slot_high", "slot_low"} & {*self.cell_features, *self.unit_features}:
            raise ValueError(f"a feature can't be named {taken.pop()!r}, which rewards know already")
        if "hour" in self.unit_features:
            raise ValueError("the feature 'hour' is the cell's time of day, so it belongs in cell_features")
        return self


def require_distinct(names: Sequence[str], what: str) -> None:
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"two {what} are named {name!r}")
