"""From BVH clips to a scaler, and to the windows that the flow trains on."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dalsegno import progress
from dalsegno.data import FeatureCache, mocap
from dalsegno.data.clips import Clip, Problem
from dalsegno.errors import DataError
from dalsegno.motion import Animation, Features, conditions, paths
from dalsegno.motion.features import EncodedMotion, skeleton_difference
from dalsegno.recipes import TrainContext
from dalsegno.recipes.motion.config import MotionConfig
from dalsegno.recipes.motion.scaler import MIN_STD, VERSION, PoseScaler, data_statistics, fit_scaler

_FIT_CLIPS, _FIT_SECONDS = 200, 120
_DEQUANTIZATION_NOISE = 0.1 * MIN_STD  # Noise in every training pose, so that even a still joint has a density.


def check_clips(config: MotionConfig, clips: Sequence[Clip]) -> Iterator[Problem]:
    """A clip must hold the model's context and a frame to predict, besides any T-pose."""
    min_seconds = (config.model.context + 3) / config.frame_rate
    for clip in clips:
        if clip.seconds < min_seconds:
            cause = f"it lasts {clip.seconds:.3g} s, and is dropped: the model needs {min_seconds:.3g} s"
            yield Problem.for_clip(clip, "too-short", "warning", cause, "Remove it, or lower model.context")


def fit_metadata(config: MotionConfig, context: TrainContext) -> dict[str, Any]:
    """The skeleton and the scaler. A model from `--init` keeps these two, for its weights mean nothing without them."""
    for problem in check_clips(config, context.held_out):
        raise DataError(f"{problem.path} is the only clip, and its last tenth is too short to hold out. Add others.")
    animations = []
    for clip in context.clips[:: math.ceil(len(context.clips) / _FIT_CLIPS)]:
        with errors_with_path(clip):
            whole = mocap.load(clip)
            part = whole[: math.ceil(_FIT_SECONDS * whole.frame_rate)].resampled(config.frame_rate)
            animations += _add_mirror_image(part, config)
    features = Features(animations)
    if context.init and context.init.metadata:
        old = PoseScaler(context.init.metadata)
        shape = len(old.stds), len(old.seed_frames[0]), old.frame_rate
        has_same_shape = shape == (config.model.components, config.model.context, config.frame_rate)
        if (
            has_same_shape
            and features.up == old.features.up
            and not skeleton_difference(features.skeleton, old.features.skeleton)
        ):
            encodings = [old.features.encode(each) for each in animations]
            return {**context.init.metadata, **data_statistics(old.features, encodings, config.model.context)}
        context.info(
            "The skeleton, the up axis or the shape differs from that of --init, so its weights are only a rough start."
        )
    return fit_scaler(features, [features.encode(each) for each in animations], config.model)


def encode_clip(clip: Clip, scaler: PoseScaler) -> EncodedMotion:
    """A clip's poses and control, at the model's frame rate and not scaled."""
    with errors_with_path(clip):
        return scaler.features.encode(mocap.load(clip).resampled(scaler.frame_rate))


@contextmanager
def errors_with_path(clip: Clip) -> Iterator[None]:
    """Put the clip's name on an error."""
    try:
        yield
    except DataError as error:
        raise DataError(str(error) if str(clip.path) in str(error) else f"{clip.path}: {error}") from error


class Window(NamedTuple):
    """A window of `context + segment` frames of scaled poses and control. After `frames`, the last one repeats."""

    poses: Tensor
    control: Tensor
    frames: Tensor


def targets_and_conditions(batch: Window, context: int) -> tuple[Tensor, Tensor]:
    """The poses to predict and their conditions. A short clip's frames come round again, so nothing is padding."""
    condition = conditions(batch.poses, batch.control, context)
    order = (torch.arange(condition.shape[1], device=condition.device) % (batch.frames[:, None] - context))[..., None]
    return batch.poses[:, context:].take_along_dim(order, 1), condition.take_along_dim(order, 1)


class WindowDataset(Dataset[Window]):
    """A data set of random windows at a random tempo. They are cut at the clips' own rate, so between frames too."""

    def __init__(self, config: MotionConfig, context: TrainContext, scaler: PoseScaler) -> None:
        self._config, self._scaler, self._clips = config, scaler, context.clips
        self._sequences: list[tuple[int, Tensor]] = []
        self._sequence_indices: list[int] = []
        definition = [context.metadata["features"], context.metadata["scaler"], config.mirror, VERSION]
        for index, clip in enumerate(progress.track_progress(context.clips, len(context.clips), "Encoding")):
            # Its key is the file's bytes, so a later start need not even parse it.
            content = f"{clip.start} {clip.end} ".encode() + clip.path.read_bytes()
            cache = FeatureCache(context.cache, lambda _, clip=clip: self._encode_sides(clip), definition)  # type: ignore[misc]
            windows = max(round(clip.seconds * config.frame_rate / config.segment), 1)
            for sequence in cache(torch.frombuffer(bytearray(content), dtype=torch.uint8)):
                self._sequence_indices += [len(self._sequences)] * windows
                self._sequences.append((index, sequence))
        # Repeated, so that an epoch has some batches.
        self._sequence_indices *= math.ceil(16 * config.batch_size / len(self._sequence_indices))

    def __len__(self) -> int:
        return len(self._sequence_indices)

    def clip(self, index: int) -> Clip:
        """The clip behind an item."""
        return self._clips[self._sequences[self._sequence_indices[index]][0]]

    def __getitem__(self, index: int) -> Window:
        config, sequence = self._config, self._sequences[self._sequence_indices[index]][1].numpy()
        length, last = config.model.context + config.segment, len(sequence) - 1
        stride = sequence[0, -1] / config.frame_rate
        tempo_draw, position_draw = torch.rand(2).tolist()
        tempo = min((1 + config.tempo) ** (2 * tempo_draw - 1), last / stride / (config.model.context + 0.01))
        frames = min(int(last / (stride * tempo)) + 1, length)
        span = (frames - 1) * stride * tempo
        # It may overhang and be pushed back, or a clip's ends would be seen least. That is where starts and stops are.
        first = np.clip(position_draw * (last - span / 2) - span / 4, 0, last - span)
        rows = paths.interpolate_frames(sequence, first + np.arange(length).clip(max=frames - 1) * stride * tempo)
        noise = torch.randn(length, config.model.components).numpy()
        poses = rows[:, :-4] + noise * _DEQUANTIZATION_NOISE / self._scaler.stds
        return Window(
            torch.from_numpy(poses).float(), self._scaler.scale_control(rows[:, -4:-1] * tempo), torch.tensor(frames)
        )

    def _encode_sides(self, clip: Clip) -> Tensor:
        """`[sides, frames, width]`: the scaled pose, the control, and the clip's frame rate."""
        with errors_with_path(clip):
            sides = [self._scaler.features.encode(each) for each in _add_mirror_image(mocap.load(clip), self._config)]
        rate = np.full((len(sides[0].poses), 1), sides[0].frame_rate)
        return torch.tensor(
            np.array([np.hstack([self._scaler.scale_poses(s.poses).numpy(), s.control, rate]) for s in sides])
        ).float()


def _add_mirror_image(animation: Animation, config: MotionConfig) -> list[Animation]:
    try:
        return [animation, animation.mirrored()] if config.mirror else [animation]
    except DataError as error:
        raise DataError(f"{error} Train with mirror=false.") from error
