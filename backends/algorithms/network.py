"""A ReLU network on the slot path: a snapshot of the trainer's weights, evaluated with NumPy."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from threading import get_ident
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slotwise.controller.core.messages import Floats

_ZERO = np.zeros((), np.float32)


def parameter_count(sizes: Sequence[int]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))


def split_layers(flat: Any, sizes: Sequence[int]) -> list[Any]:
    """Views of a flat array or tensor [..., parameters] as layers [..., inputs + 1, outputs], with the bias last."""
    layers, start = [], 0
    for inputs, outputs in pairwise(sizes):
        end = start + (inputs + 1) * outputs
        layers.append(flat[..., start:end].reshape(*flat.shape[:-1], inputs + 1, outputs))
        start = end
    return layers


class Network:
    def __init__(self, flat: NDArray[Any], sizes: Sequence[int]) -> None:
        if flat.shape != (parameter_count(sizes),):
            raise ValueError(f"expected {parameter_count(sizes)} parameters, got an array of shape {flat.shape}")
        self._sizes = tuple(sizes)
        self._layers = [layer.T for layer in split_layers(flat.astype(np.float32, copy=False), sizes)]

    def __call__(self, rows: Any) -> Floats:
        """From lists or an array [row, input] to [row, output]."""
        inputs, padded, hidden = _room(self._sizes, len(rows), get_ident())
        inputs[...] = rows
        for layer, source, values in zip(self._layers, padded, hidden):
            layer.dot(source, values)
            np.maximum(values, _ZERO, out=values)
        outputs: Floats = self._layers[-1].dot(padded[-1]).T
        return outputs


@lru_cache(maxsize=64)
def _room(sizes: tuple[int, ...], rows: int, thread: int) -> tuple[Floats, list[Floats], list[Floats]]:
    """Each layer's inputs [input + 1, row], shared by all cells. They end in ones, so one product adds the bias too.

    Also returns views without the ones: of the first, by row, and of the others.
    """
    padded = [np.ones((size + 1, rows), np.float32) for size in sizes[:-1]]
    return padded[0][:-1].T, padded, [values[:-1] for values in padded[1:]]
