"""Soft actor-critic with two critics and a tuned temperature (Haarnoja et al., 2018). The learner owns the replay.

The networks run in torch. The few sums on their outputs run in NumPy, on the same memory, where each costs a third.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from slotwise.backends.algorithms.actors import LOG_STD_MIDDLE, LOG_STD_RANGE
from slotwise.backends.algorithms.settings import SacSettings
from slotwise.backends.algorithms.torch_network import TorchNetwork
from slotwise.controller.core.messages import Arrays, Floats
from slotwise.controller.core.samples import Batches


class Sampled(NamedTuple):
    """Actions that the actor drew, [row, action], with what the reparameterised gradient needs."""

    action: Floats
    log_prob: Floats
    # The random part of the action before tanh, and log std on its scale from -1 to 1.
    noise: Floats
    scaled_log_std: Floats


class Sac:
    def __init__(
        self, actor_sizes: Sequence[int], critic_sizes: Sequence[int], actions: int, settings: SacSettings, seed: int
    ) -> None:
        """An actor with fewer outputs than the `actions` need takes each equal part of a row by itself."""
        self.settings = settings
        self.batch_rows, self.rows_per_update = settings.batch_rows, settings.rows_per_update
        self.warmup_rows, self.replay_rows = settings.warmup_rows, settings.replay_rows
        rng = np.random.default_rng(seed)
        self.actor = TorchNetwork(actor_sizes, rng)
        matrix, bias = self.actor.layers[-1]
        matrix.zero_()
        bias.zero_()[:, 1::2] = math.atanh((math.log(settings.first_std) - LOG_STD_MIDDLE) / LOG_STD_RANGE)
        self.critics = TorchNetwork(critic_sizes, rng, copies=2)
        self.targets = TorchNetwork(critic_sizes, rng, copies=2)
        self.targets.flat.copy_(self.critics.flat)
        self.log_alpha = math.log(settings.first_alpha)
        self.updates = self._critic_updates = 0
        self._actor_sizes, self._actions, self._seed = actor_sizes, actions, seed
        self._first_critics = self.critics.snapshot()
        self._published = self.actor.snapshot()

    @torch.inference_mode()
    def update(self, batches: Batches) -> float:
        settings, (count, rows, inputs) = self.settings, batches.observation.shape
        # One pass of the actor serves a batch's states and, after them, the next states.
        both = batches.observation
        if settings.gamma:
            both = np.concatenate([both, batches.follow_up[..., :inputs]], axis=1)
        rng = np.random.default_rng([self._seed, self.updates])
        noises = rng.standard_normal((count, both.shape[1], self._actions), np.float32)
        rewards = batches.reward[..., None] * np.float32(settings.reward_scale)
        weights = batches.weight[..., None] / np.float32(rows)
        for states, noise, action, td_target, weight in zip(both, noises, batches.action, rewards, weights):
            batches.give_way()
            alpha, sampled = math.exp(self.log_alpha), self._sample(states, noise)
            if settings.gamma:
                next_q = self._q(self.targets, states[rows:], sampled.action[rows:])
                next_value = np.minimum(*next_q) - alpha * sampled.log_prob[rows:].sum(axis=1, keepdims=True)
                td_target = td_target + settings.gamma * next_value
            td_error = self._q(self.critics, states[:rows], action) - td_target
            self.critics.backward(torch.from_numpy(td_error * weight))
            self.critics.adam(settings.critic_learning_rate)
            self.targets.flat.lerp_(self.critics.flat, settings.tau)
            self._critic_updates += 1

            if self._critic_updates > settings.critic_warmup_updates:
                sampled = Sampled(*[part[:rows] for part in sampled])
                self._step_actor(sampled, self._q_gradient(states[:rows], sampled.action), alpha, weight)
                self._step_temperature(-float(sampled.log_prob.sum()) / sampled.log_prob.size)
            self.updates += 1
            if self.updates % settings.publish_every_updates == 0:
                self._published = self.actor.snapshot()
        return float((td_error * td_error).mean())

    def _sample(self, states: Floats, noise: Floats) -> Sampled:
        outputs = self.actor(torch.from_numpy(states.reshape(-1, self._actor_sizes[0]))).numpy()
        mean, raw_log_std = outputs.reshape(-1, self._actions, 2).transpose(2, 0, 1).copy()
        scaled_log_std = np.tanh(raw_log_std)
        std = np.exp(LOG_STD_RANGE * scaled_log_std + LOG_STD_MIDDLE)
        action = np.tanh(mean + (scaled_noise := std * noise))
        log_prob = -np.log(std * (1.000001 - action * action)) - (noise * noise + math.log(math.tau)) / 2
        return Sampled(action, log_prob, scaled_noise, scaled_log_std)

    def _q(self, critics: TorchNetwork, states: Floats, actions: Floats) -> Floats:
        """[critic, row, 1]"""
        inputs = np.empty((2, len(states), states.shape[1] + self._actions), np.float32)
        inputs[..., : -self._actions], inputs[..., -self._actions :] = states, actions * self.settings.action_scale
        q: Floats = critics(torch.from_numpy(inputs)).numpy()
        return q

    def _q_gradient(self, states: Floats, actions: Floats) -> Floats:
        """Of the lesser critic, in the actions."""
        q = self._q(self.critics, states, actions)
        lesser = np.empty_like(q)
        lesser[0] = q[0] <= q[1]
        lesser[1] = 1 - lesser[0]
        first, second = self.critics.input_gradient(torch.from_numpy(lesser)).numpy()[..., -self._actions :]
        gradient: Floats = (first + second) * self.settings.action_scale
        return gradient

    def _step_actor(self, sampled: Sampled, q_gradient: Floats, alpha: float, weight: Floats) -> None:
        """Down the gradient of alpha log π - Q, in the actor's two outputs for each action."""
        action, _, noise, scaled_log_std = sampled
        gradient = np.empty((*action.shape, 2), np.float32)
        gradient[..., 0] = in_mean = (2 * alpha * action - q_gradient * (1 - action * action)) * weight
        gradient[..., 1] = (in_mean * noise - alpha * weight) * (LOG_STD_RANGE * (1 - scaled_log_std * scaled_log_std))
        self.actor.backward(torch.from_numpy(gradient.reshape(-1, self._actor_sizes[-1])))
        self.actor.adam(self.settings.actor_learning_rate)

    def _step_temperature(self, entropy: float) -> None:
        settings = self.settings
        if math.isfinite(entropy):
            least, greatest = map(math.log, settings.alpha_bounds)
            step = settings.alpha_learning_rate * min(max(4 * (settings.target_entropy - entropy), -1), 1)
            self.log_alpha = min(max(self.log_alpha + step, least), greatest)

    def weights(self) -> Arrays:
        return {"actor": self._published.copy(), "updates": np.array([self.updates])}

    def adopt(self, weights: Arrays) -> None:
        self.actor.adopt(weights["actor"])
        self._published = self.actor.snapshot()
        self.updates = max(self.updates, int(weights.get("updates", [self.settings.rule_updates])[0]))
        if not (self.critics.flat.isfinite().all() and self.targets.flat.isfinite().all()):
            self.critics.adopt(self._first_critics)
            self.targets.adopt(self._first_critics)
            self._critic_updates = 0

    def state(self) -> Arrays:
        return {
            **self.actor.state("actor"),
            **self.critics.state("critics"),
            "targets": self.targets.snapshot(),
            "published": self._published.copy(),
            "progress": np.array([self.updates, self.log_alpha, self._critic_updates]),
        }

    def restore(self, state: Arrays) -> None:
        self.adopt({"actor": state["published"]})
        self.actor.restore(state, "actor")
        self.critics.restore(state, "critics")
        self.targets.adopt(state["targets"])
        # Format 1 had no count of the critics' own.
        updates, self.log_alpha, *critic_updates = state["progress"].tolist()
        self.updates, self._critic_updates = int(updates), int([*critic_updates, updates][0])
