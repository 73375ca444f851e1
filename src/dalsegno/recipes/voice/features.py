"""What drives the synthesiser, frame by frame: content, pitch, voicing and loudness."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from dalsegno import audio
from dalsegno.audio import decoding, frame_loudness
from dalsegno.audio.f0 import pitch_of_stream
from dalsegno.data import FeatureCache
from dalsegno.errors import ConfigError
from dalsegno.recipes.voice import content
from dalsegno.recipes.voice.config import VoiceConfig
from dalsegno.recipes.voice.spool import SpooledWave

_VERSION = 2  # Raise it when any feature's numbers change.
_UNVOICED_F0 = 150.0  # The pitch in Hz that the comb idles at where a whole recording is unvoiced.
_BLOCK = 2048


class FrameFeatures(NamedTuple):
    """The features of each frame. `content` is `[..., frames, width]` and the others `[..., frames]`.

    Attributes:
        f0: The pitch in Hz.
        voiced: 0 or 1.
        loudness: In LUFS.
        level: The loudness of the whole recording, in every frame. The networks see loudness only against it, so
            they treat a quiet recording as they do a loud one.
    """

    content: Tensor
    f0: Tensor
    voiced: Tensor
    loudness: Tensor
    level: Tensor

    def apply(self, function: Callable[[Tensor], Tensor]) -> "FrameFeatures":
        """The features with `function` applied to every field."""
        return FrameFeatures(*map(function, self))

    def transpose(self, semitones: float) -> "FrameFeatures":
        """The features with the pitch raised by `semitones`."""
        return self._replace(f0=self.f0 * 2 ** (semitones / 12))


class FeatureExtractor:
    """An extractor of features from waves at the run's rate. With a `cache` folder, each is computed once.

    `encoder_path` is where the config's encoder is now, if it has moved.
    """

    def __init__(
        self, config: VoiceConfig, device: torch.device, cache: Path | None = None, encoder_path: str | None = None
    ) -> None:
        self._name = os.path.expanduser(encoder_path) if encoder_path else config.content.encoder
        self._rate, self._hop = config.mel.sample_rate, config.mel.hop_length
        self._pitch_range = config.pitch.f_min, config.pitch.f_max
        self.encoder = content.load_encoder(self._name, config.content.layer, device)
        self._content: Callable[[Tensor], Tensor] = self.encoder
        self._prosody: Callable[[Tensor], Tensor]
        self._prosody = functools.partial(_extract_prosody, self._rate, self._hop, *self._pitch_range)
        if cache is not None:
            self._content = FeatureCache(cache, self._content, [_VERSION, self.encoder.identity])
            self._prosody = FeatureCache(cache, self._prosody, [_VERSION, *self._prosody.args])

    def require_encoder(self, identity: str) -> None:
        """Refuse an encoder other than the one that a model was trained on."""
        if identity != self.encoder.identity:
            raise ConfigError(
                f"The content encoder '{self._name}' has other weights, or another layer, than this voice was trained "
                "on. Name the one that it had then, or train a new run with --init."
            )

    def __call__(self, wave: Tensor) -> FrameFeatures:
        features = self._with_level(*self._prosody(wave))
        coarse = self._content(torch.from_numpy(decoding.resample(wave.numpy(), self._rate, content.RATE)))
        return features._replace(content=torch.cat(list(self._align([coarse], len(features.f0)))))

    def stream(self, wave: SpooledWave, resampled: SpooledWave) -> tuple[FrameFeatures, Iterator[Tensor]]:
        """A recording's features without the content, which is most of their size, and that in blocks.

        Args:
            resampled: The same at 16 kHz, where both the pitch tracker and the encoder listen.
        """
        normalized = ((block - wave.mean) / (wave.peak or 1) for block in resampled)
        f0, voiced = pitch_of_stream(normalized, wave.length, self._rate, self._hop, *self._pitch_range)
        loudness = frame_loudness.loudness_of_stream(wave, wave.length, self._rate, self._hop)
        return self._with_level(f0, voiced.float(), loudness), self._align(self.encoder.stream(resampled), len(f0))

    def _with_level(self, f0: Tensor, voiced: Tensor, loudness: Tensor) -> FrameFeatures:
        """The features, with content of width 0."""
        capped = loudness.clamp_max(
            frame_loudness.voice_peak_level(loudness.numpy(), voiced.numpy() > 0, self._rate / self._hop)
        )
        level = (capped / 10 * 2.3).softmax(0) @ capped  # Weighted by power, so that pauses do not count.
        no_content = torch.zeros(len(f0), 0)
        return FrameFeatures(no_content, f0.where(f0 > 0, _UNVOICED_F0), voiced, loudness, level.expand(len(f0)))

    def _align(self, coarse: Iterable[Tensor], frames: int) -> Iterator[Tensor]:
        """The encoder's frames, interpolated to the model's."""
        step = self._hop * content.RATE / (self._rate * content.HOP)
        groups = (torch.arange(frames).double() * step).split(_BLOCK)
        spans = [(max(int(positions[0]) - 1, 0), int(positions[-1]) + 2) for positions in groups]
        parts = decoding.split_stream((block.numpy() for block in coarse), spans)
        for positions, (first, _), part in zip(groups, spans, map(torch.from_numpy, parts), strict=True):
            before, after = (part[(positions.long() - first + shift).clamp_max(len(part) - 1)] for shift in (0, 1))
            yield before.lerp(after, positions.frac().half()[:, None])


def _extract_prosody(rate: int, hop: int, f_min: float, f_max: float, wave: Tensor) -> Tensor:
    f0, voiced = audio.pitch(wave, rate, hop, f_min=f_min, f_max=f_max)
    return torch.stack([f0, voiced.float(), audio.loudness(wave, rate, hop)])
