"""A ReLU network in the learner, with its backward pass written out over one flat tensor.

These networks are so small that autograd and torch.optim spend most of an update on bookkeeping. Plain tensor
operations are several times faster, need no compiler, and give the same result on every run. Tests compare the
gradients with autograd's. Inside, values are [unit, row]: a narrow layer's products are three times as fast that way.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from slotwise.backends.algorithms.network import parameter_count, split_layers
from slotwise.controller.core.messages import Arrays, Floats

# More threads only slow such small products, and would take the slot path's core.
torch.set_num_threads(1)

# The defaults of torch.optim.Adam.
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


def tensor(array: Floats) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, np.float32))


class TorchNetwork:
    """One network, or with `copies`, that many side by side: inputs and outputs then start with that axis."""

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator, copies: int | None = None) -> None:
        shape = (parameter_count(sizes),) if copies is None else (copies, parameter_count(sizes))
        self.flat = tensor(rng.uniform(-1, 1, shape).astype(np.float32))
        self.gradient = torch.zeros(shape)
        self.layers = _matrices_and_biases(self.flat, sizes)
        for matrix, bias in self.layers:
            for part in (matrix, bias):
                part /= math.sqrt(matrix.shape[-2])
        self._transposed = [(matrix.mT, bias.mT) for matrix, bias in self.layers]
        self._gradients = [(matrix, bias.squeeze(-2)) for matrix, bias in _matrices_and_biases(self.gradient, sizes)]
        self._affine = torch.addmm if copies is None else torch.baddbmm
        self._product = torch.mm if copies is None else torch.bmm
        self._inputs: list[Tensor] = []
        self._mean = torch.zeros(shape)
        self._square = torch.zeros(shape)
        self._steps = 0

    def __call__(self, rows: Tensor) -> Tensor:
        """The forward pass, from [row, input] to [row, output]. `backward` refers to the latest one."""
        inputs, values = self._inputs, rows.mT
        inputs.clear()
        for matrix, bias in self._transposed:
            if inputs:
                values.relu_()
            inputs.append(values)
            values = self._affine(bias, matrix, values)
        return values.mT

    def backward(self, upstream: Tensor) -> None:
        """Set `gradient`, given that of the loss in the outputs of the first rows, or of all."""
        rows, upstream = upstream.shape[-2], upstream.mT.contiguous()
        for index in reversed(range(len(self.layers))):
            values, (matrix, bias) = self._inputs[index], self._gradients[index]
            if rows < values.shape[-1]:
                values = values.narrow(-1, 0, rows)
            self._product(values, upstream.mT, out=matrix)
            torch.sum(upstream, -1, out=bias)
            if index:
                upstream = self._back_through(index, upstream, values)

    def input_gradient(self, upstream: Tensor) -> Tensor:
        """The gradient of the loss in the inputs. Leaves `gradient` alone."""
        upstream = upstream.mT
        for index in reversed(range(1, len(self.layers))):
            upstream = self._back_through(index, upstream, self._inputs[index])
        return self._product(self.layers[0][0], upstream).mT

    def forget(self) -> None:
        """Drop the latest forward pass. Its inputs can be a view that keeps a whole round's batches alive."""
        self._inputs.clear()

    def adam(self, rate: float) -> None:
        self.forget()
        self._steps += 1
        self._mean.lerp_(self.gradient, 1 - BETA1)
        self._square.lerp_(self.gradient.square(), 1 - BETA2)
        correction = math.sqrt(1 - BETA2**self._steps)
        scale = self._square.sqrt().add_(EPSILON * correction)
        self.flat.addcdiv_(self._mean, scale, value=-rate * correction / (1 - BETA1**self._steps))

    def _back_through(self, index: int, upstream: Tensor, inputs: Tensor) -> Tensor:
        """Back through a layer, and through the ReLU that made its `inputs`."""
        matrix = self.layers[index][0]
        # With one output the product is an outer one, which BLAS is slow at.
        product = matrix * upstream if matrix.shape[-1] == 1 else self._product(matrix, upstream)
        return product.mul_(inputs.sign())

    def snapshot(self) -> Floats:
        return self.flat.numpy().copy()

    def adopt(self, flat: Floats) -> None:
        """Take other weights, and start Adam afresh."""
        _assign(self.flat, flat)
        self._mean.zero_()
        self._square.zero_()
        self._steps = 0

    def state(self, name: str) -> Arrays:
        return {
            name: torch.stack([self.flat, self._mean, self._square]).numpy(),
            f"{name}_steps": np.array([self._steps]),
        }

    def restore(self, state: Arrays, name: str) -> None:
        for target, saved in zip((self.flat, self._mean, self._square), state[name], strict=True):
            _assign(target, saved)
        self._steps = int(state[f"{name}_steps"][0])


def _matrices_and_biases(flat: Tensor, sizes: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
    return [(layer[..., :-1, :], layer[..., -1:, :]) for layer in split_layers(flat, sizes)]


def _assign(target: Tensor, values: Floats) -> None:
    if values.shape != target.shape:
        raise ValueError(f"expected parameters of shape {tuple(target.shape)}, got {values.shape}")
    target.numpy()[...] = values
