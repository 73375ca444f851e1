"""Arrays as palette PNGs, which take milliseconds where a plotting library takes a tenth of a second."""

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

# Dark violet through red to pale yellow, rising steadily in lightness. Colour 255 is the gap between panels.
_STOPS = np.array([(2, 2, 10), (62, 18, 112), (150, 42, 124), (232, 88, 92), (252, 170, 110), (252, 250, 196)])
_GRADIENT = [np.interp(np.arange(255), np.linspace(0, 254, len(_STOPS)), channel) for channel in _STOPS.T]
_PALETTE = np.stack(_GRADIENT, 1).round().astype(np.uint8).tobytes() + bytes([128, 128, 128])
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
    return _encode_png(image), (low, high)


def alignment(weights: NDArray[Any]) -> bytes:
    """A PNG of attention `[frames, tokens]` with its axes. The largest weight is the brightest, however small it is."""
    width, height, left, top = 512, 192, 44, 18
    shown = np.nan_to_num(weights, posinf=0).clip(0)
    peak = float(shown.max())
    for axis, size in enumerate((width, height)):  # Each pixel has the largest of its weights, so a thin path stays.
        shown = np.maximum.reduceat(shown, np.arange(size) * shown.shape[axis] // size, axis)
    shades = np.sqrt(shown.T[::-1] / (peak or 1)) * 254
    image = Image.new("P", (left + width + 8, top + height + 30), 0)
    image.paste(Image.fromarray(shades.round().astype(np.uint8)), (left, top))
    image.putpalette(_PALETTE)
    draw, light, (frames, tokens) = ImageDraw.Draw(image), 254, weights.shape
    draw.rectangle((left - 1, top - 1, left + width, top + height), outline=_GAP)
    for share in (0, 0.5, 1):
        frame, token = f"{round(share * frames):,}", f"{round(share * tokens):,}"
        draw.text((left + share * (width - draw.textlength(frame)), top + height + 3), frame, light)
        draw.text((left - 5 - draw.textlength(token), top + (1 - share) * (height - 11)), token, light)
    title = f"largest weight {peak:.2g}"
    draw.text((4, 2), "Token", light)
    draw.text((left + width - draw.textlength(title), 2), title, light)
    draw.text((left + (width - draw.textlength("Frame")) / 2, top + height + 15), "Frame", light)
    return _encode_png(image)


def grid(images: NDArray[Any]) -> bytes:
    """A PNG of `[batch, height, width, channels]` in [0, 1], in rows, with gaps between them."""
    count, height, width, channels = images.shape
    columns = math.ceil(math.sqrt(count))
    canvas = np.full((-(-count // columns) * (height + 2) - 2, columns * (width + 2) - 2, channels), 128, np.uint8)
    for index, image in enumerate(images):
        top, left = index // columns * (height + 2), index % columns * (width + 2)
        canvas[top : top + height, left : left + width] = np.rint(np.nan_to_num(image).clip(0, 1) * 255)
    return _encode_png(Image.fromarray(canvas[..., 0] if channels == 1 else canvas))


def histogram(counts: NDArray[Any], low: float, high: float, non_finite: int) -> bytes:
    """Bars over the range from `low` to `high`. A bin that holds anything is at least one pixel high."""
    width, height, margin = 512, 160, 16
    image = Image.new("RGB", (width + 2 * margin, height + 2 * margin + 8), "white")
    draw, floor, step = ImageDraw.Draw(image), height + margin + 4, width / len(counts)
    for number, count in enumerate(counts.tolist()):
        if count:
            left, top = margin + number * step, floor - math.ceil(height * count / counts.max())
            draw.rectangle((left, top, left + max(step - 1, 0), floor), "#3b6fb6")
    draw.line((margin, floor + 1, margin + width, floor + 1), "gray")
    for share in (0, 0.5, 1):
        label = f"{low * (1 - share) + high * share:.4g}"
        draw.text((margin + share * (width - draw.textlength(label)), floor + 4), label, "black")
    title = f"{counts.sum():,} values" + (f", and {non_finite:,} that are not finite" if non_finite else "")
    draw.text((margin, 2), title, "black")
    return _encode_png(image)


def _encode_png(image: Image.Image) -> bytes:
    stream = io.BytesIO()
    image.save(stream, "PNG", compress_level=1)
    return stream.getvalue()
