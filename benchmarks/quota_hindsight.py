"""Baselines that know the future: the best static quota, and the rule's best fixed headrooms. Both are searched for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Point = NDArray[np.float64]
Figures = dict[str, Any]

# A search's steps shrink from the first of these to the second.
SHARE_STEPS = (0.15, 0.02)
LOG_HEADROOM_STEPS = (0.4, 0.1)


def best_static(run: Callable[[Point], Figures], weights: Point, starts: Sequence[Point], runs: int) -> Point:
    """The minimums and maximums, [2, slice], with the fewest violations, and among equals the most for best effort.

    `weights` is each slice's weight of SLAs. Most steps give share to a slice that misses its SLAs, from another or
    from what is unallocated; some take all of the other's. The rest move the maximum of a slice with SLAs.
    Best effort has no maximum, as under the rule.
    """
    rng = np.random.default_rng(0)

    def move(quota: Point, figures: Figures, progress: float) -> Point:
        pool, most = np.append(quota[0], max(1 - quota[0].sum(), 0)), quota[1].copy()
        if rng.random() < 0.15:
            index = _pick((quota[0] + 1e-9) * np.sign(weights), rng)
            most[index] = min(pool[index] * rng.uniform(1, 1.5), 1) if most[index] == 1 else 1
        else:
            missed = np.array([row["sla_violations"] for row in figures["slices"].values()]) * weights
            odds = np.append(missed + 0.02 * missed.sum() * np.sign(weights), 0.05 * missed.sum() + 1e-9)
            taker = _pick(odds, rng)
            giver = _pick((pool + 1e-9) * (np.arange(len(pool)) != taker), rng)
            step = _step(SHARE_STEPS, progress) * rng.uniform(0.5, 1.5) if rng.random() > 0.15 * (1 - progress) else 1
            pool[[giver, taker]] += min(step, pool[giver]) * np.array([-1, 1])
        return np.array([pool[:-1], np.maximum(most, pool[:-1])])

    return _search(run, [np.array([start, np.ones(len(start))]) for start in starts], move, runs)


def best_headrooms(run: Callable[[Point], Figures], starts: Sequence[Point], runs: int) -> Point:
    """The logarithm of each SLA's headroom."""
    rng = np.random.default_rng(0)

    def move(point: Point, figures: Figures, progress: float) -> Point:
        chosen = rng.permutation(len(point)) < 2
        return point + chosen * rng.normal(0, _step(LOG_HEADROOM_STEPS, progress), len(point))

    return _search(run, starts, move, runs)


def _search(
    run: Callable[[Point], Figures], starts: Sequence[Point], move: Callable[[Point, Figures, float], Point], runs: int
) -> Point:
    best, figures = min(((start, run(start)) for start in starts), key=lambda pair: _cost(pair[1]))
    for done in range(len(starts), runs):
        if not figures["sla_violations"]:
            break
        tried = move(best, figures, done / runs)
        if _cost(result := run(tried)) < _cost(figures):
            best, figures = tried, result
    return best


def _cost(figures: Figures) -> tuple[float, float]:
    return round(figures["sla_violations"], 9), -figures["best_effort_mbps"]


def _step(steps: tuple[float, float], progress: float) -> float:
    return steps[0] * (steps[1] / steps[0]) ** progress


def _pick(odds: Point, rng: np.random.Generator) -> int:
    return int(rng.choice(len(odds), p=odds / odds.sum()))
