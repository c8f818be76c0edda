"""Rewards: how good an outcome was."""
