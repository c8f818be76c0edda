"""PPO in plain torch, learning online: `--policy ppo` on an edge node, or `ppo:shares` on a slicing cell.

The actor runs on the slot path, in NumPy. The trainer runs in the learner, and only that imports torch.
"""

import numpy as np

from slotwise.controller import Agent, InputError, TorchTrainer

GAMMA, CLIP, EPOCHS, HIDDEN = 0.5, 0.2, 8, 32


class Ppo(Agent):
    def __init__(self, context):
        super().__init__(context, context.encoding(context.argument), on_policy=True)
        if self.space.discrete:
            raise InputError("ppo needs continuous actions, as in ppo:shares")
        self.actor = GaussianActor(context.seed)

    def trainer(self):
        return PpoTrainer(self.inputs, self.space.actions, self.seed)


class GaussianActor:
    def __init__(self, seed):
        self.rng, self.weights = np.random.default_rng(seed), None

    def load(self, weights):
        self.weights = weights

    def act(self, features, explore):
        if (w := self.weights) is None:
            return None  # The rule decides.
        hidden = np.tanh(np.asarray(features) @ w["mean.0.weight"].T + w["mean.0.bias"])
        mean = hidden @ w["mean.2.weight"].T + w["mean.2.bias"]
        noise = np.exp(w["log_std"]) * self.rng.standard_normal(mean.shape)
        return (mean + noise * np.reshape(explore, (-1, 1))).clip(-1, 1)


class PpoTrainer(TorchTrainer):
    on_policy = True

    def __init__(self, inputs, actions, seed):
        import torch
        from torch import nn

        torch.set_num_threads(1)
        torch.manual_seed(seed)
        net = nn.Module()
        net.mean = nn.Sequential(nn.Linear(inputs, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, actions))
        net.value = nn.Sequential(nn.Linear(inputs, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 1))
        net.log_std = nn.Parameter(torch.full((actions,), -2.0))
        nn.init.zeros_(net.mean[2].weight)
        nn.init.zeros_(net.mean[2].bias)
        super().__init__(net, torch.optim.Adam(net.parameters(), 2e-3))

    def update(self, batches):
        """One batch, of rows that the latest weights made."""
        import torch

        net = self.module
        state, action, reward = (
            torch.tensor(part[0]) for part in (batches.observation, batches.action, batches.reward)
        )
        next_state = torch.tensor(batches.follow_up[0, :, : state.shape[1]])

        def log_prob():
            return torch.distributions.Normal(net.mean(state), net.log_std.exp()).log_prob(action).sum(1)

        with torch.no_grad():
            td_target = reward + GAMMA * net.value(next_state)[:, 0]
            advantage = td_target - net.value(state)[:, 0]
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
            old_log_prob = log_prob()
        for _ in range(EPOCHS):
            ratio = (log_prob() - old_log_prob).exp()
            policy_loss = -torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage).mean()
            loss = policy_loss + torch.nn.functional.smooth_l1_loss(net.value(state)[:, 0], td_target)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        return loss.item()
