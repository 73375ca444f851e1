"""An encoder that measures band levels and pitch, and a decoder that restores them and drives a source-filter model."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from dalsegno.recipes.codec.spectral import build_backbone
from dalsegno.recipes.common.excitation import PERIOD
from dalsegno.recipes.common.host_sync import copy_async
from dalsegno.recipes.common.source_filter import SourceFilter
from dalsegno.recipes.common.source_filter_head import HIGHEST_HERTZ, LOWEST_HERTZ, track_pitch

_FLOOR = 3e-3  # Added to each level, so that no bits go to what lies under noise at about -70 dBFS.
_PITCH_WEIGHT = 20  # An error of 1% in pitch counts as much as one of 20% in a band's level.
_EMPHASIS_BANDS = 7


class SourceFilterEncoder(nn.Module):
    """From waves `[batch, tokens * stack * hop_length]` to latents `[batch, tokens, dim]`. It learns nothing.

    A latent holds the log levels and the log pitch of `stack` frames, each weighted by how much an error in it matters.
    An encoder that is learnt from minutes of one voice codes other voices far worse.
    """

    weights: Tensor

    def __init__(self, synthesizer: SourceFilter, stack: int) -> None:
        super().__init__()
        mel = synthesizer.mel
        self.synthesizer, self.dim = synthesizer, stack * (synthesizer.bands + 1)
        self.context = math.ceil(mel.sample_rate / (stack * mel.hop_length))  # A second, for the pitch tracker.
        hertz = synthesizer.to_bands.argmax(0) * mel.sample_rate / mel.n_fft
        weights = (1 + hertz / 1000) ** -0.4
        weights /= weights.mean()
        weights[mel.n_mels :] *= 0.3  # The slivers at both ends of the spectrum.
        self.register_buffer("weights", functional.pad(weights, (0, 1), value=_PITCH_WEIGHT), persistent=False)

    def forward(self, wave: Tensor) -> Tensor:
        """The pitch is tracked on the CPU, so a wave that is still there spares a host sync."""
        synthesizer, device = self.synthesizer, self.weights.device
        hertz = track_pitch(wave.cpu(), synthesizer.mel, device).hertz
        wave = copy_async(wave, device)
        with torch.autocast(wave.device.type, enabled=False):
            levels = synthesizer.magnitudes(wave) @ synthesizer.to_bands + _FLOOR
        return (torch.cat([levels, hertz[..., None]], -1).log() * self.weights).reshape(len(wave), -1, self.dim)

    def split(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        """Each frame's log levels `[batch, frames, bands]`, with the floor in them, and its pitch in Hz."""
        frames = latents.float().reshape(len(latents), -1, len(self.weights)) / self.weights
        return frames[..., :-1], frames[..., -1].exp().clamp(LOWEST_HERTZ, HIGHEST_HERTZ)


class SourceFilterDecoder(nn.Module):
    """From the encoder's latents to waves. A network corrects the quantized levels, and finds their harmonicity.

    Quantization flattens the spectrum's peaks, which sounds muffled. As in the postfilters of telephone codecs, each
    level's distance from its neighbours' mean therefore grows by a share of `emphasis`.
    """

    def __init__(
        self, encoder: SourceFilterEncoder, *, channels: int, hidden: int, layers: int, emphasis: float
    ) -> None:
        super().__init__()
        self.synthesizer, self._split, self.emphasis = encoder.synthesizer, encoder.split, emphasis
        bands = self.synthesizer.bands
        self.context = self.synthesizer.context(3 * layers) // math.gcd(encoder.dim // (bands + 1), PERIOD)
        self.backbone = build_backbone(bands + 1, channels, hidden, layers)
        self.controls = nn.Linear(channels, 2 * bands)
        nn.init.zeros_(self.controls.weight)
        nn.init.zeros_(self.controls.bias)

    def forward(self, latents: Tensor) -> Tensor:
        return self.synthesize(*self.predict(latents))

    def predict(self, latents: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log levels with the floor in them, the logits of their harmonicity, and the pitch."""
        log_levels, hertz = self._split(latents)
        features = self.backbone(torch.cat([(log_levels + 2) / 2, (hertz[..., None] / 160).log2()], -1))
        correction, harmonicity = self.controls(features).float().chunk(2, -1)
        return log_levels + 0.25 * correction, harmonicity, hertz

    def synthesize(self, log_levels: Tensor, harmonicity: Tensor, hertz: Tensor) -> Tensor:
        mel_levels = log_levels[..., : self.synthesizer.mel.n_mels]
        smooth = functional.avg_pool1d(mel_levels, _EMPHASIS_BANDS, 1, _EMPHASIS_BANDS // 2, count_include_pad=False)
        peaks = functional.pad(mel_levels - smooth, (0, log_levels.shape[-1] - mel_levels.shape[-1]))
        levels = (log_levels + self.emphasis * peaks).clamp(max=10).exp()
        wave: Tensor = self.synthesizer((levels - _FLOOR).clamp_min(_FLOOR / 10).log(), harmonicity, hertz)
        return wave
