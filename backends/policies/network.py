"""A ReLU network on the slot path: a snapshot of the trainer's weights, evaluated with NumPy."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slotwise.controller.core.messages import Floats

_ZERO = np.zeros((), np.float32)


def parameter_count(sizes: Sequence[int]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))


def split_layers(flat: Any, sizes: Sequence[int]) -> list[tuple[Any, Any]]:
    """Views of a flat array or tensor [..., parameters] as each layer's matrix and its bias, a single row."""
    layers, start = [], 0
    for inputs, outputs in pairwise(sizes):
        end = start + (inputs + 1) * outputs
        both = flat[..., start:end].reshape(*flat.shape[:-1], inputs + 1, outputs)
        layers.append((both[..., :-1, :], both[..., -1:, :]))
        start = end
    return layers


class Network:
    def __init__(self, flat: NDArray[Any], sizes: Sequence[int]) -> None:
        if flat.shape != (parameter_count(sizes),):
            raise ValueError(f"expected {parameter_count(sizes)} parameters, got an array of shape {flat.shape}")
        layers: list[tuple[Floats, Floats]] = split_layers(flat.astype(np.float32, copy=False), sizes)
        *self._hidden, self._last = layers

    def __call__(self, rows: Sequence[Sequence[float]] | Floats) -> Floats:
        values: Floats = np.asarray(rows, np.float32)
        for matrix, bias in self._hidden:
            values = values.dot(matrix)
            values += bias
            np.maximum(values, _ZERO, out=values)
        outputs: Floats = values.dot(self._last[0])
        outputs += self._last[1]
        return outputs
