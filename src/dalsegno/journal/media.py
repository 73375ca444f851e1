"""Logged values that become files under `media/`."""

import copy
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dalsegno.audio.encoding import wav_bytes
from dalsegno.errors import DataError, require_int
from dalsegno.journal import cell_output, motion_preview, png

_MOTION_SECONDS, _MOTION_RATE = 60, 30
_MAX_BINS = 512
# The value of silence, and the full scale.
_PCM_RANGES = {"uint8": (128, 128), "int8": (0, 128), "int16": (0, 2**15), "int32": (0, 2**31)}


class Media:
    """The base of logged values that become files. Each copies its data on the data's device, and is encoded later.

    Its members are private because its subclasses are public. Other modules use this module's functions.
    """

    _suffix = ".png"
    _tensors: list[Tensor]

    def _arrays(self) -> list[NDArray[np.float32]]:
        return [tensor.numpy() for tensor in self._tensors]

    def _encode(self) -> tuple[bytes, dict[str, Any]]:
        """The file's contents, and the row's entry without its path."""
        raise NotImplementedError

    def _derived_metrics(self) -> dict[str, Tensor]:
        return {}

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        """What a notebook shows."""
        on_cpu = copy.copy(self)
        move_to_cpu(on_cpu)
        return cell_output.to_mime_bundle(*on_cpu._encode())


class EncodedMedia(NamedTuple):
    """A media value as a file: its contents, its suffix, and its entry in `metrics.jsonl` without the path."""

    data: bytes
    suffix: str
    entry: dict[str, Any]


def encode_media(media: Media) -> EncodedMedia:
    """Encode a value whose data is on the CPU."""
    data, entry = media._encode()
    return EncodedMedia(data, media._suffix, entry)


def move_to_cpu(media: Media) -> None:
    """Move a value's data to the CPU, in place."""
    media._tensors = [tensor.cpu() for tensor in media._tensors]


def size_in_bytes(media: Media) -> int:
    """The memory that a value's data takes."""
    return sum(tensor.nbytes for tensor in media._tensors)


def derived_metrics(media: Media) -> dict[str, Tensor]:
    """The numbers that are logged below a value's name, such as an alignment's focus."""
    return media._derived_metrics()


class Audio(Media):
    """A sound to pass to `Run.log`. It is saved as a WAV file, and plays in the report and in TensorBoard.

    Args:
        wave: A tensor or array `[samples]` or `[channels, samples]`, as floats in [-1, 1] or as integer PCM. Louder
            samples are clipped.
        sample_rate: The wave's sample rate in Hz.
    """

    _suffix = ".wav"

    def __init__(self, wave: Any, sample_rate: int) -> None:
        self._rate = require_int(sample_rate, "Audio's sample_rate")
        samples, dtype = _copy_as_float(wave, "Audio", 1)
        samples = torch.atleast_2d(samples)
        if samples.ndim == 2 and samples.shape[1] <= 2 < len(samples):
            samples = samples.T
        if samples.ndim != 2 or len(samples) > 2:
            raise DataError(f"Audio takes one mono or stereo wave, not shape {list(samples.shape)}. Pick one: wave[0].")
        if dtype in _PCM_RANGES:
            middle, full_scale = _PCM_RANGES[dtype]
            samples = (samples - middle) / full_scale
        self._tensors = [samples]

    def _encode(self) -> tuple[bytes, dict[str, Any]]:
        (wave,) = self._arrays()
        entry = {"type": "audio", "sample_rate": self._rate, "channels": len(wave), "frames": wave.shape[1]}
        if non_finite := int(np.count_nonzero(~np.isfinite(wave))):
            entry["non_finite"] = non_finite
        return wav_bytes(np.nan_to_num(wave.T), self._rate), entry


class Spectrogram(Media):
    """A spectrogram to pass to `Run.log`, which saves it as a picture.

    Args:
        output: A tensor or array `[bins, frames]`.
        target: What the output should be, of any length. The picture then shows the target, the output and the error.
    """

    def __init__(self, output: Any, target: Any = None) -> None:
        self._tensors = [_copy_as_float(each, "Spectrogram", 2).tensor for each in (output, target) if each is not None]
        shapes = [list(tensor.shape) for tensor in self._tensors]
        if any(len(shape) != 2 or shape[0] != shapes[0][0] for shape in shapes):
            given = " and ".join(map(str, shapes))
            raise DataError(f"Spectrogram takes one [bins, frames], and a target with as many bins, not {given}.")

    def _encode(self) -> tuple[bytes, dict[str, Any]]:
        data, scale = png.spectrogram(*self._arrays())
        return data, {"type": "spectrogram", "range": list(scale), "target": len(self._tensors) > 1}


