"""The reward model: an ensemble that imitates the judge. It knows features, not problems.

A score is a sigmoid of a sum of hinges, which lie along each feature and along random mixes of them. Only their
weights are fitted, by Gauss-Newton steps with a prior that learns which hinges matter. That keeps the sharp corner at
"just enough" and takes milliseconds. The members are draws from the weights' posterior, so they agree where
labels are dense and part where there are none.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from slotwise.controller.core.messages import Floats

Doubles = NDArray[np.float64]

MEMBERS = 8
KNOTS = 12
MIXES = 32
# The hinges that are kept for scoring, which takes time in proportion.
KEPT_HINGES = 40
STEPS = 16
# The members give every hinge at least this prior variance, or they would be sure of what the prior had ruled out.
MEMBER_VARIANCE = 0.3
# The sigmoid reaches this far beyond 0 and 1, so that a label at either end doesn't ask for an infinite weight.
OVERSHOOT = 0.05
# A label further off than this many deviations of the noise counts for less (Huber).
OUTLIER_DEVIATIONS = 1.5
LEAST_NOISE = 0.01
# Rows scored at once: few enough to stay in the cache.
CHUNK_ROWS = 4096


class RewardModel:
    """Fitted once and never changed, so any thread may score with it. The same labels give the same model."""

    def __init__(self, features: Callable[[Floats], list[Floats]], outcomes: Floats, labels: Floats) -> None:
        self._features = features
        rng = np.random.default_rng(0)
        inputs, scores = np.array(features(outcomes), np.float64), labels.astype(np.float64)
        # Beyond the labels nothing is known, so a trend is not carried on.
        self._least = inputs.min(axis=1, keepdims=True).astype(np.float32)
        self._greatest = inputs.max(axis=1, keepdims=True).astype(np.float32)
        hinges, groups = _hinges(inputs, rng)
        basis = np.maximum(hinges @ np.vstack([inputs, np.ones(len(scores))]), 0)
        variances = np.where(groups == len(inputs), 0.02, 0.3)
        variances[0] = 10
        _, _, variances = _fit(basis, scores, groups, variances, STEPS)

        members, covariance, _ = _fit(basis, scores, groups, np.maximum(variances, MEMBER_VARIANCE), steps=1)
        draws = np.linalg.cholesky(covariance) @ rng.standard_normal((len(members), MEMBERS))
        self._members = hinges.astype(np.float32), (members + draws.T).astype(np.float32)

        relevance = variances * basis.var(axis=1)
        relevance[0] = np.inf
        kept = np.sort(np.argsort(-relevance)[:KEPT_HINGES])
        weights, _, _ = _fit(basis[kept], scores, groups[kept], variances[kept], STEPS // 2)
        self._likeliest = hinges[kept].astype(np.float32), weights.astype(np.float32)

    def score(self, outcomes: Floats) -> Floats:
        """[..., outcome columns] to [...]."""
        rows = outcomes.reshape(-1, outcomes.shape[-1])
        scores = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            scores[chunk] = self._evaluate(np.array(self._features(rows[chunk])), *self._likeliest)
        return scores.reshape(outcomes.shape[:-1])

    def disagreement(self, outcomes: Floats) -> Floats:
        """By row: the members' standard deviation, and 1 more for each feature that lies beyond all the labels."""
        inputs = np.array(self._features(outcomes))
        unseen = ((inputs < self._least) | (inputs > self._greatest)).sum(axis=0)
        spread: Floats = self._evaluate(inputs, *self._members).std(axis=0) + unseen
        return spread

    def _evaluate(self, inputs: Floats, hinges: Floats, weights: Floats) -> Floats:
        padded = np.ones((len(inputs) + 1, inputs.shape[1]), np.float32)
        np.clip(inputs, self._least, self._greatest, out=padded[:-1])
        basis = hinges @ padded
        sums = weights @ np.maximum(basis, np.float32(0), out=basis)
        scores: Floats = np.tanh(sums * np.float32(0.5)) * np.float32(0.5 + OVERSHOOT) + np.float32(0.5)
        return scores


def _hinges(inputs: Doubles, rng: np.random.Generator) -> tuple[Doubles, NDArray[np.int_]]:
    """Rows w, for max(w · [features, 1], 0), and the feature that each is about. The first is the constant."""
    count = len(inputs)
    deviations = inputs.std(axis=1)
    per_deviation = np.where(deviations > 1e-4, 1 / np.maximum(deviations, 1e-4), 0)
    rows, groups = [np.eye(count + 1)[-1]], [-1]
    for index in np.flatnonzero(per_deviation):
        values = inputs[index]
        # Most knots lie where the labels are. The evenly spaced ones let the members differ across a gap.
        dense = np.quantile(values, np.linspace(0, 1, KNOTS + 1), method="nearest")
        for knot in np.unique([0, *dense, *np.linspace(values.min(), values.max(), KNOTS // 2)[1:-1]]):
            for sign in (1, -1):
                if (sign * (values - knot) > 0).any():
                    row = np.zeros(count + 1)
                    row[index], row[-1] = 1, -knot
                    rows.append(sign * per_deviation[index] * row)
                    groups.append(int(index))
    directions = rng.standard_normal((MIXES, count)) * (rng.random((MIXES, count)) < 0.4) * per_deviation
    through = inputs[:, rng.integers(inputs.shape[1], size=MIXES)].T
    mixes = np.column_stack([directions, -(directions * through).sum(axis=1)])
    return np.vstack([*rows, mixes]), np.array([*groups, *[count] * MIXES])


def _fit(
    basis: Doubles, scores: Doubles, groups: NDArray[np.int_], variances: Doubles, steps: int
) -> tuple[Doubles, Doubles, Doubles]:
    """The weights, their covariance, and each one's prior variance, which is learned with the noise (MacKay's rule)."""
    reach, noise = 0.5 + OVERSHOOT, 0.1
    # The first step is taken from the labels themselves, as in any generalised linear model.
    sums = 2 * np.arctanh(0.8 * (scores - 0.5) / reach)
    for _ in range(steps):
        squashed = np.tanh(sums / 2)
        errors, slopes = scores - 0.5 - reach * squashed, reach / 2 * np.maximum(1 - squashed**2, 0.1)
        huber_weights = OUTLIER_DEVIATIONS / np.maximum(np.abs(errors) / noise, OUTLIER_DEVIATIONS)
        scale = np.sqrt(huber_weights) * slopes / noise
        scaled = basis * scale
        covariance = np.linalg.inv(scaled @ scaled.T + np.diag(1 / variances))
        weights = covariance @ (scaled @ (scale * (sums + errors / slopes)))
        sums = weights @ basis

        determined = np.clip(1 - np.diag(covariance) / variances, 1e-6, 1)
        errors = scores - 0.5 - reach * np.tanh(sums / 2)
        noise = max(np.sqrt((huber_weights * errors**2).sum() / max(len(scores) - determined.sum(), 1)), LEAST_NOISE)
        # A share of its group's variance keeps a hinge in doubt, rather than ruled out, while labels are few.
        own = np.minimum(weights**2 / determined, 25)
        shared = (np.bincount(groups + 1, own) / np.maximum(np.bincount(groups + 1), 1))[groups + 1]
        variances = 0.95 * own + 0.05 * shared + 1e-6
    return weights, (covariance + covariance.T) / 2, variances
