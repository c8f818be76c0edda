"""What the service, the learner and their callers share on the network: messages, channels, listeners and access."""
