"""What a run records as it goes: metrics, media, messages and starts."""
