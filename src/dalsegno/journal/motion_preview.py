"""A logged motion as a PNG: it shows some frames and the path, and a text chunk holds every frame for the report."""

import base64
import io
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, PngImagePlugin

VERSION = 1
_KEY = "motion"
_PANEL, _FRAMES = 240, 8
_COLORS = ("#2f62d0", "#a2a2ad")
_PROJECTION = np.array([[0.8, 0.15], [0, -0.97], [-0.6, 0.2]])  # From the front left, and a little from above.


def encode(bodies: list[NDArray[Any]], parents: list[int], frame_rate: float) -> bytes:
    """`bodies` has the output and perhaps a target, each `[frames, joints, 3]` with y up. A path has one joint."""
    origin = bodies[0][0, 0] * [1, 0, 1]
    bodies = [body.astype(np.float64) - origin for body in bodies]
    unit = max(float(np.abs(body).max()) for body in bodies) / 32767 or 1.0
    packed = [
        {"joints": body.shape[1], "places": base64.b64encode((body / unit).round().astype("<i2").tobytes()).decode()}
        for body in bodies
    ]
    chunks = PngImagePlugin.PngInfo()
    recording = {"version": VERSION, "frame_rate": frame_rate, "parents": parents, "unit": unit, "bodies": packed}
    chunks.add_text(_KEY, json.dumps(recording))
    return draw_frames(bodies, parents, chunks)


def read(data: bytes) -> str | None:
    """The frames in a PNG, as JSON text; `None` if it has none that this version can play."""
    try:
        with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
            text = str(image.info.get(_KEY))
    except (OSError, ValueError):
        return None
    return text if text.startswith(f'{{"version": {VERSION},') else None


def draw_frames(bodies: list[NDArray[Any]], parents: list[int], chunks: PngImagePlugin.PngInfo | None = None) -> bytes:
    """A PNG of evenly spaced frames, each over its target; and at the right the paths from above."""
    image = Image.new("RGB", ((_FRAMES + 2) * _PANEL // 2, _PANEL), "white")
    draw, scale = ImageDraw.Draw(image), 0.75 * _PANEL / (float(np.median(np.ptp(bodies[0], axis=1).max(1))) or 1)
    floor, ground = bodies[0][..., 1].min(), np.concatenate([body[:, 0, ::2] for body in bodies])
    middle, zoom = (ground.min(0) + ground.max(0)) / 2, 0.85 * _PANEL / (np.ptp(ground, axis=0).max() or 1)
    for body, color in reversed(list(zip(bodies, _COLORS, strict=False))):
        for panel, frame in enumerate(np.linspace(0, len(bodies[0]) - 1, _FRAMES).astype(int)):
            if body.shape[1] == len(parents) and frame < len(body):
                pose = body[frame] - [body[frame, 0, 0], floor, body[frame, 0, 2]]
                points = _PANEL * np.array([(panel + 0.5) / 2, 0.9]) + (scale * pose @ _PROJECTION).clip(
                    -_PANEL, _PANEL
                )
                for joint, parent in enumerate(parents):
                    draw.line([*points[joint], *points[joint if parent < 0 else parent]], color, 2)
        path = zoom * (body[:, 0, ::2] - middle) + [image.width - _PANEL / 2, _PANEL / 2]
        draw.line(path.ravel().tolist(), color, 2)
    image.save(stream := io.BytesIO(), "PNG", pnginfo=chunks)
    return stream.getvalue()
