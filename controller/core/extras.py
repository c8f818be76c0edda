"""What a policy and its reward see beyond the problem's own: the cell's declared features, names and the time."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

from slotwise.controller.core.columns import amounts
from slotwise.controller.core.spec import MAX_AMOUNT, CellSpec
from slotwise.controller.errors import ReportError

# The local time of day, from 0 to 24. The cell adds it to the features, unless its caller declares it.
HOUR = "hour"
# Under any reward but the formula, these follow each outcome. `cell` and `unit` are keys of names, 0 if unknown.
CONTEXT_COLUMNS = ("cell", "unit", HOUR, "slot_high", "slot_low")
# And a policy's inputs end with this many for the unit's name and for the time, so that it can act on both.
NAME_INPUTS, TIME_INPUTS = 8, 4
# float32 holds whole numbers below this exactly.
EXACT = 2**24


def name_key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) % (EXACT - 1) + 1


def check_features(spec: CellSpec, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """A number for each of the cell's features, and a list for each of its units'. Raises ReportError."""
    given = given or {}
    for name in given:
        if name not in spec.cell_features and name not in spec.unit_features:
            raise ReportError(f"features.{name!s:.64}", "was not declared when the cell was opened")
    features: dict[str, Any] = {}
    for name in (*spec.cell_features, *spec.unit_features):
        if name not in given:
            raise ReportError(f"features.{name}", "is missing, and was declared when the cell was opened")
        values, by_unit = given[name], name in spec.unit_features
        if not (by_unit or hasattr(values, "__len__")):
            values = [values]
        values = amounts(f"features.{name}", values, len(spec.unit_names) if by_unit else 1, least=-MAX_AMOUNT)
        features[name] = values if by_unit else values[0]
    return features


class Extras:
    def __init__(self, spec: CellSpec, per_unit: bool, with_context: bool) -> None:
        self._spec, self._with_context = spec, with_context
        names = spec.unit_names
        self.columns = (*spec.cell_features, *spec.unit_features, *CONTEXT_COLUMNS * with_context)
        self.declared_inputs = len(spec.cell_features) + len(spec.unit_features) * (1 if per_unit else len(names))
        self.context_inputs = (NAME_INPUTS * per_unit + TIME_INPUTS) * with_context
        self._keys = [[name_key(spec.cell_id), name_key(name)] for name in names]
        # Drawn from the name, so that units may come and go.
        self._embeddings = [
            [byte / 127.5 - 1 for byte in hashlib.sha256(name.encode()).digest()[-NAME_INPUTS:]] for name in names
        ]

    def inputs(self, features: Mapping[str, Any], unit: int | None) -> list[float]:
        """For one unit's row, or the whole cell's. Declared features are on a log scale, whatever their unit."""
        inputs = [math.asinh(value) for value in self._declared(features, unit)]
        if self._with_context:
            angle = math.tau * features[HOUR] / 24
            inputs += [] if unit is None else self._embeddings[unit]
            inputs += [math.sin(angle), math.cos(angle), math.sin(2 * angle), math.cos(2 * angle)]
        return inputs

    def outcome(self, features: Mapping[str, Any], unit: int, slot: int) -> list[float]:
        columns = self._declared(features, unit)
        if self._with_context:
            columns += [*self._keys[unit], features[HOUR], slot // EXACT % EXACT, slot % EXACT]
        return columns

    def _declared(self, features: Mapping[str, Any], unit: int | None) -> list[float]:
        values = [features[name] for name in self._spec.cell_features]
        for name in self._spec.unit_features:
            values += features[name] if unit is None else [features[name][unit]]
        return values
