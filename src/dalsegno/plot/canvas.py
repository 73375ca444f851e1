"""What all figures share: converting arrays, drawing a heat map, and returning or saving the result."""

import functools
import io
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from dalsegno import files
from dalsegno.errors import DataError

Grid = NDArray[np.float32]

_CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "WenQuanYi Zen Hei")


class _NotebookFigure(Figure):
    """A `Figure` that a notebook can display. A plain one is displayed only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        stream = io.BytesIO()
        self.savefig(stream, format="png")
        return stream.getvalue()


def as_array(data: Any) -> Grid:
    """A float32 NumPy copy of a tensor or array, which must not be empty."""
    array = np.array(data.detach().cpu().float().numpy() if hasattr(data, "detach") else data, np.float32)
    if not array.size:
        raise DataError(f"There is nothing to plot in an array of shape {list(array.shape)}.")
    return array


def as_grid(data: Any, axes: str) -> Grid:
    """A two-dimensional copy, without leading axes of one. `axes` names them in the error."""
    array = as_array(data)
    if array.ndim < 2 or array.size != array.shape[-2] * array.shape[-1]:
        raise DataError(f"This plot takes one {axes}, not shape {list(array.shape)}. Pick one item of a batch: x[0].")
    return array.reshape(array.shape[-2:])


def new_figure(
    rows: int, columns: int, size: tuple[float, float], title: str | None, **options: Any
) -> tuple[Figure, list[Axes]]:
    """Create a figure, and return it with its axes."""
    figure = _NotebookFigure(size, 100, layout="constrained")
    FigureCanvasAgg(figure)
    if title:
        figure.suptitle(title, **text_options())
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


@functools.cache
def text_options() -> dict[str, Any]:
    """Options for users' words: no formulas between dollar signs, and a font with hanzi if there is one."""
    installed = set(font_manager.get_font_names())
    return {"parse_math": False, "fontfamily": ["sans-serif", *(name for name in _CJK_FONTS if name in installed)]}


def draw_heat_map(axes: Axes, grid: Grid, vmin: float | None, vmax: float | None, colormap: str = "magma") -> AxesImage:
    """Draw a heat map with the first row at the bottom."""
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True))
    return axes.imshow(grid, colormap, aspect="auto", origin="lower", interpolation="nearest", vmin=vmin, vmax=vmax)


def output_figure(figure: Figure, to: files.StrPath) -> Any:
    """Return the figure or its pixels, or save it and return the path, as `to` asks."""
    if to == "figure":
        return figure
    if to == "array":
        canvas = FigureCanvasAgg(figure)
        canvas.draw()  # type: ignore[no-untyped-call]
        return np.array(canvas.buffer_rgba())[..., :3].copy()  # type: ignore[no-untyped-call]
    path, formats = Path(to), figure.canvas.get_supported_filetypes()
    if (file_format := path.suffix[1:].lower()) not in formats:
        raise DataError(f"to= must be 'figure', 'array', or a path that ends like .png, .pdf or .svg; not '{to}'.")
    files.make_folder(path.parent)
    with files.atomic_write(path, durable=False) as temp:
        figure.savefig(temp, format=file_format)
    return path
