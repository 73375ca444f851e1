"""Fine-tuning within a laptop's means: the published voice stays frozen, and a small adapter is trained."""
