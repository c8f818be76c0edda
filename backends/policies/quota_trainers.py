"""DQN and SAC on counterfactual bids: each real verdict is replayed under a bid that is drawn at random.

More quota never hurts its slice. So a window that was kept would have been kept with more, and one that was missed
would have been missed with less. On the other side of what was applied, the rule's curve, conditioned on the verdict,
says how likely the other verdict was. Were that curve right, the rule's own bid would be the best.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from slotwise.backends.algorithms.dqn import Dqn
from slotwise.backends.algorithms.sac import Sac
from slotwise.backends.algorithms.settings import DqnSettings
from slotwise.controller.core.messages import Floats
from slotwise.controller.core.samples import Batches
from slotwise.controller.problems.quota.encodings import HINDSIGHT, LEVELS, REACH
from slotwise.controller.problems.quota.outcome import MISSED, WEIGHT

# What a bid of 1 or -1 must be expected to save, as a share of a window, to be worth leaving the rule for.
CAUTION = 0.02


def advantages(batches: Batches, bids: Floats) -> Floats:
    """[update, row]: what each bid would have gained over the rule's, in missed windows of that slice."""
    assert batches.score is not None
    applied, at_rule, steepness = np.moveaxis(batches.follow_up[..., -len(HINDSIGHT) :].astype(float), -1, 0)
    missed = batches.outcomes[..., 0, MISSED] > 0.5

    def chance(log_margin: np.ndarray) -> np.ndarray:
        prior: np.ndarray = 1 / (1 + np.exp(np.clip(steepness * log_margin, -30, 30)))
        return prior

    seen, by_rule = chance(applied), chance(at_rule)

    def chance_given_verdict(log_margin: np.ndarray) -> np.ndarray:
        other = chance(log_margin)
        posterior: np.ndarray = np.where(missed, other / seen, (other - seen) / (1 - seen)).clip(0, 1)
        return posterior

    growth = REACH * bids / (steepness + 1)
    saved = chance_given_verdict(at_rule) - chance_given_verdict(at_rule + growth)
    # Others pay for the quota, at the price that made the rule's share the best.
    paid = steepness * by_rule * (1 - by_rule) * np.expm1(growth)
    gains: Floats = (_stakes(batches) * saved - paid - CAUTION * bids**2).astype(np.float32)
    return gains


def _stakes(batches: Batches) -> Floats:
    """What the reward thinks of a miss, over what the slice's weight says. Under the formula that is 1."""
    assert batches.score is not None
    verdicts = np.stack([batches.outcomes, batches.outcomes])
    verdicts[0, ..., MISSED], verdicts[1, ..., MISSED] = 0, 1
    kept, missed = batches.score(verdicts)[..., 0]
    stakes, weights = np.maximum(kept - missed, 0), batches.outcomes[..., 0, WEIGHT]
    ratios: Floats = (stakes + 1e-9) / (stakes.mean() + 1e-9) * weights.mean() / weights
    return np.minimum(ratios, np.float32(np.exp(REACH)))


class BidDqn(Dqn):
    def __init__(self, sizes: Sequence[int], settings: DqnSettings, seed: int) -> None:
        super().__init__(sizes, settings, seed)
        self._seed = seed
        # It starts out knowing only the caution, so that the rule's bid is the best.
        matrix, bias = self.q.layers[-1]
        matrix.zero_()
        bias.numpy()[...] = -CAUTION * settings.reward_scale * np.square(LEVELS)

    def update(self, batches: Batches) -> float:
        if batches.score is None:
            return super().update(batches)
        levels = np.random.default_rng([self._seed, self.updates]).integers(len(LEVELS), size=batches.reward.shape)
        reward = advantages(batches, np.array(LEVELS, np.float32)[levels])
        return super().update(replace(batches, action=levels[..., None].astype(np.float32), reward=reward))


class BidSac(Sac):
    def update(self, batches: Batches) -> float:
        if batches.score is None:
            return super().update(batches)
        rng = np.random.default_rng([self._seed, self.updates, 1])
        bids = rng.uniform(-1, 1, batches.reward.shape).astype(np.float32)
        return super().update(replace(batches, action=bids[..., None], reward=advantages(batches, bids)))
