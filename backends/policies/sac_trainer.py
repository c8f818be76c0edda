"""What the edge policy `sac` feeds to SAC: a row for each resource, with a real or a counterfactual action."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from slotwise.backends.algorithms.network import Network
from slotwise.backends.algorithms.sac import Sac
from slotwise.backends.policies.sac_settings import EdgeSacSettings
from slotwise.controller.core.messages import Arrays, Floats
from slotwise.controller.core.samples import Batches, Scorer
from slotwise.controller.problems.edge.headroom import HAS_SLO, Headroom
from slotwise.controller.problems.edge.outcome import FLOOR, GRANTED, SHORTFALL_COST, USUAL
from slotwise.controller.problems.edge.spec import CPU

# Rewards are standardised by their moments over about this many updates, since a judge's scale is its own.
MOMENT_UPDATES = 500


class ResourceSac(Sac):
    def __init__(
        self,
        actor_sizes: Sequence[int],
        critic_sizes: Sequence[int],
        encoding: Headroom,
        settings: EdgeSacSettings,
        seed: int,
    ) -> None:
        super().__init__(actor_sizes, critic_sizes, 1, settings, seed)
        self._edge, self._encoding = settings, encoding
        self._least_logs = np.array(encoding.least_logs, np.float32)
        self._moments = np.zeros(3)

    def update(self, batches: Batches) -> float:
        """All arrays here are [update, row, resource]."""
        settings, log_range, kept = self._edge, self._encoding.log_range, self._encoding.resources
        states = batches.observation.reshape(*batches.action.shape, -1)
        rule, penalty = batches.follow_up[..., -4:-1], batches.follow_up[..., -1]
        if batches.score and settings.counterfactual:
            actions, rewards = self._counterfactuals(states, rule, batches.outcomes[..., 0, :], batches.score)
        else:
            actions, rewards = batches.action.copy(), batches.reward[..., None].repeat(3, axis=-1)
        rewards = self._standardised(rewards)
        rewards += settings.return_slope * np.minimum(log_range * actions - self._least_logs, 0)
        weights = batches.weight[..., None].repeat(3, axis=-1)

        # What CPU does to latency is known only from what really happened.
        if not self._encoding.known:
            slo = states[..., CPU, HAS_SLO] > 0
            outcomes, logs = batches.outcomes[slo][:, 0], log_range * batches.action[slo][:, CPU]
            cpu = (outcomes[:, GRANTED][:, CPU] - rule[slo][:, CPU]) / outcomes[:, USUAL][:, CPU]
            actions[slo, CPU] = batches.action[slo][:, CPU]
            # The root is far less noisy, since slots that are merely slow count too.
            lateness = np.sqrt(penalty[slo].clip(min=0))
            rewards[slo, CPU] = -cpu - settings.penalty_weight * lateness - settings.anchor_weight * logs * logs
            weights[slo, CPU] *= penalty[slo] >= 0

        count = len(states)
        return super().update(
            replace(
                batches,
                observation=states[:, :, kept].reshape(count, -1, states.shape[-1]),
                action=actions[..., kept].reshape(count, -1, 1),
                reward=rewards[..., kept].reshape(count, -1),
                weight=weights[..., kept].reshape(count, -1),
            )
        )

    def _counterfactuals(self, states: Floats, rule: Floats, outcomes: Floats, score: Scorer) -> tuple[Floats, Floats]:
        """Actions near the actor's, each scored on its slot's real demand, against the actor's own on that demand."""
        rng, log_range = np.random.default_rng([self._seed, self.updates, 1]), self._encoding.log_range
        actor = Network(self.actor.snapshot(), self._actor_sizes)
        own = np.tanh([actor(batch.reshape(-1, batch.shape[-1]))[:, 0] for batch in states]).reshape(rule.shape)
        nearest, furthest = self._edge.counterfactual_logs
        distances = nearest * (furthest / nearest) ** rng.random(rule.shape)
        actions = (own + distances * rng.standard_normal(rule.shape) / log_range).clip(-1, 1).astype(np.float32)

        def amounts(actions: Floats) -> Floats:
            wanted: Floats = rule * np.exp(np.maximum(log_range * actions, self._least_logs))
            return np.maximum(wanted, outcomes[..., FLOOR])

        # The actor's allocation, and then that with one resource changed at a time.
        kept, changed = self._encoding.resources, amounts(actions)
        tried = outcomes[None].repeat(1 + len(kept), axis=0)
        tried[..., GRANTED] = amounts(own)
        for copy, resource in enumerate(kept, 1):
            tried[copy, ..., GRANTED.start + resource] = changed[..., resource]
        scores, advantages = score(tried), np.zeros_like(rule)
        advantages[..., kept] = np.moveaxis(scores[1:] - scores[0], 0, -1)
        # Bursts and high costs must not drown the other rows. This ignores the slot's own demand, so no optimum moves.
        usual = outcomes[..., USUAL]
        return actions, advantages * np.sqrt(usual / ((rule + usual / 10) * outcomes[..., SHORTFALL_COST, None]))

    def _standardised(self, rewards: Floats) -> Floats:
        self._moments *= (1 - 1 / MOMENT_UPDATES) ** len(rewards)
        self._moments += len(rewards) * np.array([1, rewards.mean(), np.square(rewards, dtype=float).mean()])
        _, mean, square = (self._moments / self._moments[0]).tolist()
        standardised: Floats = (rewards - mean) / (max(square - mean * mean, 0) ** 0.5 + 1e-6)
        return standardised

    def state(self) -> Arrays:
        return super().state() | {"moments": self._moments.copy()}

    def restore(self, state: Arrays) -> None:
        """The critics of format 1 took a whole service. New ones are fitted to its replay before the actor moves."""
        if "moments" not in state:
            state = (
                self.state()
                | {name: state[name] for name in ("actor", "actor_steps", "published")}
                | {"progress": np.array([state["progress"][0], self.log_alpha, 0])}
            )
        super().restore(state)
        self._moments = state["moments"].copy()
