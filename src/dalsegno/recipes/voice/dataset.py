"""From clips to training items, and what the model must remember of them: its speakers and their ranges."""

import dataclasses
import itertools
import math
import multiprocessing
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset

from dalsegno import progress
from dalsegno.audio import decoding
from dalsegno.audio.frame_loudness import SILENCE_LUFS
from dalsegno.data.clips import Clip
from dalsegno.errors import DataError, format_list
from dalsegno.recipes import TrainContext
from dalsegno.recipes.voice import accompaniment, content, synthesis
from dalsegno.recipes.voice.config import VoiceConfig
from dalsegno.recipes.voice.features import FeatureExtractor, FrameFeatures

UNNAMED = "unnamed"
_MAX_CLIP_SECONDS = 15
_PAUSE_THRESHOLD = 0.01  # Of the amplitude of a recording's loudest part.
_MAX_CACHED_BYTES = 2**31
_MAX_ACCOMPANIED_SHARE = 0.05  # Among many clean clips, one or two in a hundred seem to have accompaniment.


class VoiceExample(NamedTuple):
    """A training segment with its features, or a batch of them."""

    features: FrameFeatures
    speaker: Tensor
    comb: Tensor
    wave: Tensor


def speaker_of(clip: Clip) -> str:
    """The name that a clip is trained under."""
    return clip.speaker or UNNAMED


def split_long_clips(
    clips: Iterable[Clip], info: Callable[[str], None] = lambda text: None, max_seconds: float = _MAX_CLIP_SECONDS
) -> list[Clip]:
    """Each clip, and a long one in equal parts, so that memory stays bounded.

    Parts that are all pause are left out. Each part is analysed at its own level, so the hum in one, or what is left
    of an accompaniment, would pass for the voice.
    """
    result: list[Clip] = []
    pauses: list[Clip] = []
    for clip in clips:
        seconds = clip.seconds
        edges = np.linspace(clip.start, clip.start + seconds, math.ceil(seconds / max_seconds) + 1).tolist()
        parts = [dataclasses.replace(clip, start=a, end=b, text=None) for a, b in itertools.pairwise(edges)]
        if len(parts) <= 1:
            result.append(clip)
            continue
        levels = [part.load(content.RATE).std().item() for part in parts]
        threshold = _PAUSE_THRESHOLD * max(levels)
        for part, level in zip(parts, levels, strict=True):
            if level < threshold:
                pauses.append(part)
            else:
                result.append(part)
    if pauses:
        names = format_list(dict.fromkeys(str(part.path) for part in pauses))
        info(f"Left out {sum(part.seconds for part in pauses):,.0f} s of long pauses in {names}.")
    return result


def fit_metadata(config: VoiceConfig, context: TrainContext) -> dict[str, Any]:
    """The content encoder's fingerprint, and each speaker with the lowest, middle and highest of their pitch in Hz."""
    extractor = FeatureExtractor(config, context.device, context.cache)
    parts = split_long_clips(context.clips, context.info)
    pitches: dict[str, list[Tensor]] = {}
    accompanied: list[Clip] = []
    rate = config.mel.sample_rate
    for part in progress.track_progress(parts, len(parts), "Analysing"):
        wave = part.load(rate)
        features, resampled = extractor(wave), decoding.resample(wave.numpy(), rate, content.RATE)
        if accompaniment.find_accompaniment([resampled], features, rate / config.mel.hop_length) is not None:
            accompanied.append(part)
        pitches.setdefault(speaker_of(part), []).append(features.f0[features.voiced > 0])
    if sum(part.seconds for part in accompanied) > _MAX_ACCOMPANIED_SHARE * sum(part.seconds for part in parts):
        names = format_list(dict.fromkeys(str(part.path) for part in accompanied))
        context.info(
            f"Warning: there seems to be accompaniment in {names}. It will be learnt as part of the voice. "
            f"{accompaniment.REMEDY}"
        )
    f0 = {name: torch.cat(pitches[name]) for name in sorted(pitches)}
    pooled = torch.cat(list(f0.values()))
    no_pitch = f"no pitch between {config.pitch.f_min:g} and {config.pitch.f_max:g} Hz"
    if not len(pooled):
        raise DataError(
            f"The clips have {no_pitch}. Train on one unaccompanied voice, or widen pitch.f_min and pitch.f_max."
        )
    if unpitched := [name for name, values in f0.items() if not len(values)]:
        context.info(
            f"Warning: the clips of {format_list(map(repr, unpitched))} have {no_pitch}. They are trained on as "
            "unvoiced sound, and take the other speakers' range. If they are not whispers, take them out, or widen "
            "pitch.f_min and pitch.f_max."
        )
    pooled_range = _pitch_range(pooled)
    ranges = {name: _pitch_range(values) if len(values) else pooled_range for name, values in f0.items()}
    descriptions = (f"{name} ({low:.0f} to {high:.0f} Hz)" for name, (low, _, high) in ranges.items())
    context.info(f"Speakers: {format_list(descriptions)}.")
    return {
        "speakers": list(ranges),
        "pitch": list(ranges.values()),
        "content": {"identity": extractor.encoder.identity, "width": extractor.encoder.width},
    }


