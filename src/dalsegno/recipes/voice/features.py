"""What drives the synthesiser, frame by frame: content, pitch, voicing and loudness."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from dalsegno import audio
from dalsegno.audio import decoding, levels
from dalsegno.data import FeatureCache
from dalsegno.errors import ConfigError
from dalsegno.recipes.voice import content
from dalsegno.recipes.voice.config import VoiceConfig

_VERSION = 2  # Raise it when any feature's numbers change.
_WHISPERED = 150.0  # The pitch in Hz that the comb idles at where a whole recording is unvoiced.


class Features(NamedTuple):
    """`content` is `[..., frames, width]` and the others `[..., frames]`.

    Attributes:
        voiced: 0 or 1.
        loudness: In LUFS.
        level: The loudness of the whole recording, in every frame. The networks see loudness only against it, so
            they treat a quiet recording as they do a loud one.
    """

    content: Tensor
    hertz: Tensor
    voiced: Tensor
    loudness: Tensor
    level: Tensor

    def each(self, change: Callable[[Tensor], Tensor]) -> "Features":
        """With every field changed alike."""
        return Features(*map(change, self))

    def transposed(self, semitones: float) -> "Features":
        return self._replace(hertz=self.hertz * 2 ** (semitones / 12))


class Analyser:
    """Waves at the run's rate to their features. With a `cache` folder, each is computed once.

    `moved` is where the config's encoder is now.
    """

    def __init__(
        self, config: VoiceConfig, device: torch.device, cache: Path | None = None, moved: str | None = None
    ) -> None:
        self._name = os.path.expanduser(moved) if moved else config.content.encoder
        self._rate, self._hop = config.mel.sample_rate, config.mel.hop_length
        self.encoder = content.encoder(self._name, config.content.layer, device)
        self._content: Callable[[Tensor], Tensor] = self.encoder
        self._prosody: Callable[[Tensor], Tensor]
        self._prosody = functools.partial(_prosody, self._rate, self._hop, config.pitch.f_min, config.pitch.f_max)
        if cache is not None:
            self._content = FeatureCache(cache, self._content, [_VERSION, self.encoder.identity])
            self._prosody = FeatureCache(cache, self._prosody, [_VERSION, *self._prosody.args])

    def insist_on(self, identity: str) -> None:
        """Refuse an encoder other than the one that a model was trained on."""
        if identity != self.encoder.identity:
            raise ConfigError(
                f"The content encoder '{self._name}' has other weights, or another layer, than this voice was trained "
                "on. Name the one that it had then, or train a new run with --init."
            )

    def __call__(self, wave: Tensor) -> Features:
        hertz, voiced, loudness = self._prosody(wave)
        coarse = self._content(torch.from_numpy(decoding.resample(wave.numpy(), self._rate, content.RATE)))
        places = torch.arange(len(hertz)).double() * (self._hop * content.RATE / (self._rate * content.HOP))
        before, after = (coarse[(places.long() + shift).clamp_max(len(coarse) - 1)] for shift in (0, 1))
        sung = loudness.clamp_max(levels.ceiling(loudness.numpy(), voiced.numpy() > 0, self._rate / self._hop))
        level = (sung / 10 * 2.3).softmax(0) @ sung  # Weighted by power, so that pauses do not count.
        return Features(
            before.lerp(after, places.frac().half()[:, None]),
            hertz.where(hertz > 0, _WHISPERED),
            voiced,
            loudness,
            level.expand(len(hertz)),
        )


def _prosody(rate: int, hop: int, f_min: float, f_max: float, wave: Tensor) -> Tensor:
    hertz, voiced = audio.pitch(wave, rate, hop, f_min=f_min, f_max=f_max)
    return torch.stack([hertz, voiced.float(), audio.loudness(wave, rate, hop)])
