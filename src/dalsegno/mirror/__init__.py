"""A copy of a run in object storage, from which a bare machine resumes. Nothing here imports torch."""
