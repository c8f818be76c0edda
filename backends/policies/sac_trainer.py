"""Trains `sac` and `sac-paper`: soft actor-critic with two critics and a tuned temperature.

The networks run in torch. The few sums on their outputs run in NumPy, on the same memory, where each costs a third.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from slotwise.backends.algorithms.torch_network import TorchNetwork
from slotwise.backends.policies.sac_actor import (
    ACTIONS,
    LOG_DEVIATION_MIDDLE,
    LOG_DEVIATION_REACH,
    Preset,
    Slope,
    output_for,
)
from slotwise.controller.core.messages import Arrays, Floats
from slotwise.controller.core.samples import Batches, Scorer

TAU = 0.005
PULL_HALF_LIFE_UPDATES = 500
RETURN_SLOPE = 0.1
ALPHA_RATE = 3e-3
LEAST_ALPHA, GREATEST_ALPHA = 1e-6, 10.0

# For each batch: its observations, and a way to measure the slope that the critics would only estimate.
Rehearsal = Callable[[Batches, Scorer, np.random.Generator], Iterator[tuple[Floats, Slope]]]


class Draw(NamedTuple):
    """Actions that the actor drew, [row, action], with what their gradient needs."""

    actions: Floats
    # The slope of tanh at them, and their random part before tanh.
    squash: Floats
    stray: Floats
    # The output that sets the deviation, after its own tanh.
    bent: Floats
    # Minus log π.
    surprisal: Floats


class SoftActorCritic:
    batch_rows = 64
    replay_rows = 100_000

    def __init__(self, preset: Preset, seed: int, rehearsal: Rehearsal | None = None) -> None:
        """With a `rehearsal`, the critics rest whenever the reward can score allocations that were not tried."""
        self.rows_per_update, self.warmup_rows = preset.rows_per_update, preset.warmup_rows
        self._preset, self._seed, self._rehearsal = preset, seed, rehearsal
        rng = np.random.default_rng(seed)
        self.actor = TorchNetwork(preset.actor_sizes, rng)
        matrix, bias = self.actor.layers[-1]
        matrix.zero_()
        bias.zero_()[:, 1::2] = output_for(preset.target_deviation(0))
        self.critics = TorchNetwork(preset.critic_sizes, rng, copies=2)
        self.targets = TorchNetwork(preset.critic_sizes, rng, copies=2)
        self.targets.flat.copy_(self.critics.flat)
        self._published = self.actor.snapshot()
        self._log_alpha = math.log(preset.first_alpha)
        self._updates = 0

    @torch.inference_mode()
    def update(self, batches: Batches) -> float:
        rng = np.random.default_rng([self._seed, self._updates])
        updates, rows = batches.weight.shape
        shares = batches.weight[..., None] / np.float32(rows)
        if self._rehearsal and batches.score:
            noises = rng.standard_normal(batches.action.shape, np.float32)
            rehearsed = self._rehearsal(batches, batches.score, rng)
            for (observation, slope), noise, share in zip(rehearsed, noises, shares):
                self._improve_actor(self._draw(observation, noise), share, slope)
            # No critic was fitted, so the loss is what the replayed allocations cost.
            return -float(batches.reward.mean())

        preset = self._preset
        # One pass of the actor serves a batch's observations and, after them, their successors.
        states = np.concatenate([batches.observation, batches.follow_up][: 2 if preset.gamma else 1], axis=1)
        noises = rng.standard_normal((updates, states.shape[1], ACTIONS), np.float32)
        # The critics' inputs, for both of them: what was done, then room for what the actor would do now.
        done = np.concatenate([batches.observation, batches.action * preset.action_gain], axis=-1)[:, None].repeat(2, 1)
        self._inputs = np.empty_like(done[0])
        for state, noise, deed, goal, share in zip(states, noises, done, batches.reward[..., None], shares):
            draw = self._draw(state, noise)
            if preset.gamma:
                goal = goal + preset.gamma * self._soft_value(state[rows:], draw.actions[rows:], draw.surprisal[rows:])
            error = self.critics(torch.from_numpy(deed)).numpy() - goal
            self.critics.backward(torch.from_numpy(error * share))
            self.critics.adam(preset.critic_rate)
            if preset.gamma:
                self.targets.flat.lerp_(self.critics.flat, TAU)
            self._inputs[..., :-ACTIONS] = state[:rows]
            self._improve_actor(Draw(*[part[:rows] for part in draw]), share, self._critics_slope)
        return float((error * error).mean())

    def _draw(self, observation: Floats, noise: Floats) -> Draw:
        outputs = self.actor(torch.from_numpy(observation.reshape(-1, self._preset.actor_sizes[0]))).numpy()
        means, widths = outputs.reshape(-1, ACTIONS, 2).transpose(2, 0, 1).copy()
        bent = np.tanh(widths)
        deviation = np.exp(LOG_DEVIATION_REACH * bent + LOG_DEVIATION_MIDDLE)
        stray = deviation * noise
        actions = np.tanh(means + stray)
        squash = 1 - actions * actions
        # Less the constant log √(2πe), so that on average this is the logarithm of the action's deviation.
        surprisal = np.log(deviation * (squash + 1e-6)) + (noise * noise - 1) / 2
        return Draw(actions, squash, stray, bent, surprisal)

    def _soft_value(self, observation: Floats, actions: Floats, surprisal: Floats) -> Floats:
        self._inputs[..., :-ACTIONS], self._inputs[..., -ACTIONS:] = observation, actions * self._preset.action_gain
        first, second = self.targets(torch.from_numpy(self._inputs)).numpy()
        value: Floats = np.minimum(first, second) + math.exp(self._log_alpha) * surprisal.sum(axis=1, keepdims=True)
        return value

    def _critics_slope(self, actions: Floats) -> Floats:
        self._inputs[..., -ACTIONS:] = actions * self._preset.action_gain
        values = self.critics(torch.from_numpy(self._inputs)).numpy()
        lesser = np.empty_like(values)
        lesser[0] = values[0] <= values[1]
        lesser[1] = 1 - lesser[0]
        first, second = self.critics.input_gradient(torch.from_numpy(lesser)).numpy()[..., -ACTIONS:]
        slope: Floats = (first + second) * self._preset.action_gain
        if pull := self._preset.first_pull:
            slope -= pull * 0.5 ** (self._updates / PULL_HALF_LIFE_UPDATES) * actions
        return slope

    def _improve_actor(self, draw: Draw, share: Floats, slope: Slope) -> None:
        """One step down the loss alpha log π - Q, and one for the temperature."""
        preset, alpha = self._preset, math.exp(self._log_alpha)
        actions, squash, stray, bent, surprisal = draw
        slopes = np.empty((*actions.shape, 2), np.float32)
        gain = slope(actions)
        gain = np.where(np.logical_and(actions < 0, preset.one_sided), np.maximum(gain, RETURN_SLOPE), gain)
        slopes[..., 0] = in_mean = (2 * alpha * actions - gain * squash) * share
        slopes[..., 1] = (in_mean * stray - alpha * share) * (LOG_DEVIATION_REACH * (1 - bent * bent))
        self.actor.backward(torch.from_numpy(slopes.reshape(-1, preset.actor_sizes[-1])))
        self.actor.adam(preset.actor_rate)

        lacking = math.log(preset.target_deviation(self._updates)) - float(surprisal.sum()) / surprisal.size
        if math.isfinite(lacking):
            self._log_alpha += ALPHA_RATE * min(max(4 * lacking, -1), 1)
            self._log_alpha = min(max(self._log_alpha, math.log(LEAST_ALPHA)), math.log(GREATEST_ALPHA))
        self._updates += 1
        if self._updates % preset.publish_every_updates == 0:
            self._published = self.actor.snapshot()

    def weights(self) -> Arrays:
        return {"actor": self._published.copy()}

    def adopt(self, weights: Arrays) -> None:
        self.actor.adopt(weights["actor"])
        self._published = self.actor.snapshot()
        if not (self.critics.flat.isfinite().all() and self.targets.flat.isfinite().all()):
            fresh = TorchNetwork(self._preset.critic_sizes, np.random.default_rng(self._seed), copies=2).snapshot()
            self.critics.adopt(fresh)
            self.targets.adopt(fresh)

    def state(self) -> Arrays:
        return {
            **self.actor.state("actor"),
            **self.critics.state("critics"),
            "targets": self.targets.snapshot(),
            "published": self.weights()["actor"],
            "progress": np.array([self._updates, self._log_alpha]),
        }

    def restore(self, state: Arrays) -> None:
        self.adopt({"actor": state["published"]})
        self.actor.restore(state, "actor")
        self.critics.restore(state, "critics")
        self.targets.adopt(state["targets"])
        self._updates, self._log_alpha = int(state["progress"][0]), float(state["progress"][1])
