"""What all figures share: taking any kind of array, drawing a heat map, and delivering the result."""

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

_WITH_CHINESE = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "WenQuanYi Zen Hei")


class _Shown(Figure):
    """A notebook shows a plain `Figure` only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        stream = io.BytesIO()
        self.savefig(stream, format="png")
        return stream.getvalue()


def as_array(data: Any) -> Grid:
    """A float32 copy."""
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


def start(
    rows: int, columns: int, size: tuple[float, float], title: str | None, **options: Any
) -> tuple[Figure, list[Axes]]:
    """A figure and its axes."""
    figure = _Shown(size, 100, layout="constrained")
    FigureCanvasAgg(figure)
    if title:
        figure.suptitle(title, **as_text())
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


@functools.cache
def as_text() -> dict[str, Any]:
    """Options for users' words: no formulas between dollar signs, and a font with hanzi if there is one."""
    installed = set(font_manager.get_font_names())
    return {"parse_math": False, "fontfamily": ["sans-serif", *(name for name in _WITH_CHINESE if name in installed)]}


def heat_map(axes: Axes, grid: Grid, low: float | None, high: float | None, colours: str = "magma") -> AxesImage:
    """With the first row at the bottom."""
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True))
    return axes.imshow(grid, colours, aspect="auto", origin="lower", interpolation="nearest", vmin=low, vmax=high)


def deliver(figure: Figure, to: files.StrPath) -> Any:
    """The figure, its pixels, or the path of its file."""
    if to == "figure":
        return figure
    if to == "array":
        canvas = FigureCanvasAgg(figure)
        canvas.draw()  # type: ignore[no-untyped-call]
        return np.array(canvas.buffer_rgba())[..., :3].copy()  # type: ignore[no-untyped-call]
    path, kinds = Path(to), figure.canvas.get_supported_filetypes()
    if (kind := path.suffix[1:].lower()) not in kinds:
        raise DataError(f"to= must be 'figure', 'array', or a path that ends like .png, .pdf or .svg; not '{to}'.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path, durable=False) as draft:
        figure.savefig(draft, format=kind)
    return path
