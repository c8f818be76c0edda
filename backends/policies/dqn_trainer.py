"""Trains `dqn`. Hindsight gives each sample a return for every level of headroom, so nothing needs exploring.

There is no bootstrap term. The return already spans the slots that a decision answers for, and the price of
idle blocks stands for what comes after.
"""

import numpy as np
import torch

from slotwise.backends.algorithms.torch_network import TorchNetwork, tensor
from slotwise.backends.policies.dqn import GREATEST_PRICE, LEAST_PRICE, LEVELS, SIZES, price_feature
from slotwise.controller.core.messages import Arrays, Floats
from slotwise.controller.core.samples import Batches
from slotwise.controller.problems.slicing.outcome import COLUMNS

FIRST_RATE = 5e-3
LAST_RATE = 5e-4
RATE_HALVED_AFTER_UPDATES = 1000
# Rows are replayed often while there are few, and less once the network has settled.
FIRST_ROWS_PER_UPDATE = 2.0
LAST_ROWS_PER_UPDATE = 64.0
# This share of each batch is replayed at a random price, so that the network is ready for its first overload.
REPRICED_SHARE = 0.25

GRANTED, USED, LATE, LOST, WEIGHT, IDLE_COST = map(
    COLUMNS.index, ("granted", "used", "late", "lost", "weight", "idle_cost")
)


class HeadroomTrainer:
    batch_rows = 256
    rows_per_update = FIRST_ROWS_PER_UPDATE
    warmup_rows = 512
    replay_rows = 100_000

    def __init__(self, seed: int) -> None:
        self.q = TorchNetwork(SIZES, np.random.default_rng(seed))
        self._seed = seed
        self._updates = 0

    @torch.inference_mode()
    def update(self, batches: Batches) -> float:
        if batches.score:
            reprice(batches, np.random.default_rng([self._seed, self._updates]))
        costs, known = regrets(batches)
        shares = known * batches.weight[..., None] / self.batch_rows
        for state, cost, share in zip(tensor(batches.observation), tensor(costs), tensor(shares)):
            # The outputs are logarithms, since costs that differ a thousandfold must all be ranked right.
            # This is the slope of a Tweedie loss, whose minimum is at the mean cost.
            predicted = self.q(state).clamp_(-12, 8).exp_()
            slope = (predicted - cost).mul_(share).div_(predicted.add(1e-3).sqrt_())
            self.q.backward(slope)
            self.q.adam(max(FIRST_RATE / (1 + self._updates / RATE_HALVED_AFTER_UPDATES), LAST_RATE))
            self._updates += 1
        self.rows_per_update = min(FIRST_ROWS_PER_UPDATE + self._updates / 100, LAST_ROWS_PER_UPDATE)
        return float((predicted - cost).square_().mul_(share).sum())

    def weights(self) -> Arrays:
        return {"q": self.q.snapshot(), "updates": np.array([self._updates])}

    def adopt(self, weights: Arrays) -> None:
        self.q.adopt(weights["q"])
        self._updates = int(weights["updates"][0])

    def state(self) -> Arrays:
        return {**self.q.state("q"), "updates": np.array([self._updates])}

    def restore(self, state: Arrays) -> None:
        self.q.restore(state, "q")
        self._updates = int(state["updates"][0])


def reprice(batches: Batches, rng: np.random.Generator) -> None:
    updates, rows = batches.weight.shape
    rows = int(rows * REPRICED_SHARE)
    price = GREATEST_PRICE * rng.random((updates, rows)) ** 3
    batches.observation[:, :rows, -1] = price_feature(np.log(price + LEAST_PRICE))
    outcomes = batches.outcomes[:, :rows, 0]
    outcomes[..., IDLE_COST] = outcomes[..., WEIGHT] * price


def regrets(batches: Batches) -> tuple[Floats, Floats]:
    """How much worse than the best each level would have been, [update, row, level], and where that is known."""
    real = batches.outcomes[..., 0, :]
    needed, queued, base, stride = (batches.follow_up[..., index, None] for index in range(4))
    granted = np.maximum(base + np.round(stride * np.array(LEVELS, np.float32)), 0)
    if batches.score is None:
        # The reward knows only what happened, so only the level that is nearest to it learns.
        distance = np.abs(granted - real[..., GRANTED, None])
        known = (distance == distance.min(axis=-1, keepdims=True)).astype(np.float32)
        return known * (batches.reward.max() - batches.reward)[..., None], known
    # Columns first in memory, which makes both writing and scoring them quick.
    outcomes = np.repeat(np.moveaxis(real, -1, 0)[..., None], len(LEVELS), axis=-1)
    outcomes[GRANTED] = granted
    outcomes[USED] = np.minimum(granted, queued)
    outcomes[LOST] = np.maximum(needed - granted, 0)
    outcomes[LATE] = 0
    rewards = batches.score(np.moveaxis(outcomes, 0, -1))
    scale = real[..., WEIGHT, None] * stride
    return (rewards.max(axis=-1, keepdims=True) - rewards) / scale, np.ones_like(rewards)
