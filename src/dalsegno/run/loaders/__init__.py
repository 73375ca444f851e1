"""Resumable loaders: where each step's batch comes from, and how each kind of loader gets back to its position."""
