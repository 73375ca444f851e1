"""Logged values that become files under `media/`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dalsegno.audio.encoding import wav_bytes
from dalsegno.errors import DataError, whole_number
from dalsegno.journal import pictures, reels

_MOTION_SECONDS, _MOTION_RATE = 60, 30


class Media:
    """A value with its own copy of its data, taken on the data's device. It is encoded later, off the loop."""

    _suffix = ".png"
    _tensors: list[Tensor]

    def _fetch(self) -> int:
        """Bring the data to the CPU, and return its size."""
        self._tensors = [tensor.cpu() for tensor in self._tensors]
        return sum(tensor.nbytes for tensor in self._tensors)

    def _arrays(self) -> list[NDArray[np.float32]]:
        return [tensor.numpy() for tensor in self._tensors]

    def _encode(self) -> tuple[bytes, dict[str, Any]]:
        """The file's contents, and the row's entry without its path."""
        raise NotImplementedError

    def _scores(self) -> dict[str, Tensor]:
        """Numbers to log below its name."""
        return {}


class Audio(Media):
    """A sound to log: `[samples]` or `[channels, samples]`, in [-1, 1] or as integer PCM. Louder samples saturate."""

    _suffix = ".wav"

    def __init__(self, wave: Any, sample_rate: int) -> None:
        self._rate = whole_number(sample_rate, "Audio's sample_rate")
        samples, dtype = _captured(wave, "Audio", 1)
        samples = torch.atleast_2d(samples)
        if samples.ndim == 2 and samples.shape[1] <= 2 < len(samples):
            samples = samples.T
        if samples.ndim != 2 or len(samples) > 2:
            raise DataError(f"Audio takes one mono or stereo wave, not shape {list(samples.shape)}. Pick one: wave[0].")
        middle, full = {"uint8": (128, 128), "int8": (0, 128), "int16": (0, 2**15), "int32": (0, 2**31)}.get(
            dtype, (0, 1)
        )
        self._tensors = [samples if full == 1 else (samples - middle) / full]

    def _encode(self) -> tuple[bytes, dict[str, Any]]:
        (wave,) = self._arrays()
        entry = {"type": "audio", "sample_rate": self._rate, "channels": len(wave), "frames": wave.shape[1]}
        if broken := int(np.count_nonzero(~np.isfinite(wave))):
            entry["non_finite"] = broken
        return wav_bytes(np.nan_to_num(wave.T), self._rate), entry


class Spectrogram(Media):
    """A picture to log, from `[bins, frames]`. With a `target`, of any length, it shows target, output and error."""

    def __init__(self, output: Any, target: Any = None) -> None:
        self._tensors = [_captured(each, "Spectrogram", 2)[0] for each in (output, target) if each is not None]
        shapes = [list(tensor.shape) for tensor in self._tensors]
        if any(len(shape) != 2 or shape[0] != shapes[0][0] for shape in shapes):
            given = " and ".join(map(str, shapes))
            raise DataError(f"Spectrogram takes one [bins, frames], and a target with as many bins, not {given}.")

    def _encode(self) -> tuple[bytes, dict[str, Any]]:
        data, scale = pictures.spectrogram(*self._arrays())
        return data, {"type": "spectrogram", "range": list(scale), "target": len(self._tensors) > 1}


