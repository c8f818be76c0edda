"""Policies. A module that imports torch ends in `_trainer`, and loads in the learner only."""
