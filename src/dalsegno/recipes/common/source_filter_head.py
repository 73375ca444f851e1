"""The layer that predicts a source-filter model's controls, and the losses that train it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dalsegno import audio
from dalsegno.recipes.common.host_sync import copy_async
from dalsegno.recipes.common.source_filter import Controls, SourceFilter

LOWEST_HERTZ, _CLASSES_PER_OCTAVE, CLASSES = 55.0, 96, 432
HIGHEST_HERTZ = LOWEST_HERTZ * 2 ** (CLASSES / _CLASSES_PER_OCTAVE)
_TARGET_WIDTH = 1.5  # Classes.
_COMB_TOP_HERTZ = 2500


class PitchComb(nn.Module):
    """How well the harmonics of each pitch class fit magnitudes `[..., bins]`, from -1 to 1.

    A network that is given this need not learn each pitch from examples, so it follows voices that it has not heard.
    """

    hertz: Tensor
    combs: Tensor

    def __init__(self, mel: audio.Mel) -> None:
        super().__init__()
        hertz = LOWEST_HERTZ * 2 ** (np.arange(CLASSES) / _CLASSES_PER_OCTAVE)
        bins = np.fft.rfftfreq(mel.n_fft, 1 / mel.sample_rate)
        harmonics = bins[bins < _COMB_TOP_HERTZ, None] / hertz
        combs = np.cos(2 * np.pi * harmonics) * (harmonics > 0.25) / np.sqrt(np.maximum(harmonics, 1))
        combs /= np.linalg.norm(combs, axis=0).clip(min=1e-9)
        self.register_buffer("hertz", torch.from_numpy(hertz).float(), persistent=False)
        self.register_buffer("combs", torch.from_numpy(combs).float(), persistent=False)

    def forward(self, magnitudes: Tensor) -> Tensor:
        return functional.normalize((magnitudes[..., : len(self.combs)] + 1e-9).sqrt(), dim=-1) @ self.combs


class SourceFilterHead(nn.Module):
    """From a network's features `[batch, frames, channels]` and rough band levels, to `Controls` and on to waves."""

    inverse: Tensor

    def __init__(self, synthesizer: SourceFilter, channels: int) -> None:
        super().__init__()
        self.synthesizer, self.comb = synthesizer, PitchComb(synthesizer.mel)
        self.levels = nn.Linear(channels, synthesizer.bands)
        self.harmonicity = nn.Linear(channels, synthesizer.bands)
        self.pitch = nn.Linear(channels, CLASSES + 1)  # The last output is the trust in the comb.
        for layer in (self.levels, self.harmonicity, self.pitch):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)
        inverse = torch.linalg.pinv(synthesizer.to_bands.double(), rtol=1e-2)[:, : len(self.comb.combs)]
        self.register_buffer("inverse", inverse.float().contiguous(), persistent=False)

    def comb_scores(self, log_levels: Tensor) -> Tensor:
        scores: Tensor = self.comb((log_levels.clamp(max=10).exp() @ self.inverse).clamp_min(0))
        return scores

    def predict(self, features: Tensor, log_levels: Tensor, comb_scores: Tensor) -> Controls:
        levels, harmonicity, pitch = (layer(features).float() for layer in (self.levels, self.harmonicity, self.pitch))
        pitch = pitch[..., :-1] + 20 * (1 + pitch[..., -1:]) * comb_scores
        return Controls(log_levels + 0.25 * levels, harmonicity, pitch)

    def forward(self, controls: Controls) -> Tensor:
        hertz = self.comb.hertz[controls.pitch.argmax(-1)]
        wave: Tensor = self.synthesizer(controls.log_levels, controls.harmonicity, hertz)
        return wave

    def losses(self, controls: Controls, real: Tensor, track: audio.PitchTrack) -> dict[str, Tensor]:
        """`mel` for the levels, `pitch` for the pitch classes, and `spectral` for the harmonicity."""
        synthesizer = self.synthesizer
        magnitudes = synthesizer.magnitudes(real)
        position = _CLASSES_PER_OCTAVE * (track.hertz / LOWEST_HERTZ).log2()
        distance = (torch.arange(CLASSES, device=real.device) - position[..., None]) / _TARGET_WIDTH
        cross_entropy = -((-distance.square() / 2).softmax(-1) * controls.pitch.log_softmax(-1)).sum(-1)

        return {
            "mel": functional.l1_loss(controls.log_levels, synthesizer.log_levels(magnitudes)),
            "pitch": (cross_entropy * track.voiced).mean(),
            "spectral": synthesizer.harmonicity_loss(controls.harmonicity, track.hertz, magnitudes),
        }


def track_pitch(batch: Tensor, mel: audio.Mel, device: torch.device) -> audio.PitchTrack:
    """The pitch in the middle of each hop of crops `[batch, frames * hop_length]`, which are on the CPU."""
    joined = batch.float().nan_to_num(0, 0, 0).flatten().roll(-(mel.hop_length // 2))
    track = audio.pitch(joined, mel.sample_rate, mel.hop_length)
    hertz, voiced = (copy_async(each[:-1].view(len(batch), -1), device) for each in track)
    return audio.PitchTrack(hertz.clamp_min(LOWEST_HERTZ), voiced)