def _pitch_range(f0: Tensor) -> list[float]:
    return [round(float(value), 1) for value in np.percentile(f0.numpy(), [1, 50, 99])]


class SegmentDataset(Dataset[VoiceExample]):
    """A data set of random segments with their features. An epoch is about as long as the audio.

    The first 2 GiB stay in memory. The rest come from the cache each time.

    Attributes:
        frames: How many each speaker has, by their number.
    """

    def __init__(self, config: VoiceConfig, clips: Sequence[Clip], metadata: Mapping[str, Any], cache: Path) -> None:
        self._config, self._cache, self._clips = config, cache, split_long_clips(clips)
        self._speakers = {name: number for number, name in enumerate(metadata["speakers"])}
        if new := sorted({speaker_of(clip) for clip in clips} - self._speakers.keys()):
            raise DataError(
                f"The data has speakers that this run did not start with: {format_list(new)}. Take them out, or train "
                "a new run on all of it, with --init and this run."
            )
        frames = [clip.seconds * config.mel.sample_rate / config.mel.hop_length for clip in self._clips]
        self.frames: dict[int, float] = defaultdict(float)
        for clip, count in zip(self._clips, frames, strict=True):
            self.frames[self._speakers[speaker_of(clip)]] += count
        segments = np.maximum(np.array(frames) // config.segment, 1).astype(int)
        self._clip_indices = np.repeat(np.arange(len(frames)), segments)
        self._cached: dict[int, tuple[FrameFeatures, Tensor]] = {}
        self._extractor: FeatureExtractor | None = None

    def extract_features(self, extractor: FeatureExtractor) -> Iterator[tuple[int, Tensor]]:
        """Fill the cache, on whatever device `extractor` has, and give each clip's speaker and content on the way."""
        # A forked worker shares our memory. One that is started anew would be sent a copy.
        start = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
        room = 0 if self._config.workers and start != "fork" else _MAX_CACHED_BYTES
        for number, clip in enumerate(progress.track_progress(self._clips, len(self._clips), "Reading features")):
            wave = clip.load(self._config.mel.sample_rate)
            features = extractor(wave)
            room -= features.content.nbytes + wave.nbytes
            if room > 0:
                self._cached[number] = features, wave
            yield self._speakers[speaker_of(clip)], features.content

    def __len__(self) -> int:
        return len(self._clip_indices)

    def clip(self, index: int) -> Clip:
        """The clip that an item is cut from."""
        return self._clips[int(self._clip_indices[index])]

    def __getitem__(self, index: int) -> VoiceExample:
        mel, length, clip = self._config.mel, self._config.segment, self.clip(index)
        features, wave = self._cached.get(int(self._clip_indices[index])) or self._extract(clip)
        count = len(features.f0)
        # A segment may hang over either end, into silence, so that the ends are drawn as often as the middle.
        frames = torch.arange(length) + torch.randint(-(length // 4), max(count - 3 * length // 4, 0) + 1, ())
        inside = frames.clamp(0, count - 1)
        features = features.apply(lambda values: values[inside])
        features = features._replace(
            voiced=features.voiced * (frames == inside),
            loudness=features.loudness.where(frames == inside, SILENCE_LUFS),
        )
        first, samples = int(frames[0]) * mel.hop_length, length * mel.hop_length
        wave = functional.pad(wave[max(first, 0) : first + samples], (max(-first, 0), samples))[:samples]
        comb = synthesis.harmonic_comb(features.f0, mel.sample_rate, mel.hop_length)
        return VoiceExample(features, torch.tensor(self._speakers[speaker_of(clip)]), comb, wave)

    def _extract(self, clip: Clip) -> tuple[FrameFeatures, Tensor]:
        # On the CPU, since a worker cannot use its parent's GPU. The encoder runs only if the cache was deleted.
        self._extractor = self._extractor or FeatureExtractor(self._config, torch.device("cpu"), self._cache)
        wave = clip.load(self._config.mel.sample_rate)
        return self._extractor(wave), wave
