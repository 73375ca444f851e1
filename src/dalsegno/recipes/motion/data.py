"""From BVH clips to a scaler, and to the windows that the flow trains on."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dalsegno import progress
from dalsegno.data import FeatureCache, captures
from dalsegno.data.clips import Clip, Problem
from dalsegno.errors import DataError
from dalsegno.motion import Animation, Features, conditions, paths
from dalsegno.motion.features import Encoded, how_differs
from dalsegno.recipes import opening
from dalsegno.recipes.motion import body
from dalsegno.recipes.motion.config import MotionConfig
from dalsegno.recipes.recipe import Setup

_SURVEYED, _SURVEYED_SECONDS = 200, 120
_GRAIN = 0.1 * body.FINEST  # Noise in every training pose, so that even a still joint has a density.


def audit(config: MotionConfig, clips: Sequence[Clip]) -> Iterator[Problem]:
    """A clip must hold the model's context and a frame to predict, besides any T-pose."""
    least = (config.model.context + 3) / config.frame_rate
    for clip in clips:
        if clip.seconds < least:
            cause = f"it lasts {clip.seconds:.3g} s, and is dropped: the model needs {least:.3g} s"
            yield Problem.of(clip, "too-short", "warning", cause, "Remove it, or lower model.context")


def survey(config: MotionConfig, setup: Setup) -> dict[str, Any]:
    """The skeleton and the scaler. A model from `--init` keeps these two, for its weights mean nothing without them."""
    for problem in audit(config, setup.held_out):
        raise DataError(f"{problem.path} is the only clip, and its last tenth is too short to hold out. Add others.")
    animations = []
    for clip in setup.clips[:: math.ceil(len(setup.clips) / _SURVEYED)]:
        with naming(clip):
            whole = captures.load(clip)
            part = whole[: math.ceil(_SURVEYED_SECONDS * whole.frame_rate)].resampled(config.frame_rate)
            animations += _with_mirror(part, config)
    features = Features(animations)
    if config.init and (found := opening.opened(Path(config.init), wanted="motion")).conventions:
        theirs = body.Body(found.conventions)
        shape = len(theirs.spreads), len(theirs.opening[0]), theirs.frame_rate
        is_alike = shape == (config.model.components, config.model.context, config.frame_rate)
        if (
            is_alike
            and features.up == theirs.features.up
            and not how_differs(features.skeleton, theirs.features.skeleton)
        ):
            encodings = [theirs.features.encode(each) for each in animations]
            return {**found.conventions, **body.habits(theirs.features, encodings, config.model.context)}
        setup.tell(
            "The skeleton, the up axis or the shape differs from that of --init, so its weights are only a rough start."
        )
    return body.fitted(features, [features.encode(each) for each in animations], config.model)


def encoded(clip: Clip, scaler: body.Body) -> Encoded:
    """At the model's frame rate."""
    with naming(clip):
        return scaler.features.encode(captures.load(clip).resampled(scaler.frame_rate))


@contextmanager
def naming(clip: Clip) -> Iterator[None]:
    """Put the clip's name on an error."""
    try:
        yield
    except DataError as error:
        raise DataError(str(error) if str(clip.path) in str(error) else f"{clip.path}: {error}") from error


class Window(NamedTuple):
    """Scaled poses and control of `context + segment` frames. After `frames` of them, the last one is repeated."""

    poses: Tensor
    control: Tensor
    frames: Tensor


def examples(batch: Window, context: int) -> tuple[Tensor, Tensor]:
    """The poses to predict and their conditions. A short clip's frames come round again, so nothing is padding."""
    told = conditions(batch.poses, batch.control, context)
    order = (torch.arange(told.shape[1], device=told.device) % (batch.frames[:, None] - context))[..., None]
    return batch.poses[:, context:].take_along_dim(order, 1), told.take_along_dim(order, 1)


class Windows(Dataset[Window]):
    """Random stretches of the clips, at a random tempo. They are cut at the clips' own rate, so between frames too."""

    def __init__(self, config: MotionConfig, setup: Setup, scaler: body.Body) -> None:
        self._config, self._scaler, self._clips = config, scaler, setup.clips
        self._takes: list[tuple[int, Tensor]] = []
        self._owners: list[int] = []
        definition = [setup.conventions["features"], setup.conventions["scaler"], config.mirror, body.VERSION]
        for index, clip in enumerate(progress.counted(setup.clips, len(setup.clips), "Encoding")):
            # Its key is the file's bytes, so a later start need not even parse it.
            content = f"{clip.start} {clip.end} ".encode() + clip.path.read_bytes()
            cache = FeatureCache(setup.cache, lambda _, clip=clip: self._encoded(clip), definition)  # type: ignore[misc]
            for take in cache(torch.frombuffer(bytearray(content), dtype=torch.uint8)):
                self._owners += [len(self._takes)] * max(round(clip.seconds * config.frame_rate / config.segment), 1)
                self._takes.append((index, take))
        self._owners *= math.ceil(16 * config.batch_size / len(self._owners))  # So that an epoch has some batches.

    def __len__(self) -> int:
        return len(self._owners)

    def clip(self, index: int) -> Clip:
        """The clip behind an item."""
        return self._clips[self._takes[self._owners[index]][0]]

    def __getitem__(self, index: int) -> Window:
        config, take = self._config, self._takes[self._owners[index]][1].numpy()
        length, last, stride = config.model.context + config.segment, len(take) - 1, take[0, -1] / config.frame_rate
        pace, place = torch.rand(2).tolist()
        tempo = min((1 + config.tempo) ** (2 * pace - 1), last / stride / (config.model.context + 0.01))
        frames = min(int(last / (stride * tempo)) + 1, length)
        span = (frames - 1) * stride * tempo
        # It may overhang and be pushed back, or a clip's ends would be seen least. That is where starts and stops are.
        first = np.clip(place * (last - span / 2) - span / 4, 0, last - span)
        rows = paths.at(take, first + np.arange(length).clip(max=frames - 1) * stride * tempo)
        poses = rows[:, :-4] + torch.randn(length, config.model.components).numpy() * _GRAIN / self._scaler.spreads
        return Window(
            torch.from_numpy(poses).float(), self._scaler.control(rows[:, -4:-1] * tempo), torch.tensor(frames)
        )

    def _encoded(self, clip: Clip) -> Tensor:
        """`[sides, frames, width]`: the scaled pose, the control, and the clip's frame rate."""
        with naming(clip):
            sides = [self._scaler.features.encode(each) for each in _with_mirror(captures.load(clip), self._config)]
        rate = np.full((len(sides[0].poses), 1), sides[0].frame_rate)
        return torch.tensor(
            np.array([np.hstack([self._scaler.poses(s.poses).numpy(), s.control, rate]) for s in sides])
        ).float()


def _with_mirror(animation: Animation, config: MotionConfig) -> list[Animation]:
    try:
        return [animation, animation.mirrored()] if config.mirror else [animation]
    except DataError as error:
        raise DataError(f"{error} Train with mirror=false.") from error
