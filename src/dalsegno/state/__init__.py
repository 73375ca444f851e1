"""Model state that needs no run: saving and restoring objects, moving averages and warm starts."""
