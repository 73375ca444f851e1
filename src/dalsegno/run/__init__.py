"""The run: its folder, its loop, and resuming it exactly."""
