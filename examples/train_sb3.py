"""Stable-Baselines3's DQN in the first paper's setting: python examples/train_sb3.py [STEPS]"""

import sys

import gymnasium
from stable_baselines3 import DQN

env = gymnasium.make("slotwise.simulator.gym:Slicing-v0", scenario="slicing-paper", episode_slots=2000)
model = DQN("MlpPolicy", env, policy_kwargs={"net_arch": [64, 32]}, buffer_size=100_000, seed=0)
model.learn(int(sys.argv[1]) if sys.argv[1:] else 50_000)

inputs, info = env.reset(seed=1)
while not info:
    inputs, _, _, _, info = env.step(model.predict(inputs, deterministic=True)[0])
print(f"lost {info['figures']['lost']} of {info['figures']['offered']} packets")
