"""Trains `sac` and `sac-paper`: soft actor-critic with two critics and a tuned temperature.

The networks run in torch. The few sums on their outputs run in NumPy, on the same memory, where each costs a third.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch

from slotwise.backends.policies.sac_actor import (
    ACTIONS,
    LOG_DEVIATION_MIDDLE,
    LOG_DEVIATION_REACH,
    Preset,
    Slope,
    output_for,
)
from slotwise.backends.policies.torch_network import TorchNetwork
from slotwise.controller.core.messages import Arrays, Floats
from slotwise.controller.core.samples import Batches, Scorer

TAU = 0.005
PULL_HALF_LIFE_UPDATES = 500
RETURN_SLOPE = 0.1
ALPHA_RATE = 3e-3
LEAST_ALPHA, GREATEST_ALPHA = 1e-6, 10.0

# For each batch: its observations, and a way to measure the slope that the critics would only estimate.
Rehearsal = Callable[[Batches, Scorer, np.random.Generator], Iterator[tuple[Floats, Slope]]]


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
        noises = rng.standard_normal((2, *batches.action.shape), np.float32)
        shares = batches.weight[..., None] / np.float32(batches.weight.shape[1])
        if self._rehearsal and batches.score:
            rehearsed = self._rehearsal(batches, batches.score, rng)
            for (observation, slope), noise, share in zip(rehearsed, noises[0], shares):
                self._improve_actor(observation, noise, share, slope)
            # No critic was fitted, so the loss is what the replayed allocations cost.
            return -float(batches.reward.mean())

        observations, successors = np.ascontiguousarray(batches.observation), np.ascontiguousarray(batches.follow_up)
        # The critics' inputs, for both of them: what was done, then room for what the actor would do now.
        done = np.concatenate([observations, batches.action * self._preset.action_gain], axis=-1)[:, None].repeat(
            2, axis=1
        )
        self._inputs = np.empty_like(done[0])
        for index, (observation, share) in enumerate(zip(observations, shares)):
            goal = batches.reward[index, :, None]
            if self._preset.gamma:
                goal = goal + self._preset.gamma * self._soft_value(successors[index], noises[1, index])
            error = self.critics(torch.from_numpy(done[index])).numpy() - goal
            self.critics.backward(torch.from_numpy(error * share))
            self.critics.adam(self._preset.critic_rate)
            if self._preset.gamma:
                self.targets.flat.lerp_(self.critics.flat, TAU)
            self._inputs[..., :-ACTIONS] = observation
            self._improve_actor(observation, noises[0, index], share, self._critics_slope)
        return float((error * error).mean())

    def _draw(self, observation: Floats, noise: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Actions, the slope of tanh at them, the random part before tanh, the bent outputs, and minus log π."""
        outputs = self.actor(torch.from_numpy(observation.reshape(-1, self._preset.actor_sizes[0]))).numpy()
        outputs = outputs.reshape(-1, ACTIONS, 2)
        bent = np.tanh(outputs[..., 1])
        deviation = np.exp(LOG_DEVIATION_REACH * bent + LOG_DEVIATION_MIDDLE)
        stray = deviation * noise
        actions = np.tanh(outputs[..., 0] + stray)
        squash = 1 - actions * actions
        # Less the constant log √(2πe), so that on average this is the logarithm of the action's deviation.
        surprisal = np.log(deviation * (squash + 1e-6)) + (noise * noise - 1) / 2
        return actions, squash, stray, bent, surprisal

    def _soft_value(self, observation: Floats, noise: Floats) -> Floats:
        actions, *_, surprisal = self._draw(observation, noise)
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
        first, second = self.critics.input_slope(torch.from_numpy(lesser)).numpy()[..., -ACTIONS:]
        slope: Floats = (first + second) * self._preset.action_gain
        if pull := self._preset.first_pull:
            slope -= pull * 0.5 ** (self._updates / PULL_HALF_LIFE_UPDATES) * actions
        return slope

    def _improve_actor(self, observation: Floats, noise: Floats, share: Floats, slope: Slope) -> None:
        """One step down the loss alpha log π - Q, and one for the temperature."""
        preset, alpha = self._preset, math.exp(self._log_alpha)
        actions, squash, stray, bent, surprisal = self._draw(observation, noise)
        slopes = np.empty((*actions.shape, 2), np.float32)
        gain = slope(actions)
        if preset.one_sided:
            gain = np.where(actions < 0, np.maximum(gain, RETURN_SLOPE), gain)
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
