"""Trains `bayes`: a Gaussian process on a window of recent samples, so that a refit always costs the same."""

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from slotwise.controller.core.messages import Arrays
from slotwise.controller.core.samples import Batches

WINDOW_ROWS = 256
REFIT_SLOTS = 64
# The kernel's length scale in deviations of the window's points, and the share of the reward's variance that is noise.
LENGTH_SCALE = 2.0
NOISE = 0.3
# Candidates lie around the best point, at distances from a thousandth of the cube to all of it.
CANDIDATES = 128
# The upper confidence bound's weight on doubt, for the boldest suggestion. The window forgets, so distant points
# always look doubtful, and a larger weight earns far less reward.
GREATEST_KAPPA = 0.1


class GaussianSearch:
    batch_rows = 2 * WINDOW_ROWS
    warmup_rows = 32
    replay_rows = WINDOW_ROWS

    def __init__(self, suggestions: int, services: int, seed: int) -> None:
        self.rows_per_update = float(REFIT_SLOTS * services)
        self._seed = seed
        self._points = np.random.default_rng(seed).random((suggestions, 3), np.float32)
        self._updates = 0

    def update(self, batches: Batches) -> float:
        """Only the last batch is used, since a refit starts from nothing."""
        rng = np.random.default_rng([self._seed, self._updates])
        self._updates += len(batches.action)
        rows = np.unique(np.column_stack([batches.action[-1], batches.reward[-1]]).astype(float), axis=0)
        points, rewards = rows[:, :-1], rows[:, -1]
        kernel = Matern(LENGTH_SCALE * (points.std(axis=0) + 1e-4), nu=2.5)
        process = GaussianProcessRegressor(kernel, alpha=NOISE, optimizer=None, normalize_y=True).fit(points, rewards)
        fitted = process.predict(points)

        steps = rng.normal(size=(CANDIDATES, 3)) * 10 ** rng.uniform(-3, 0, (CANDIDATES, 1))
        candidates = (points[fitted.argmax()] + steps).clip(0, 1)
        mean, doubt = process.predict(candidates, return_std=True)
        for index, kappa in enumerate(np.linspace(0, GREATEST_KAPPA, len(self._points))):
            chosen = (mean + kappa * doubt).argmax()
            self._points[index], mean[chosen] = candidates[chosen], -np.inf
        return float(np.mean((fitted - rewards) ** 2))

    def weights(self) -> Arrays:
        return {"points": self._points.copy()}

    def adopt(self, weights: Arrays) -> None:
        self._points = weights["points"].astype(np.float32).reshape(self._points.shape)

    def state(self) -> Arrays:
        return {**self.weights(), "updates": np.array([self._updates])}

    def restore(self, state: Arrays) -> None:
        self.adopt(state)
        self._updates = int(state["updates"][0])
