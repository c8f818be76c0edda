"""Saves and restores what an edge cell has seen of its demand. With long slots, that is days of history."""

from collections.abc import Mapping
from typing import ClassVar, Protocol

import numpy as np

from slotwise.controller.core.messages import Arrays


class Part(Protocol):
    # The attributes to keep: numbers, lists or arrays, whose shapes depend only on the cell's description.
    KEPT: ClassVar[tuple[str, ...]]


def save(parts: Mapping[str, Part]) -> Arrays:
    return {title + name: np.array(getattr(part, name)) for title, part in parts.items() for name in part.KEPT}


def restore(parts: Mapping[str, Part], arrays: Arrays) -> None:
    """Raises KeyError or ValueError, and changes nothing, if the arrays don't fit."""
    for key, present in save(parts).items():
        if (arrays[key].shape, arrays[key].dtype) != (present.shape, present.dtype):
            raise ValueError(f"{key} has the shape {arrays[key].shape} and type {arrays[key].dtype}, which don't fit")
        if not np.isfinite(arrays[key]).all():
            raise ValueError(f"{key} is not finite")
    for title, part in parts.items():
        for name in part.KEPT:
            saved = arrays[title + name]
            setattr(part, name, saved.copy() if isinstance(getattr(part, name), np.ndarray) else saved.tolist())