class Alignment(Media):
    """Attention weights `[frames, tokens]` to log, without padding. It also logs two scores from 0 to 1.

    `NAME/focus` is the mean of each frame's largest weight. `NAME/monotonicity` is the share of frames whose
    largest weight stays or moves on a little, times the share of the text that it travels.

    Args:
        weights: A tensor or array with one utterance's weights.
    """

    def __init__(self, weights: Any) -> None:
        self._tensors = [_copy_as_float(weights, "Alignment", 2).tensor]
        if self._tensors[0].ndim != 2:
            raise DataError(
                f"Alignment takes one [frames, tokens], not {list(self._tensors[0].shape)}. Pick one: weights[0]."
            )

    def _derived_metrics(self) -> dict[str, Tensor]:
        peaks, path = self._tensors[0].max(1)
        frames, tokens = self._tensors[0].shape
        if 1 in (frames, tokens):
            return {"focus": peaks.mean(), "monotonicity": peaks.new_ones(())}
        moves = path.diff()
        forward = ((moves >= 0) & (moves <= max(3, 3 * tokens // frames))).float().mean()
        travelled = ((path.max() - path[0]) / (tokens - 1)).clamp(0, 1)
        return {"focus": peaks.mean(), "monotonicity": forward * travelled}

    def _encode(self) -> tuple[bytes, dict[str, Any]]:
        return png.alignment(*self._arrays()), {"type": "alignment"}


class Image(Media):
    """A picture to pass to `Run.log`, or a batch of pictures to show as a grid.

    Args:
        pixels: Floats in [0, 1], or uint8. One picture is `[height, width]`, or has 1, 3 or 4 channels as its first or
            last axis. A batch has one more axis in front.
    """

    def __init__(self, pixels: Any) -> None:
        images, dtype = _copy_as_float(pixels, "Image", 3)
        shape = list(images.shape)
        if images.ndim == 2 or (images.ndim == 3 and not {shape[0], shape[-1]} & {1, 3, 4}):
            images = images.reshape(-1, 1, *shape[-2:])
        images = images[None] if images.ndim == 3 else images
        if images.ndim != 4 or not {images.shape[1], images.shape[3]} & {1, 3, 4}:
            raise DataError(
                f"Image takes [channels, height, width] with 1, 3 or 4 channels, or a batch of those, not {shape}."
            )
        images = images.permute(0, 2, 3, 1) if images.shape[1] in (1, 3, 4) else images
        self._tensors = [images / 255 if dtype == "uint8" else images]

    def _encode(self) -> tuple[bytes, dict[str, Any]]:
        return png.grid(*self._arrays()), {"type": "image"}


class Histogram(Media):
    """The distribution of some values, to pass to `Run.log`.

    Args:
        values: A tensor or array of any shape. NaN and infinity are counted separately.
        bins: The number of bars.
    """

    def __init__(self, values: Any, bins: int = 64) -> None:
        self._bins = require_int(bins, "Histogram's bins")
        if self._bins > _MAX_BINS:
            raise DataError(f"Histogram takes at most {_MAX_BINS} bins, not {bins}. Ask for fewer.")
        self._tensors = [_copy_as_float(values, "Histogram", 1).tensor]

    def _encode(self) -> tuple[bytes, dict[str, Any]]:
        (values,) = self._arrays()
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        margin = max(abs(low) / 100, 0.5) if low == high else 0
        edges = np.linspace(low - margin, high + margin, self._bins + 1)
        counts = np.histogram(finite, edges)[0]
        entry: dict[str, Any] = {
            "type": "image",
            "range": [edges[0].item(), edges[-1].item()],
            "counts": counts.tolist(),
        }
        if finite.size < values.size:
            entry["non_finite"] = values.size - finite.size
        return png.histogram(counts, edges[0].item(), edges[-1].item(), values.size - finite.size), entry


class RenderedFigure(Media):
    """A matplotlib figure as it is now. It is drawn at once, since matplotlib is not for threads."""

    def __init__(self, figure: Any) -> None:
        figure.savefig(stream := io.BytesIO(), format="png")
        self._tensors = [torch.frombuffer(bytearray(stream.getvalue()), dtype=torch.uint8)]

    def _encode(self) -> tuple[bytes, dict[str, Any]]:
        return self._tensors[0].numpy().tobytes(), {"type": "image"}


class Motion(Media):
    """A moving skeleton to pass to `Run.log`. Its first minute is kept, at up to 30 frames a second.

    Args:
        motion: A `motion.Animation`, or joint positions `[frames, joints, 3]` with the root joint first.
        frame_rate: The frames a second. Give it only with positions.
        parents: The index of each joint's parent, and -1 for the root. Give it only with positions.
        target: What the motion should look like, in the same form, or the path that it should take, `[frames, 3]`.
        up: The axis that points up, which is `x`, `y`, `z`, `-x`, `-y` or `-z`. For positions the default is `y`, and
            for an animation it is detected.
    """

    def __init__(
        self,
        motion: Any,
        frame_rate: float | None = None,
        *,
        parents: Sequence[int] | None = None,
        target: Any = None,
        up: str | None = None,
    ) -> None:
        from dalsegno.motion import animation  # It imports SciPy, which few runs need.

        if isinstance(motion, animation.Animation):
            if frame_rate is not None or parents is not None:
                raise DataError("An Animation has its own frame rate and parents. Pass Motion neither.")
            frame_rate, parents, up = motion.frame_rate, motion.skeleton.parents, up or animation.up_axis(motion)
        if frame_rate is None or parents is None:
            raise DataError("Motion takes positions with their rate and bones: Motion(x, 20, parents=[-1, 0, 1]).")
        rate, self._upright = animation.validate_frame_rate(frame_rate), animation.rotation_to_y_up(up or "y")
        kept = slice(0, math.ceil(_MOTION_SECONDS * rate), math.ceil(rate / _MOTION_RATE))
        self._rate, self._parents = rate / kept.step, [int(parent) for parent in parents]
        if isinstance(target, animation.Animation):
            target = target.resampled(rate)
        self._tensors = []
        bodies = [(motion, [len(parents)])]
        if target is not None:
            bodies.append((target, [len(parents), 1]))
        for body, joint_counts in bodies:
            is_animation = isinstance(body, animation.Animation)
            positions = _copy_as_float(body[kept].positions() if is_animation else body, "Motion", 3).tensor
            shape, positions = list(positions.shape), positions[:, None] if positions.ndim == 2 else positions
            if positions.ndim != 3 or positions.shape[1] not in joint_counts or positions.shape[2] != 3:
                raise DataError(f"With these parents, Motion takes one [frames, {len(parents)}, 3], not {shape}.")
            self._tensors.append(positions if is_animation else positions[kept].clone())
        if not all(-1 <= parent < len(parents) for parent in self._parents):
            raise DataError(f"Motion's parents are indices of its {len(parents)} joints, or -1, not {self._parents}.")

    def _encode(self) -> tuple[bytes, dict[str, Any]]:
        bodies = self._arrays()
        entry = {"type": "motion", "frame_rate": self._rate, "frames": len(bodies[0])}
        if non_finite := sum(int(np.count_nonzero(~np.isfinite(body))) for body in bodies):
            entry["non_finite"] = non_finite
        upright = [np.nan_to_num(body, posinf=0, neginf=0) @ self._upright.T for body in bodies]
        return motion_preview.encode(upright, self._parents, self._rate), entry


class _FloatCopy(NamedTuple):
    """A float32 copy of the user's data, with the name of its original dtype."""

    tensor: Tensor
    source_dtype: str


def _copy_as_float(data: Any, class_name: str, dimensions: int) -> _FloatCopy:
    """Copy data as float32, without leading axes of one. Complex values give magnitudes."""
    if isinstance(data, list | tuple) and data and isinstance(data[0], Tensor):
        data = torch.stack(list(data))
    if isinstance(data, Tensor):
        tensor = (data.detach().abs() if data.is_complex() else data.detach()).to(torch.float32, copy=True)
    else:
        data = np.asarray(data)
        if data.dtype.kind not in "biufc":
            raise DataError(f"{class_name} takes a tensor or an array of numbers, not of {data.dtype}.")
        tensor = torch.from_numpy(np.array(np.abs(data) if data.dtype.kind == "c" else data, np.float32))
    if not tensor.numel():
        raise DataError(f"{class_name} was given no values (shape {list(tensor.shape)}).")
    while tensor.ndim > dimensions and len(tensor) == 1:
        tensor = tensor[0]
    return _FloatCopy(tensor, str(data.dtype).removeprefix("torch."))
