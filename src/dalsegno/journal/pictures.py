"""Arrays as palette PNGs, which take milliseconds where a plotting library takes a tenth of a second."""

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Dark violet through red to pale yellow, rising steadily in lightness. Colour 255 is the gap between panels.
_STOPS = np.array([(2, 2, 10), (62, 18, 112), (150, 42, 124), (232, 88, 92), (252, 170, 110), (252, 250, 196)])
_RAMP = [np.interp(np.arange(255), np.linspace(0, 254, len(_STOPS)), channel) for channel in _STOPS.T]
_PALETTE = np.stack(_RAMP, 1).round().astype(np.uint8).tobytes() + bytes([128, 128, 128])
_GAP = 255
_MAX_WIDTH = 4096


def spectrogram(
    output: NDArray[Any], target: NDArray[Any] | None = None, *, scale: tuple[float, float] | None = None
) -> tuple[bytes, tuple[float, float]]:
    """A PNG with low bins at the bottom, and the values at the ends of its colour scale.

    With a target, the panels from the top are target, output and absolute error. The target alone sets
    the scale, so that pictures of one sample can be compared across steps.
    """
    reference = output if target is None else target
    finite = reference[np.isfinite(reference)]
    low, high = scale or ((float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0))
    high = high if high > low else low + 1
    panels = [output]
    with np.errstate(invalid="ignore", over="ignore"):
        if target is not None:
            shared = min(output.shape[1], target.shape[1])
            panels = [target, output, np.abs(output[:, :shared] - target[:, :shared]) + low]
        shades = [
            np.nan_to_num(((panel[::-1] - low) * (254 / (high - low))).round().clip(0, 254), nan=_GAP)
            for panel in panels
        ]
    bins, width = len(output), max(panel.shape[1] for panel in panels)
    canvas = np.full((len(panels) * (bins + 2) - 2, width), _GAP, np.uint8)
    for index, shade in enumerate(shades):
        canvas[index * (bins + 2) :][:bins, : shade.shape[1]] = shade
    image = Image.fromarray(canvas[:, :: -(-width // _MAX_WIDTH)])
    image.putpalette(_PALETTE)
    return _png(image), (low, high)


def grid(images: NDArray[Any]) -> bytes:
    """A PNG of `[batch, height, width, channels]` in [0, 1], in rows, with gaps between them."""
    count, height, width, channels = images.shape
    columns = math.ceil(math.sqrt(count))
    canvas = np.full((-(-count // columns) * (height + 2) - 2, columns * (width + 2) - 2, channels), 128, np.uint8)
    for index, image in enumerate(images):
        top, left = index // columns * (height + 2), index % columns * (width + 2)
        canvas[top : top + height, left : left + width] = np.rint(np.nan_to_num(image).clip(0, 1) * 255)
    return _png(Image.fromarray(canvas[..., 0] if channels == 1 else canvas))


def _png(image: Image.Image) -> bytes:
    stream = io.BytesIO()
    image.save(stream, "PNG", compress_level=1)
    return stream.getvalue()
