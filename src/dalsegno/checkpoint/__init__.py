"""Checkpoints on disk: their format, how they are published and pruned, and how they are found."""
