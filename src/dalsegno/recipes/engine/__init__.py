"""The recipe engine: configuring, training, loading and exporting any registered recipe."""
