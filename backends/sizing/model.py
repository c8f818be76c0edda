"""One small model for all services, which gives each its size for the next step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from slotwise.backends.sizing.batch import Batch
from slotwise.backends.sizing.features import COST_FACTORS, features
from slotwise.controller.problems.edge.spec import FORECAST_COST, Amounts

# To learn from: steps of each service, and of all.
MOST_STEPS, MOST_SAMPLES = 3000, 150_000
MINIBATCH = 512
CORRECTION_SCALE = 0.3


def _quantile_loss(size: Tensor, use: Tensor, weight: Tensor, cost: Tensor) -> Tensor:
    """Waste, plus `cost` times the shortfall, over the usual use. Its minimum is the quantile cost / (1 + cost)."""
    short = (use.exp() - size.clamp(max=6).exp()) * weight
    return torch.maximum(cost * short, -short) / cost.sqrt()


def _overrun_loss(size: Tensor, use: Tensor, weight: Tensor, cost: Tensor) -> Tensor:
    """The size over the week's peak, plus `cost` for being short. It hardly matters by how much memory is short."""
    overrun = torch.log1p(nn.functional.softplus((use - size) / 0.1))
    return (size.clamp(max=3).exp() + cost * overrun) / cost.sqrt()


@dataclass(frozen=True)
class Recipe:
    loss: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
    cost: float
    networks: int
    width: int
    updates: int
    # Whether the size is a blend of past levels, which carries over to a service unlike those that were seen.
    blends: bool = False
    # Steps are sampled by the usual use to this power, since most of a fleet's shortfall is its large services'.
    size_power: float = 0.0


RECIPES = {
    "cpu": Recipe(_quantile_loss, FORECAST_COST, networks=3, width=64, updates=800, blends=True, size_power=0.5),
    # Overruns are rare, so a larger network, or longer training, learns them by heart.
    "memory": Recipe(_overrun_loss, 40.0, networks=4, width=32, updates=500),
}


class Model:
    def __init__(self, batch: Batch, resource: str, seed: int = 0) -> None:
        """Learns from the steps that the batch marks as `learnable`."""
        self._resource, recipe = resource, RECIPES[resource]
        steps = np.random.default_rng(seed).permutation(np.arange(batch.settled, batch.seen.max()))
        steps = steps[: min(MOST_STEPS, MOST_SAMPLES // len(batch.seen))]
        seen, use = features(batch, resource, steps), batch.use[resource][:, steps]
        rows = batch.learnable(resource)[:, steps]
        chances = (seen.usual / batch.smallest[resource][:, None] + 10) ** recipe.size_power
        inputs, targets, weights, odds = (
            torch.tensor(each[rows], dtype=torch.float32)
            for each in (seen.values, seen.encoded(use), seen.reference / seen.usual, chances)
        )
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        costs = recipe.cost * torch.tensor(COST_FACTORS)
        self._networks = [_Network(inputs, recipe.width, seen.levels * recipe.blends) for _ in range(recipe.networks)]
        for network in self._networks:
            optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=recipe.updates)
            for some in torch.multinomial(odds, recipe.updates * MINIBATCH, replacement=True).view(-1, MINIBATCH):
                loss = recipe.loss(network(inputs[some]), targets[some, None], weights[some, None], costs)
                optimiser.zero_grad()
                torch.autograd.backward(loss.mean())
                nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimiser.step()
                schedule.step()

    def sizes(self, batch: Batch, first: int) -> Amounts:
        """[cost factor, service, step], from step `first` to the one after the last."""
        seen = features(batch, self._resource, np.arange(first, batch.ends.max() + 1))
        with torch.no_grad():
            answers = [
                torch.stack([network(service) for network in self._networks]).mean(dim=0).numpy()
                for service in torch.from_numpy(seen.values)
            ]
        return seen.decoded(np.moveaxis(np.array(answers), -1, 0))


class _Network(nn.Module):
    """For each cost: a correction, and the logits of a blend of the first `levels` features."""

    def __init__(self, inputs: Tensor, width: int, levels: int) -> None:
        super().__init__()
        self._mean, self._scale, self._levels = inputs.mean(dim=0), inputs.std(dim=0) + 0.05, levels
        hidden = nn.Linear(inputs.shape[1], width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        self._layers = nn.Sequential(*hidden, nn.Linear(width, len(COST_FACTORS) * (1 + levels)))

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self._layers((inputs - self._mean) / self._scale)
        if not self._levels:
            return outputs
        outputs = outputs.view(len(inputs), len(COST_FACTORS), -1)
        blend = (outputs[..., 1:].softmax(dim=-1) * inputs[:, None, : self._levels].exp()).sum(dim=-1)
        return blend.log() + CORRECTION_SCALE * outputs[..., 0]
