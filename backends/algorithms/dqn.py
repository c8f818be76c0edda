"""DQN (Mnih et al., 2015), with the double-Q target of van Hasselt et al. (2016). The learner owns the replay."""

from collections.abc import Sequence

import numpy as np
import torch

from slotwise.backends.algorithms.settings import DqnSettings
from slotwise.backends.algorithms.torch_network import TorchNetwork, tensor
from slotwise.controller.core.messages import Arrays
from slotwise.controller.core.samples import Batches


class Dqn:
    def __init__(self, sizes: Sequence[int], settings: DqnSettings, seed: int) -> None:
        self.settings = settings
        self.batch_rows, self.rows_per_update = settings.batch_rows, settings.rows_per_update
        self.warmup_rows, self.replay_rows = settings.warmup_rows, settings.replay_rows
        self.q = TorchNetwork(sizes, np.random.default_rng(seed))
        self.target = TorchNetwork(sizes, np.random.default_rng(seed))
        self.updates = 0
        self._inputs, self._actions = sizes[0], sizes[-1]
        self._last_decay = settings.last_learning_rate / settings.first_learning_rate
        self._not_rule = (torch.arange(sizes[-1]) != settings.rule_action).float()

    @torch.inference_mode()
    def update(self, batches: Batches) -> float:
        settings, delta = self.settings, self.settings.huber_delta
        states, next_states = tensor(batches.observation), tensor(batches.follow_up[..., : self._inputs])
        actions = tensor(batches.action).long().clamp_(0, self._actions - 1)
        rewards = tensor(batches.reward[..., None]) * settings.reward_scale
        weights = tensor(batches.weight[..., None]) / batches.weight.shape[1]
        for state, action, reward, next_state, weight in zip(states, actions, rewards, next_states, weights):
            batches.give_way()
            next_action = self.q(next_state).argmax(1, keepdim=True)
            td_target = reward.add(self.target(next_state).gather(1, next_action), alpha=settings.gamma)
            q_values = self.q(state)
            td_error = q_values.gather(1, action).sub_(td_target)
            # The gradient of the Huber loss is the error, clipped.
            gradient = torch.zeros_like(q_values).scatter_(1, action, td_error.clamp(-delta, delta))
            decay = max(1 / (1 + self.updates / settings.rate_halved_updates), self._last_decay)
            if settings.margin_weight:
                margin_weight = settings.margin_weight * decay * float(reward.std())
                rival_action = q_values.add_(self._not_rule, alpha=settings.margin).argmax(1, keepdim=True)
                gradient.scatter_add_(1, rival_action, torch.full_like(td_error, margin_weight))
                gradient[:, settings.rule_action] -= margin_weight
            self.q.backward(gradient.mul_(weight))
            self.q.adam(settings.first_learning_rate * decay)
            self.updates += 1
            if self.updates % settings.target_every_updates == 0:
                self.target.flat.copy_(self.q.flat)
        self.target.forget()
        return float(torch.nn.functional.huber_loss(td_error, torch.zeros_like(td_error), delta=delta))

    def weights(self) -> Arrays:
        settings = self.settings
        epsilon = max(settings.first_epsilon * (1 - self.updates / settings.exploring_updates), settings.last_epsilon)
        return {"q": self.q.snapshot(), "epsilon": np.array([epsilon], np.float32), "updates": np.array([self.updates])}

    def adopt(self, weights: Arrays) -> None:
        self.q.adopt(weights["q"])
        self.target.adopt(weights["q"])
        # Format 1 of `dqn-paper` has no count, but its epsilon tells how far exploration had come.
        explored = (1 - weights["epsilon"]) * self.settings.exploring_updates
        self.updates = max(self.updates, round(float(weights.get("updates", explored)[0])))

    def state(self) -> Arrays:
        return {**self.q.state("q"), "target": self.target.snapshot(), "updates": np.array([self.updates])}

    def restore(self, state: Arrays) -> None:
        self.q.restore(state, "q")
        self.target.adopt(state["target"])
        self.updates = int(state["updates"][0])
