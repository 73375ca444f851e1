"""A minimum-phase filter whose gains change from frame to frame, made only of operations that any ONNX Runtime has."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

BANDS = 48
_CORNER_HERTZ = 1500  # Bands are evenly spaced below about this frequency, and logarithmically above it.


def triangular_bands(bands: int, bins: int, sample_rate: int) -> Tensor:
    """Weights `[bands, bins]` from 0 Hz to half the sample rate. Those of each bin add up to 1."""
    places = torch.log1p(torch.linspace(0, sample_rate / 2, bins) / _CORNER_HERTZ)
    places = places * (bands - 1) / places[-1]
    return (1 - (places - torch.arange(bands)[:, None]).abs()).clamp(min=0)


class SpectralFilter(nn.Module):
    """Overlap-add convolution: each Hann window of two hops is filtered by the gains of the frame at its centre.

    A minimum-phase filter rings after a sound and not before it, as the vocal tract does. Its phase is a linear
    function of its log magnitude, so both come from the gains by one matrix product.
    """

    fourier: Tensor
    inverse_fourier: Tensor
    to_log_magnitude: Tensor
    to_phase: Tensor

    def __init__(self, hop_length: int, sample_rate: int) -> None:
        super().__init__()
        self.hop_length, size = hop_length, 3 * hop_length
        self.bins = size // 2 + 1
        bands = triangular_bands(BANDS, self.bins, sample_rate)
        cepstra = torch.fft.irfft(bands, size)
        cepstra[:, 1 : math.ceil(size / 2)] *= 2
        cepstra[:, self.bins :] = 0
        spectra = torch.fft.rfft(torch.hann_window(2 * hop_length).diag(), size)
        identity = torch.eye(self.bins)
        matrices = {
            "fourier": torch.cat([spectra.real, spectra.imag], 1),
            "inverse_fourier": torch.fft.irfft(torch.cat([identity + 0j, identity * 1j]), size),
            "to_log_magnitude": bands,
            "to_phase": torch.fft.rfft(cepstra).imag.contiguous(),
        }
        for name, matrix in matrices.items():
            self.register_buffer(name, matrix, persistent=False)

    def forward(self, waves: Tensor, gains: Tensor) -> Tensor:
        """`waves` is `[batch, frames * hop_length]`, and `gains` is `[batch, BANDS, frames]` in nepers."""
        hop, half, gains = self.hop_length, self.hop_length // 2, gains.transpose(1, 2)
        blocks = functional.pad(waves, (half, hop - half)).reshape(waves.shape[0], -1, hop)
        real, imaginary = (torch.cat([blocks[:, :-1], blocks[:, 1:]], 2) @ self.fourier).split(self.bins, 2)
        magnitude, phase = (gains @ self.to_log_magnitude).exp(), gains @ self.to_phase
        # Only the change is transformed back, so that gains of 0 return the very same wave, at its ends too.
        cosine, sine = magnitude * phase.cos() - 1, magnitude * phase.sin()
        spectra = torch.cat([real * cosine - imaginary * sine, real * sine + imaginary * cosine], 2)
        first, second, third = (part.flatten(1) for part in (spectra @ self.inverse_fourier).split(hop, 2))
        change = functional.pad(first, (0, 2 * hop)) + functional.pad(second, (hop, hop))
        change = change + functional.pad(third, (2 * hop, 0))
        return waves + change[:, half : half - 2 * hop]
