"""The spectrograms that published VITS models were trained on: linear for the posterior, and mel for the loss."""

import torch
from torch import Tensor

from dalsegno.audio import Mel, MelTransform, stft
from dalsegno.recipes.vits.architecture import Architecture

_EPSILON = 1e-6


def linear_spectrogram(wave: Tensor, sizes: Architecture) -> Tensor:
    """The posterior encoder's input: float32 magnitudes `[..., bins, samples // hop_length]`."""
    padding = sizes.n_fft - sizes.hop_length
    padded = stft.reflect_pad(wave.float(), padding // 2, padding - padding // 2)
    spectra = stft.stft(padded, torch.hann_window(sizes.n_fft, device=wave.device), sizes.hop_length)
    return stft.magnitude(spectra, _EPSILON).transpose(-1, -2)


class LossMel(MelTransform):
    """The log-mel of the reconstruction loss, which covers the whole band."""

    def __init__(self, sizes: Architecture, sample_rate: int) -> None:
        framing = {"n_fft": sizes.n_fft, "win_length": sizes.n_fft, "hop_length": sizes.hop_length}
        super().__init__(Mel.named("hifigan", sample_rate=sample_rate, f_max=None, epsilon=_EPSILON, **framing))

    def from_linear(self, spectrogram: Tensor) -> Tensor:
        """The same, of a `linear_spectrogram`. Call it outside autocast."""
        return (self.filters @ spectrogram).clamp_min(self.mel.floor).log()
