"""The plotting functions: spectrograms, comparisons, panels, alignments and probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dalsegno.errors import DataError
from dalsegno.files import StrPath
from dalsegno.plot import canvas

_SPECTROGRAM_AXES = "[bins, frames]"


def spectrogram(
    values: Any,
    *,
    title: str | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    to: StrPath = "figure",
) -> Any:
    """Draw a spectrogram with its low bins at the bottom, and a colour bar.

    Args:
        values: A tensor or array `[bins, frames]`.
        title: The text above the figure.
        vmin: The value at the bottom of the colour scale. The default is the lowest value.
        vmax: The value at its top. The default is the highest value.
        to: `"figure"` returns a matplotlib figure, `"array"` its pixels, and a path writes that file.
    """
    grid = canvas.as_grid(values, _SPECTROGRAM_AXES)
    figure, (axes,) = canvas.new_figure(1, 1, (10, 2.4 if title else 2), title)
    figure.colorbar(canvas.draw_heat_map(axes, grid, vmin, vmax), pad=0.01)
    axes.set(xlabel="Frame", ylabel="Bin")
    return canvas.output_figure(figure, to)


def comparison(
    output: Any,
    target: Any,
    *,
    title: str | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    to: StrPath = "figure",
) -> Any:
    """Draw a target spectrogram, a model's output and their absolute difference, one below the other.

    Args:
        output: A tensor or array `[bins, frames]`.
        target: What the output should be. Its length may differ.
        title: The text above the figure.
        vmin: The value at the bottom of the colour scale. The default is the target's lowest value.
        vmax: The value at its top. The default is the target's highest value.
        to: `"figure"` returns a matplotlib figure, `"array"` its pixels, and a path writes that file.
    """
    output_grid, target_grid = canvas.as_grid(output, _SPECTROGRAM_AXES), canvas.as_grid(target, _SPECTROGRAM_AXES)
    if len(output_grid) != len(target_grid):
        raise DataError(
            f"The output has {len(output_grid)} bins and the target {len(target_grid)}. "
            f"Both must be {_SPECTROGRAM_AXES}."
        )
    finite = target_grid[np.isfinite(target_grid)] if np.isfinite(target_grid).any() else np.zeros(1)
    low = float(finite.min()) if vmin is None else vmin
    high = float(finite.max()) if vmax is None else vmax
    shared = min(output_grid.shape[1], target_grid.shape[1])
    with np.errstate(invalid="ignore"):
        error = np.abs(output_grid[:, :shared] - target_grid[:, :shared])
    figure, rows = canvas.new_figure(3, 1, (10, 6), title, sharex=True)
    parts = {"Target": (target_grid, low, high), "Output": (output_grid, low, high), "Error": (error, 0, high - low)}
    for axes, (label, (grid, bottom, top)) in zip(rows, parts.items(), strict=True):
        figure.colorbar(canvas.draw_heat_map(axes, grid, bottom, top), pad=0.01)
        axes.set_ylabel(label)
    rows[-1].set(xlabel="Frame", xlim=(-0.5, max(output_grid.shape[1], target_grid.shape[1]) - 0.5))
    return canvas.output_figure(figure, to)


def panels(
    arrays: Any, *, labels: Sequence[str] | None = None, title: str | None = None, to: StrPath = "figure"
) -> Any:
    """Draw heat maps side by side, each on its own colour scale and with its first row at the bottom.

    Args:
        arrays: A list of two-dimensional tensors or arrays.
        labels: A heading for each of them.
        title: The text above the figure.
        to: `"figure"` returns a matplotlib figure, `"array"` its pixels, and a path writes that file.
    """
    grids = [
        canvas.as_grid(each, "[rows, columns] for each panel")
        for each in _split_into_panels(arrays, labels, panel_ndim=2)
    ]
    figure, columns = canvas.new_figure(1, len(grids), (min(5.5 * len(grids), 22), 4), title)
    for index, (axes, grid) in enumerate(zip(columns, grids, strict=True)):
        figure.colorbar(canvas.draw_heat_map(axes, grid, None, None), pad=0.01)
        axes.set_title(labels[index] if labels else "", **canvas.text_options())
    return canvas.output_figure(figure, to)


def alignment(
    weights: Any, *, tokens: Sequence[str] | None = None, title: str | None = None, to: StrPath = "figure"
) -> Any:
    """Draw attention weights, with time going to the right and the text going up.

    Args:
        weights: A tensor or array `[frames, tokens]`, with values from 0 to 1.
        tokens: The tokens' names, to write along the axis.
        title: The text above the figure.
        to: `"figure"` returns a matplotlib figure, `"array"` its pixels, and a path writes that file.
    """
    grid = canvas.as_grid(weights, "[frames, tokens]").T
    if tokens is not None and len(tokens) != len(grid):
        raise DataError(f"There are {len(tokens)} tokens for weights [frames, tokens] of {list(grid.T.shape)}.")
    figure, (axes,) = canvas.new_figure(1, 1, (7, min(max(4.5, 0.16 * len(tokens or ())), 40)), title)
    figure.colorbar(canvas.draw_heat_map(axes, grid, 0, 1), pad=0.01)
    axes.set(xlabel="Frame", ylabel="Token")
    if tokens is not None:
        axes.set_yticks(range(len(grid)), list(tokens), **canvas.text_options())
    return canvas.output_figure(figure, to)


def probabilities(
    arrays: Any, *, labels: Sequence[str] | None = None, title: str | None = None, to: StrPath = "figure"
) -> Any:
    """Draw probabilities as heat maps from 0 to 1, with a row for each frame and a column for each class.

    Args:
        arrays: A tensor or array `[..., classes]`, or a list of them. All leading axes count as frames.
        labels: A heading for each of them.
        title: The text above the figure.
        to: `"figure"` returns a matplotlib figure, `"array"` its pixels, and a path writes that file.
    """
    grids = [np.atleast_1d(canvas.as_array(each)) for each in _split_into_panels(arrays, labels, panel_ndim=None)]
    figure, rows = canvas.new_figure(len(grids), 1, (5, 5 * len(grids)), title)
    for index, (axes, grid) in enumerate(zip(rows, grids, strict=True)):
        frames = grid.reshape(-1, grid.shape[-1])
        figure.colorbar(canvas.draw_heat_map(axes, frames, 0, 1, "Blues"), pad=0.01)
        ticks = range(0, len(frames), len(frames) // 20 + 1)
        axes.set_yticks(ticks, [f"Frame {tick + 1}" for tick in ticks])
        axes.set_title(labels[index] if labels else "", **canvas.text_options())
    return canvas.output_figure(figure, to)


def _split_into_panels(arrays: Any, labels: Sequence[str] | None, *, panel_ndim: int | None) -> list[Any]:
    """One array for each panel. A single array is one panel, unless it has more axes than `panel_ndim`."""
    found = list(arrays) if isinstance(arrays, list | tuple) or (panel_ndim and arrays.ndim > panel_ndim) else [arrays]
    if not 0 < len(found) <= 64:
        raise DataError(f"A figure takes 1 to 64 panels, not {len(found)}.")
    if labels is not None and (isinstance(labels, str) or len(labels) != len(found)):
        raise DataError(f"labels must be a list with a text for each of the {len(found)} panels.")
    return found
