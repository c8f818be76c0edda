"""A ReLU network in the learner, with its backward pass and Adam written out over one flat tensor.

These networks are so small that autograd and torch.optim spend most of an update on bookkeeping. Plain tensor
operations are several times faster, need no compiler, and give the same result on every run. Tests compare the
gradients with autograd's.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from slotwise.backends.policies.network import parameter_count, split_layers
from slotwise.controller.core.messages import Arrays, Floats

# More threads only slow such small products, and would take the slot path's core.
torch.set_num_threads(1)

_relu_backward = torch.ops.aten.threshold_backward.default


def tensor(array: Floats) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, np.float32))


class TorchNetwork:
    """One network, or with `copies`, that many side by side: inputs and outputs then start with that axis."""

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator, copies: int | None = None) -> None:
        shape = (parameter_count(sizes),) if copies is None else (copies, parameter_count(sizes))
        self.flat = tensor(rng.uniform(-1, 1, shape).astype(np.float32))
        self.gradient = torch.zeros(shape)
        self.layers: list[tuple[Tensor, Tensor]] = split_layers(self.flat, sizes)
        for matrix, bias in self.layers:
            for part in (matrix, bias):
                part /= math.sqrt(matrix.shape[-2])
        self._gradients: list[tuple[Tensor, Tensor]] = split_layers(self.gradient, sizes)
        self._transposed = [matrix.mT for matrix, _ in self.layers]
        self._affine = torch.addmm if copies is None else torch.baddbmm
        self._product = torch.mm if copies is None else torch.bmm
        self._inputs: list[Tensor] = []
        self._mean = torch.zeros(shape)
        self._square = torch.zeros(shape)
        self._steps = 0

    def __call__(self, values: Tensor) -> Tensor:
        """The forward pass. `backward` refers to the latest one."""
        inputs = self._inputs
        inputs.clear()
        for matrix, bias in self.layers:
            if inputs:
                values.relu_()
            inputs.append(values)
            values = self._affine(bias, values, matrix)
        return values

    def backward(self, slope: Tensor) -> None:
        """Set `gradient`, given the slope of the loss in the outputs."""
        for index in reversed(range(len(self.layers))):
            values, (matrix, bias) = self._inputs[index], self._gradients[index]
            self._product(values.mT, slope, out=matrix)
            torch.sum(slope, -2, keepdim=True, out=bias)
            if index:
                slope = _relu_backward(self._product(slope, self._transposed[index]), values, 0)

    def input_slope(self, slope: Tensor) -> Tensor:
        """The slope of the loss in the inputs. Leaves `gradient` alone."""
        for index in reversed(range(1, len(self.layers))):
            slope = _relu_backward(self._product(slope, self._transposed[index]), self._inputs[index], 0)
        return self._product(slope, self._transposed[0])

    def adam(self, rate: float) -> None:
        self._steps += 1
        self._mean.lerp_(self.gradient, 0.1)
        self._square.lerp_(self.gradient * self.gradient, 0.001)
        correction = math.sqrt(1 - 0.999**self._steps)
        spread = self._square.sqrt().add_(1e-8 * correction)
        self.flat.addcdiv_(self._mean, spread, value=-rate * correction / (1 - 0.9**self._steps))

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


def _assign(target: Tensor, values: Floats) -> None:
    if values.shape != target.shape:
        raise ValueError(f"expected parameters of shape {tuple(target.shape)}, got {values.shape}")
    target.numpy()[...] = values
