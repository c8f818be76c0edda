"""Stable-Baselines3's DQN in the first paper's setting: python examples/train_sb3.py [STEPS [FILE.onnx]]

Serve the file with `slotwise serve --policy onnx:FILE.onnx`. Exporting needs the package onnx.
"""

import sys

import gymnasium
import torch
from stable_baselines3 import DQN

env = gymnasium.make("slotwise.simulator.gym:Slicing-v0", scenario="slicing-paper", episode_slots=2000)
model = DQN("MlpPolicy", env, policy_kwargs={"net_arch": [64, 32]}, buffer_size=100_000, seed=0)
model.learn(int(sys.argv[1]) if sys.argv[1:] else 50_000)

inputs, info = env.reset(seed=1)
if sys.argv[2:]:
    # The Q-network will do: the service takes the best action. For SAC, export `model.policy.actor`'s mean action.
    torch.onnx.export(model.policy.q_net, (torch.tensor(inputs[None]),), sys.argv[2], dynamo=False)
while not info:
    inputs, _, _, _, info = env.step(model.predict(inputs, deterministic=True)[0])
print(f"lost {info['figures']['lost']} of {info['figures']['offered']} packets")
