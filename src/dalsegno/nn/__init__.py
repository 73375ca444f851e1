"""Discriminators and losses that the recipes share. None of them is public."""

__all__: list[str] = []
