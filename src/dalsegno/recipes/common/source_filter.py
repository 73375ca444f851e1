"""Waves from band levels and pitch: a source-filter model, followed by projections that make its spectra consistent."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dalsegno.audio import Mel, MelTransform, stft
from dalsegno.audio.mel import filterbank, left_padding
from dalsegno.recipes.common import excitation

_MOMENTUM = 0.9
_OUTER_BAND_HERTZ = 400  # The spacing of the bands where the mel filters do not reach.
_LIFTER_SECONDS = 0.0018  # Shorter than any pitch period, so that the filter's phase follows the formants alone.
_GUARD_BINS = 4  # At the top of the low band, whose phases are not kept.
FLOOR = 1e-6  # Of a band's level.


class Controls(NamedTuple):
    """What a network predicts for each frame.

    Attributes:
        log_levels: The natural logarithm of each band's mean magnitude, `[batch, frames, bands]`.
        harmonicity: The logit of the share of each band's power that is periodic, `[batch, frames, bands]`.
        pitch: The logits of the pitch classes, `[batch, frames, classes]`.
    """

    log_levels: Tensor
    harmonicity: Tensor
    pitch: Tensor


class FrameTransform(nn.Module):
    """An STFT and its inverse, with spectra as real `[batch, frames, bins, 2]`. The ONNX export replaces it."""

    window: Tensor

    def __init__(self, window: Tensor, hop_length: int, left: int) -> None:
        super().__init__()
        self.hop_length, self.left, self.bins = hop_length, left, len(window) // 2 + 1
        self.register_buffer("window", window.clone(), persistent=False)

    def forward(self, wave: Tensor) -> Tensor:
        padded = stft.reflect_pad(wave, self.left, len(self.window) - self.hop_length - self.left)
        return torch.view_as_real(stft.stft(padded, self.window, self.hop_length))

    def inverse(self, spectra: Tensor) -> Tensor:
        return stft.istft(torch.view_as_complex(spectra.contiguous()), self.window, self.hop_length, self.left)

    def projection(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        """A function from spectra of this shape to the nearest ones that a wave can have."""
        return lambda spectra: self(self.inverse(spectra))

    def scale(self, spectra: Tensor, gains: Tensor) -> Tensor:
        """`spectra * gains[..., None]`, which is several times faster on complex numbers."""
        return torch.view_as_real(torch.view_as_complex(spectra.contiguous()) * gains)


class SourceFilter(nn.Module):
    """A synthesiser without weights. Its bands are the filters of `mel`, followed by some for what those leave out.

    Pulses and noise are mixed and given the bands' levels, with minimum phase. Projections in the manner of fast
    Griffin-Lim then bring the wave's own levels nearer to those. They hold only the bands, not each bin: magnitudes
    that a network predicts bin by bin are too smooth for any real wave, and sound metallic. The lowest quarter of the
    spectrum needs the most rounds, so it gets `low_projections` of its own first, at a quarter of the cost each.
    """

    to_bands: Tensor
    to_bins: Tensor
    to_phase: Tensor
    noise: Tensor
    nearest: Tensor

    def __init__(self, mel: Mel, *, projections: int, low_projections: int) -> None:
        super().__init__()
        self.mel, self.projections, self.low_projections = mel, projections, low_projections
        window, hop, left = MelTransform(mel).window, mel.hop_length, left_padding(mel)
        self.transform = FrameTransform(window, hop, left)
        step = math.gcd(4, mel.n_fft, hop, left)
        self.low_transform = FrameTransform(window[::step], hop // step, left // step)

        filters = _covering_filters(mel)
        self.bands = len(filters)
        to_bins = filters / filters.sum(0)
        cepstra = np.fft.irfft(to_bins, mel.n_fft)[:, : round(_LIFTER_SECONDS * mel.sample_rate) + 1]
        matrices = {
            "to_bands": filters.T / filters.sum(1).clip(min=1e-9),
            "to_bins": to_bins,
            "to_phase": 2 * np.fft.rfft(cepstra, mel.n_fft).imag,
        }
        for name, matrix in matrices.items():
            self.register_buffer(name, torch.from_numpy(matrix).float().contiguous(), persistent=False)
        self.register_buffer("noise", excitation.noise_spectra(window, hop), persistent=False)
        peaks = torch.from_numpy(filters.argmax(1))
        outer = (peaks[mel.n_mels :, None] - peaks[: mel.n_mels]).abs().argmin(1)
        self.register_buffer("nearest", torch.cat([torch.arange(mel.n_mels), outer]), persistent=False)

    def extend(self, mel_levels: Tensor) -> Tensor:
        """Levels for all bands from the mel filters' `[..., n_mels]`. Each other band gets the nearest filter's."""
        return mel_levels.index_select(-1, self.nearest)

    def context(self, network_context: int) -> int:
        """How many frames to each side can reach a frame's sound. Chunks must start at multiples of `PERIOD`."""
        reach = (self.projections + self.low_projections + 2) * (math.ceil(self.mel.n_fft / self.mel.hop_length) - 1)
        frames = network_context + excitation.PHASE_BLOCK + reach + 1
        return math.ceil(frames / excitation.PERIOD) * excitation.PERIOD

    def magnitudes(self, wave: Tensor) -> Tensor:
        """`[batch, frames, bins]`, for waves `[batch, frames * hop_length]`."""
        return _magnitudes(self.transform(wave.float()))

    def log_levels(self, magnitudes: Tensor) -> Tensor:
        return (magnitudes @ self.to_bands + FLOOR).log()

    def pulse_spectra(self, hertz: Tensor) -> Tensor:
        cycles = hertz * (self.mel.hop_length / self.mel.sample_rate)
        spectra: Tensor = self.transform(excitation.pulse_train(cycles, self.mel.hop_length))
        return spectra

    def harmonicity_loss(self, harmonicity: Tensor, hertz: Tensor, magnitudes: Tensor) -> Tensor:
        """The Itakura-Saito divergence of real `magnitudes` from those of the mixed sources at the real levels."""
        pulses = self.pulse_spectra(hertz).square().sum(-1) / self.transform.window.square().sum()
        periodic = harmonicity.sigmoid() @ self.to_bins
        expected = (periodic * pulses + 1 - periodic + 1e-3).sqrt()
        gains = (self.log_levels(magnitudes) - self.log_levels(expected)) @ self.to_bins
        log_ratio = (magnitudes + 1e-7).log() - expected.log() - gains
        return (log_ratio.exp() - log_ratio - 1).mean()

    def forward(self, log_levels: Tensor, harmonicity: Tensor, hertz: Tensor) -> Tensor:
        """Waves `[batch, frames * hop_length]`. Only the levels get a gradient, through their last adjustment."""
        levels = log_levels.clamp(max=10).exp()
        with torch.no_grad():
            spectra = self._filter(self._mix_sources(harmonicity, hertz), log_levels.clamp(max=10))
            spectra = self._adjust_levels(spectra, levels, 0)
            if self.low_projections and self.low_transform.bins > _GUARD_BINS:
                bins, kept = self.low_transform.bins, self.low_transform.bins - _GUARD_BINS
                others = _magnitudes(spectra[:, :, bins:]) @ self.to_bands[bins:]
                low = self._project(self.low_transform, spectra[:, :, :bins], levels, others, self.low_projections)
                spectra = torch.cat([low[:, :, :kept], spectra[:, :, kept:]], 2)
            spectra = self._project(self.transform, spectra, levels, 0, self.projections)
        return self.transform.inverse(self._adjust_levels(spectra, levels, 0))

    def _mix_sources(self, harmonicity: Tensor, hertz: Tensor) -> Tensor:
        periodic = (harmonicity.sigmoid() @ self.to_bins).clamp(0, 1)[..., None]
        noise = self.noise[torch.arange(hertz.shape[1], device=hertz.device) % excitation.PERIOD]
        return periodic.sqrt() * self.pulse_spectra(hertz) + (1 - periodic).sqrt() * noise

    def _filter(self, spectra: Tensor, log_levels: Tensor) -> Tensor:
        gain, phase = (log_levels @ self.to_bins).exp(), log_levels @ self.to_phase
        cosine, sine = gain * phase.cos(), gain * phase.sin()
        real, imaginary = spectra.unbind(-1)
        return torch.stack([real * cosine - imaginary * sine, real * sine + imaginary * cosine], -1)

    def _project(
        self, transform: FrameTransform, spectra: Tensor, levels: Tensor, others: Tensor | float, rounds: int
    ) -> Tensor:
        project, previous = transform.projection(spectra), None
        for _ in range(rounds):
            projected = project(spectra)
            ahead = projected if previous is None else previous.lerp(projected, 1 + _MOMENTUM)
            spectra, previous = self._adjust_levels(ahead, levels, others), projected
        return spectra

    def _adjust_levels(self, spectra: Tensor, levels: Tensor, others: Tensor | float) -> Tensor:
        """Bring the lowest bins to `levels` by smooth gains. The bins above them add `others` to those levels."""
        bins = spectra.shape[2]
        ratios = levels / (_magnitudes(spectra) @ self.to_bands[:bins] + (others + FLOOR / 100))
        return self.transform.scale(spectra, ratios @ self.to_bins[:, :bins])


def _magnitudes(spectra: Tensor) -> Tensor:
    real, imaginary = spectra.square().unbind(-1)
    return (real + imaginary).sqrt()


def _covering_filters(mel: Mel) -> NDArray[np.float64]:
    """The mel filters with peaks of about 1, and then triangles that fill up what they leave of each bin."""
    filters = filterbank(dataclasses.replace(mel, norm="none"))
    left_over = 1 - filters.sum(0)
    left_over[left_over < 1e-6] = 0
    hertz = np.fft.rfftfreq(mel.n_fft, 1 / mel.sample_rate)
    centers = np.linspace(0, hertz[-1], math.ceil(hertz[-1] / _OUTER_BAND_HERTZ) + 1)
    outer = np.stack([np.interp(hertz, centers, peak) for peak in np.eye(len(centers))]) * left_over
    return np.concatenate([filters, outer[outer.sum(1) > 0]])
