"""What is kept on disk. docs/operations.md describes the formats."""
