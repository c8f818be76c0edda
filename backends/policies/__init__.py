"""Policies. A module that imports torch ends in `_trainer`, or is `torch_network`, and loads in the learner only."""
