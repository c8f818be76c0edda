"""A simulated cell for the quota problem: UEs, their traffic and channels, and a scheduler that runs every ms."""
