"""DQN and SAC, on arrays alone. `actors` and `agents` run on the slot path; the rest loads torch, in the learner."""
