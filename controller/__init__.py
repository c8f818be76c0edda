"""The core, the two problems, the learner, and the service and client around them."""
