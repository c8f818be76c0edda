"""Many simulated runs at once: which to make, where to make them, and what they show."""
