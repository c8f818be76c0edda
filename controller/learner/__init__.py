"""The learner: paid samples go in and versioned weights come out."""
