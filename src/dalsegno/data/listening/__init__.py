"""`check --listen`: hearing each clip with a speech recogniser, and ranking the clips by what is wrong."""
