"""The reward model: an ensemble that imitates the judge. It knows features, not problems.

A score is a sigmoid of a sum of hinges, which lie along each feature and along random mixes of them. Only their
weights are fitted, by Gauss-Newton steps with a prior that learns which hinges matter. That keeps the sharp corner at
"just enough". Where the labels show that a name, an SLA or a span of hours is judged differently, it gets hinges of its
own, behind a gate. The members are draws from the weights' posterior, so they agree where labels are dense.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slotwise.backends.rewards.questions import CONTEXT, HOUR, NAME
from slotwise.controller.core.messages import Floats

Doubles = NDArray[np.float64]

MEMBERS = 8
KNOTS = 12
MIXES = 32
MOST_GATES = 6
# So many names are searched for hours of their own.
TIMED_NAMES = 6
# A fit makes so many steps, then keeps so many hinges. Scoring takes time in proportion to the last number.
PRUNING = ((5, 120), (10, 48), (6, 48))
# The members give every hinge at least this prior variance, or they would be sure of what the prior had ruled out.
MEMBER_VARIANCE = 0.3
# The disagreement that is added for a name or an hour with no labels. It falls as they come.
NOVELTY = 0.2
# The sigmoid reaches this far beyond 0 and 1, so that a label at either end doesn't ask for an infinite weight.
OVERSHOOT = 0.05
# A label further off than this many deviations of the noise counts for less (Huber).
OUTLIER_DEVIATIONS = 1.5
LEAST_NOISE = 0.01
# Rows scored at once: few enough to stay in the cache.
CHUNK_ROWS = 4096

# Each hinge is max(direction · [features, 1], 0), and 0 unless all the gates in its mask are open. Hinges of one group
# share a part of their prior variance.
HINGE = [("group", int), ("gates", bool, (MOST_GATES,)), ("variance", float)]


class Gate(NamedTuple):
    """Open where a column is from `low` to below `high`; or, if `inverted`, elsewhere."""

    column: int
    low: float
    high: float
    inverted: bool

    def is_open(self, rows: Floats) -> NDArray[np.bool_]:
        values = rows[:, self.column]
        return np.not_equal((values >= self.low) & (values < self.high), self.inverted)


class Fit(NamedTuple):
    weights: Doubles
    covariance: Doubles
    variances: Doubles
    # The basis and the errors, each in deviations of the noise.
    design: Doubles
    residuals: Doubles


class RewardModel:
    """Fitted once and never changed, so any thread may score with it. The same labels give the same model."""

    def __init__(self, features: Callable[[Floats], list[Floats]], rows: Floats, labels: Floats) -> None:
        self._features, self._labelled = features, np.floor(rows[:, [NAME, HOUR]])
        self.gates: list[Gate] = []
        rng = np.random.default_rng(0)
        inputs, scores = np.array(features(rows), np.float64), labels.astype(np.float64)
        # Beyond the labels nothing is known, so a trend is not carried on.
        self._least = inputs.min(axis=1, keepdims=True).astype(np.float32)
        self._greatest = inputs.max(axis=1, keepdims=True).astype(np.float32)

        every = hinges = _hinges(inputs, rng)
        while True:
            for steps, kept in PRUNING:
                basis = self._basis(hinges, inputs, rows).astype(np.float64)
                fit = _fit(basis, scores, hinges["group"], hinges["variance"], steps)
                hinges = hinges.copy()
                hinges["variance"] = fit.variances
                relevance = np.where(hinges["group"], fit.variances * basis.var(axis=1), np.inf)
                hinges = hinges[np.sort(np.argsort(-relevance)[: kept + 8 * len(self.gates)])]
            gates = _best_gates(fit, rows)
            if not gates or len(self.gates) + len(gates) > MOST_GATES:
                break
            gated = every.copy()
            gated["gates"][:, len(self.gates) : len(self.gates) + len(gates)] = True
            gated["group"] += (every["group"].max() + 1) * (len(self.gates) + 1)
            gated["variance"] = np.minimum(gated["variance"], MEMBER_VARIANCE)
            self.gates += gates
            hinges = np.concatenate([hinges, gated, every[1:]])
        self._likeliest = hinges, fit.weights.astype(np.float32)

        hinges = np.concatenate([hinges, every[1:]])
        basis = self._basis(hinges, inputs, rows).astype(np.float64)
        fit = _fit(basis, scores, hinges["group"], np.maximum(hinges["variance"], MEMBER_VARIANCE), steps=1)
        draws = np.linalg.cholesky(fit.covariance) @ rng.standard_normal((len(hinges), MEMBERS))
        self._members = hinges, (fit.weights + draws.T).astype(np.float32)

    def score(self, rows: Floats) -> Floats:
        scores = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk = rows[start : start + CHUNK_ROWS]
            scores[start : start + CHUNK_ROWS] = self._evaluate(
                np.array(self._features(chunk)), chunk, *self._likeliest
            )
        return scores

    def disagreement(self, rows: Floats) -> Floats:
        """By row: the members' standard deviation, and 1 more for each feature that lies beyond all the labels."""
        inputs = np.array(self._features(rows))
        unseen = ((inputs < self._least) | (inputs > self._greatest)).sum(axis=0)
        alike = (np.floor(rows[:, None, [NAME, HOUR]]) == self._labelled).sum(axis=1)
        novelty = (NOVELTY / (1 + alike)).sum(axis=1)
        spread: Floats = self._evaluate(inputs, rows, *self._members).std(axis=0) + unseen + novelty
        return spread

    def _basis(self, hinges: Any, inputs: Any, rows: Floats) -> Floats:
        padded = np.ones((len(inputs) + 1, inputs.shape[1]), np.float32)
        np.clip(inputs, self._least, self._greatest, out=padded[:-1])
        basis: Floats = np.ascontiguousarray(hinges["direction"]) @ padded
        for gate, behind in zip(self.gates, hinges["gates"].T):
            basis[behind] *= gate.is_open(rows)
        return np.maximum(basis, np.float32(0), out=basis)

    def _evaluate(self, inputs: Floats, rows: Floats, hinges: Any, weights: Floats) -> Floats:
        sums = weights @ self._basis(hinges, inputs, rows)
        scores: Floats = np.tanh(sums * np.float32(0.5)) * np.float32(0.5 + OVERSHOOT) + np.float32(0.5)
        return scores


