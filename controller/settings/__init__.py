"""What an operator can set, as validated models."""
