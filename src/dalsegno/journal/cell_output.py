"""A media value as the output of a notebook's cell."""

import base64
from typing import Any

from dalsegno.journal import motion_preview


def to_mime_bundle(data: bytes, entry: dict[str, Any]) -> dict[str, str]:
    """A player or a picture, from a value's file and its entry in the log. The plain PNG is for viewers of no HTML."""
    encoded = base64.b64encode(data).decode()
    remarks = [f"{entry['non_finite']:,} values are not finite"] if "non_finite" in entry else []
    if entry["type"] == "audio":
        remarks.insert(0, f"{entry['frames'] / entry['sample_rate']:.2f} s at {entry['sample_rate']:,} Hz")
        return _with_caption(f'<audio controls src="data:audio/wav;base64,{encoded}"></audio>', remarks)
    if entry["type"] == "spectrogram":
        remarks = ["values from {:.3g} to {:.3g}".format(*entry["range"])]
        if entry["target"]:
            remarks.insert(0, "target, output and error")
        size = f"width: 640px; max-width: 100%; height: {360 if entry['target'] else 160}px"
        picture = f'<img alt="A spectrogram" src="data:image/png;base64,{encoded}" style="{size}">'
        return _with_caption(picture, remarks) | {"image/png": encoded}
    if entry["type"] == "motion" and (frames_json := motion_preview.read(data)):
        from dalsegno.report import embedded

        remarks.insert(0, f"{entry['frames']:,} frames at {entry['frame_rate']:.4g} a second")
        return _with_caption(embedded.motion_html(frames_json), remarks) | {"image/png": encoded}
    return {"image/png": encoded}


def _with_caption(html: str, remarks: list[str]) -> dict[str, str]:
    caption = "; ".join(remarks)
    return {"text/html": f"<small>{caption}</small><div>{html}</div>", "text/plain": caption}