def _hinges(inputs: Doubles, rng: np.random.Generator) -> Any:
    """A record for each. The first, alone in group 0, is the constant."""
    count = len(inputs)
    deviations = inputs.std(axis=1)
    per_deviation = np.where(deviations > 1e-4, 1 / np.maximum(deviations, 1e-4), 0)
    directions, groups = [np.eye(count + 1)[-1]], [0]
    for index in np.flatnonzero(per_deviation).tolist():
        values = inputs[index]
        # Most knots lie where the labels are. The evenly spaced ones let the members differ across a gap.
        dense = np.quantile(values, np.linspace(0, 1, KNOTS + 1), method="nearest")
        for knot in np.unique(np.round([0, *dense, *np.linspace(values.min(), values.max(), KNOTS // 2)[1:-1]], 4)):
            for sign in (1, -1):
                if (sign * (values - knot) > 1e-4).any():
                    direction = np.zeros(count + 1)
                    direction[index], direction[-1] = 1, -knot
                    directions.append(sign * per_deviation[index] * direction)
                    groups.append(index + 1)
    mixes = rng.standard_normal((MIXES, count)) * (rng.random((MIXES, count)) < 0.4) * per_deviation
    through = inputs[:, rng.integers(inputs.shape[1], size=MIXES)].T
    hinges = np.zeros(len(groups) + MIXES, [("direction", np.float32, (count + 1,)), *HINGE])
    hinges["direction"] = [*directions, *np.column_stack([mixes, -(mixes * through).sum(axis=1)])]
    hinges["group"] = [*groups, *[count + 1] * MIXES]
    hinges["variance"] = [10, *[0.3] * (len(groups) - 1), *[0.02] * MIXES]
    return hinges


def _best_gates(fit: Fit, rows: Floats) -> list[Gate]:
    """The gate, or a name's and a time's together, behind which more hinges would help most. Empty if none would."""
    names, counts = np.unique(rows[:, NAME], return_counts=True)
    commonest = names[np.argsort(-counts)[:TIMED_NAMES]].tolist() if len(names) > 1 else []
    found = [_best_span(fit, rows, column, []) for column in CONTEXT]
    found += [_best_span(fit, rows, HOUR, [Gate(NAME, name, name + 1, False)]) for name in commonest]
    excess, gates = max(found, key=lambda each: each[0])
    return gates if excess > 0 else []


def _best_span(fit: Fit, rows: Floats, column: int, within: list[Gate]) -> tuple[float, list[Gate]]:
    """How much more than by chance a gated copy of some hinge would explain, for the best gate on this column.

    The measure is Tipping and Faul's Q²/S, which for a useless hinge is chi-squared with one degree of freedom.
    """
    chosen = np.flatnonzero(within[0].is_open(rows)) if within else np.arange(len(rows))
    values, places = np.unique(np.floor(rows[chosen, column]), return_inverse=True)
    if len(values) < 2:
        return 0, []
    if column == HOUR:
        # A span ends midway to the next hour that has labels.
        edges = [-np.inf, *((values[:-1] + 1 + values[1:]) / 2).tolist()]
        gates = [Gate(column, *span, inverted) for span in combinations(edges, 2) for inverted in (False, True)]
    else:
        gates = [Gate(column, value, value + 1, False) for value in values.tolist()]
    _, low, high, inverted = np.array(gates).T[..., None]
    inside = ((low <= values) & (values < high)) != inverted
    if not within:
        # Either side would explain as much. It opens for the fewer, so that what has no labels goes with the rest.
        fewer = np.flatnonzero(inside @ np.bincount(places) <= len(rows) / 2)
        gates, inside = [gates[index] for index in fewer], inside[fewer]
    parts = [chosen[places == place] for place in range(len(values))]
    grams = np.tensordot(inside, [fit.design[:, part] @ fit.design[:, part].T for part in parts], axes=1)
    quality = inside @ np.array([fit.design[:, part] @ fit.residuals[part] for part in parts])
    sparsity = np.einsum("sii->si", grams) - (grams @ fit.covariance * grams).sum(axis=2)
    excess = (quality**2 / (np.abs(sparsity) + 1)).max(axis=1) - 2 * np.log(quality.size)
    return excess.max(), [*within, gates[excess.argmax()]]


def _fit(basis: Doubles, scores: Doubles, groups: NDArray[np.int_], variances: Doubles, steps: int) -> Fit:
    """Each weight's prior variance is learned with the noise (MacKay's rule)."""
    reach, noise = 0.5 + OVERSHOOT, 0.1
    # The first step is taken from the labels themselves, as in any generalised linear model.
    sums = 2 * np.arctanh(0.8 * (scores - 0.5) / reach)
    for _ in range(steps):
        squashed = np.tanh(sums / 2)
        errors, slopes = scores - 0.5 - reach * squashed, reach / 2 * np.maximum(1 - squashed**2, 0.1)
        huber_weights = OUTLIER_DEVIATIONS / np.maximum(np.abs(errors) / noise, OUTLIER_DEVIATIONS)
        scale = np.sqrt(huber_weights) * slopes / noise
        design = basis * scale
        covariance = np.linalg.inv(design @ design.T + np.diag(1 / variances))
        weights = covariance @ (design @ (scale * (sums + errors / slopes)))
        sums = weights @ basis

        determined = np.clip(1 - np.diag(covariance) / variances, 1e-6, 1)
        errors = scores - 0.5 - reach * np.tanh(sums / 2)
        noise = max(np.sqrt((huber_weights * errors**2).sum() / max(len(scores) - determined.sum(), 1)), LEAST_NOISE)
        # A share of its group's variance keeps a hinge in doubt, rather than ruled out, while labels are few.
        own = np.minimum(weights**2 / determined, 25)
        shared = (np.bincount(groups, own) / np.maximum(np.bincount(groups), 1))[groups]
        variances = 0.95 * own + 0.05 * shared + 1e-6
    return Fit(weights, (covariance + covariance.T) / 2, variances, design, scale * errors / slopes)
