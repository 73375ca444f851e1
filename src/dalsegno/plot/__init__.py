"""Figures for notebooks and papers.

Each function takes tensors, from any device and with or without gradients, or arrays. Its `to` decides the result:
`"figure"` for a matplotlib `Figure`, `"array"` for uint8 `[height, width, 3]`, or a path to write and return.
Nothing goes through pyplot, so no backend is chosen and no figure is kept.
"""

from dalsegno.plot.figures import alignment, comparison, panels, probabilities, spectrogram

__all__ = ["alignment", "comparison", "panels", "probabilities", "spectrogram"]
