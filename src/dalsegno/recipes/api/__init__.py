"""The recipe interface: what a recipe declares, and what the engine hands it."""