class Alignment(Media):
    """Attention weights `[frames, tokens]` to log, without padding. It also logs two scores from 0 to 1.

    `NAME/focus` is the mean of each frame's largest weight. `NAME/monotonicity` is the share of frames whose
    largest weight stays or moves on a little, times the share of the text that it travels.
    """

    def __init__(self, weights: Any) -> None:
        self._tensors = [_captured(weights, "Alignment", 2)[0]]
        if self._tensors[0].ndim != 2:
            raise DataError(
                f"Alignment takes one [frames, tokens], not {list(self._tensors[0].shape)}. Pick one: weights[0]."
            )

    def _scores(self) -> dict[str, Tensor]:
        peaks, path = self._tensors[0].max(1)
        frames, tokens = self._tensors[0].shape
        if 1 in (frames, tokens):
            return {"focus": peaks.mean(), "monotonicity": peaks.new_ones(())}
        moves = path.diff()
        forward = ((moves >= 0) & (moves <= max(3, 3 * tokens // frames))).float().mean()
        travelled = ((path.max() - path[0]) / (tokens - 1)).clamp(0, 1)
        return {"focus": peaks.mean(), "monotonicity": forward * travelled}

    def _encode(self) -> tuple[bytes, dict[str, Any]]:
        return pictures.spectrogram(self._arrays()[0].T, scale=(0, 1))[0], {"type": "alignment"}


class Image(Media):
    """A picture to log, or a batch of them as a grid, in [0, 1] or as uint8.

    One is `[height, width]`, or has 1, 3 or 4 channels first or last. A batch has one more axis in front.
    """

    def __init__(self, pixels: Any) -> None:
        images, dtype = _captured(pixels, "Image", 3)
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
        return pictures.grid(*self._arrays()), {"type": "image"}


class Motion(Media):
    """A moving skeleton to log: a `motion.Animation`, or joint positions `[frames, joints, 3]`, the root first.

    Its first minute is kept, at up to 30 frames a second.

    Args:
        frame_rate, parents: For positions: frames a second, and each joint's parent, -1 for the root.
        target: What it should look like, in the same form; or the path that it should take, `[frames, 3]`.
        up: `x`, `y`, `z`, `-x`, `-y` or `-z`. The default is y for positions, and found from an animation.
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
        rate, self._upright = animation.checked_rate(frame_rate), animation.uprighting(up or "y")
        kept = slice(0, math.ceil(_MOTION_SECONDS * rate), math.ceil(rate / _MOTION_RATE))
        self._rate, self._parents = rate / kept.step, [int(parent) for parent in parents]
        if isinstance(target, animation.Animation):
            target = target.resampled(rate)
        self._tensors = []
        for body, forms in ((motion, (len(parents),)), (target, (len(parents), 1)))[: 1 if target is None else 2]:
            is_animation = isinstance(body, animation.Animation)
            places = _captured(body[kept].positions() if is_animation else body, "Motion", 3)[0]
            shape, places = list(places.shape), places[:, None] if places.ndim == 2 else places
            if places.ndim != 3 or places.shape[1] not in forms or places.shape[2] != 3:
                raise DataError(f"With these parents, Motion takes one [frames, {len(parents)}, 3], not {shape}.")
            self._tensors.append(places if is_animation else places[kept].clone())
        if not all(-1 <= parent < len(parents) for parent in self._parents):
            raise DataError(f"Motion's parents are indices of its {len(parents)} joints, or -1, not {self._parents}.")

    def _encode(self) -> tuple[bytes, dict[str, Any]]:
        bodies = self._arrays()
        entry = {"type": "motion", "frame_rate": self._rate, "frames": len(bodies[0])}
        if broken := sum(int(np.count_nonzero(~np.isfinite(body))) for body in bodies):
            entry["non_finite"] = broken
        upright = [np.nan_to_num(body, posinf=0, neginf=0) @ self._upright.T for body in bodies]
        return reels.encode(upright, self._parents, self._rate), entry


def _captured(data: Any, kind: str, dimensions: int) -> tuple[Tensor, str]:
    """A float32 copy without leading axes of one, and its former dtype. Complex values give magnitudes."""
    if isinstance(data, list | tuple) and data and isinstance(data[0], Tensor):
        data = torch.stack(list(data))
    if isinstance(data, Tensor):
        tensor = (data.detach().abs() if data.is_complex() else data.detach()).to(torch.float32, copy=True)
    else:
        data = np.asarray(data)
        if data.dtype.kind not in "biufc":
            raise DataError(f"{kind} takes a tensor or an array of numbers, not of {data.dtype}.")
        tensor = torch.from_numpy(np.array(np.abs(data) if data.dtype.kind == "c" else data, np.float32))
    if not tensor.numel():
        raise DataError(f"{kind} was given no values (shape {list(tensor.shape)}).")
    while tensor.ndim > dimensions and len(tensor) == 1:
        tensor = tensor[0]
    return tensor, str(data.dtype).removeprefix("torch.")
