"""A logged motion as a PNG: it shows some frames and the path, and a text chunk holds every frame for the report."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, PngImagePlugin

VERSION = 1
_KEY = "motion"
_PANEL, _FRAMES = 240, 8
_COLOURS = ("#2f62d0", "#a2a2ad")
_TOWARD = np.array([[0.8, 0.15], [0, -0.97], [-0.6, 0.2]])  # From the front left, and a little from above.


def encode(bodies: list[NDArray[Any]], parents: list[int], frame_rate: float) -> bytes:
    """`bodies` has the output and perhaps a target, each `[frames, joints, 3]` with y up. A path has one joint."""
    origin = bodies[0][0, 0] * [1, 0, 1]
    bodies = [body.astype(np.float64) - origin for body in bodies]
    unit = max(float(np.abs(body).max()) for body in bodies) / 32767 or 1.0
    stored = [
        {"joints": body.shape[1], "places": base64.b64encode((body / unit).round().astype("<i2").tobytes()).decode()}
        for body in bodies
    ]
    chunks = PngImagePlugin.PngInfo()
    reel = {"version": VERSION, "frame_rate": frame_rate, "parents": parents, "unit": unit, "bodies": stored}
    chunks.add_text(_KEY, json.dumps(reel))
    return sheet(bodies, parents, chunks)


def read(path: Path) -> str | None:
    """The frames, as JSON text; `None` if the file has none that this version can play."""
    with Image.open(path, formats=["PNG"]) as image:
        text = str(image.info.get(_KEY))
    return text if text.startswith(f'{{"version": {VERSION},') else None


def sheet(bodies: list[NDArray[Any]], parents: list[int], chunks: PngImagePlugin.PngInfo | None = None) -> bytes:
    """A PNG of evenly spaced frames, each over its target; and at the right the paths from above."""
    image = Image.new("RGB", ((_FRAMES + 2) * _PANEL // 2, _PANEL), "white")
    draw, scale = ImageDraw.Draw(image), 0.75 * _PANEL / (float(np.median(np.ptp(bodies[0], axis=1).max(1))) or 1)
    floor, ground = bodies[0][..., 1].min(), np.concatenate([body[:, 0, ::2] for body in bodies])
    middle, zoom = (ground.min(0) + ground.max(0)) / 2, 0.85 * _PANEL / (np.ptp(ground, axis=0).max() or 1)
    for body, colour in reversed(list(zip(bodies, _COLOURS, strict=False))):
        for place, frame in enumerate(np.linspace(0, len(bodies[0]) - 1, _FRAMES).astype(int)):
            if body.shape[1] == len(parents) and frame < len(body):
                pose = body[frame] - [body[frame, 0, 0], floor, body[frame, 0, 2]]
                points = _PANEL * np.array([(place + 0.5) / 2, 0.9]) + (scale * pose @ _TOWARD).clip(-_PANEL, _PANEL)
                for joint, parent in enumerate(parents):
                    draw.line([*points[joint], *points[joint if parent < 0 else parent]], colour, 2)
        path = zoom * (body[:, 0, ::2] - middle) + [image.width - _PANEL / 2, _PANEL / 2]
        draw.line(path.ravel().tolist(), colour, 2)
    image.save(stream := io.BytesIO(), "PNG", pnginfo=chunks)
    return stream.getvalue()
