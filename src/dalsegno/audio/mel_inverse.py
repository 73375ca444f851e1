"""From a log-mel spectrogram back to magnitudes, and on to a wave without a trained model."""

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.audio import stft
from dalsegno.audio.mel import Mel, MelTransform, filterbank, left_padding, log_factor
from dalsegno.errors import DataError

MOMENTUM = 0.99


class InverseMelScale(nn.Module):
    """The filterbank's pseudo-inverse, from log-mels `[..., n_mels, frames]` to magnitudes `[..., frames, bins]`."""

    inverse: Tensor

    def __init__(self, mel: Mel) -> None:
        super().__init__()
        self.mel = mel
        # Bands narrower than an FFT bin make the filters nearly singular; the cut-off keeps the inverse tame.
        filters = filterbank(mel)
        inverse = np.linalg.pinv(filters, 1e-3)
        if mel.power == 2:  # Powers span too wide a range to invert. This turns a band's root into its magnitude.
            inverse *= np.sqrt(filters.sum(1))
        self.register_buffer("inverse", torch.from_numpy(inverse.T).float().contiguous(), persistent=False)

    def forward(self, log_mel: Tensor) -> Tensor:
        with torch.autocast(log_mel.device.type, enabled=False):
            bands = (log_mel.float().transpose(-1, -2) / (log_factor(self.mel) * self.mel.power)).exp()
            return (bands @ self.inverse).clamp_min(0)


@torch.no_grad()
def griffin_lim(log_mel: Tensor, mel: Mel, *, iterations: int = 32) -> Tensor:
    """Turn log-mel spectrograms into waves `[..., frames * hop_length]` without a trained vocoder.

    This is the fast Griffin-Lim algorithm (Perraudin, Balazs and Søndergaard, 2013). It starts from fixed random
    phases, so the result is repeatable and the global random state is not touched.

    Args:
        log_mel: The spectrograms, `[..., n_mels, frames]`.
        mel: The settings with which they were computed.
        iterations: How many times to refine the phases. More take longer and sound cleaner.
    """
    if log_mel.ndim < 2 or log_mel.shape[-2] != mel.n_mels or log_mel.shape[-1] == 0:
        raise DataError(f"Griffin-Lim needs a spectrogram [..., {mel.n_mels}, frames], not {list(log_mel.shape)}.")
    magnitude = InverseMelScale(mel).to(log_mel.device)(log_mel)
    window = MelTransform(mel).window.to(log_mel.device)
    phases = torch.rand(magnitude.shape[-2:], generator=torch.Generator().manual_seed(0), device="cpu") * 2 * torch.pi
    phasors = refine_phase(magnitude, torch.exp(1j * phases).to(log_mel.device), window, mel, iterations)
    return stft.istft(magnitude * phasors, window, mel.hop_length, left_padding(mel))


@torch.no_grad()
def refine_phase(
    magnitude: Tensor, phasors: Tensor, window: Tensor, mel: Mel, iterations: int, *, softness: float = 0.0
) -> Tensor:
    """Run Griffin-Lim iterations, and return phasors with which `magnitude` is nearer to the STFT of a real wave.

    With `softness`, a bin that an iteration leaves below that share of its magnitude is not raised all the way.
    Its phase is little more than rounding error, which would otherwise grow with each iteration.
    """
    hop, left = mel.hop_length, left_padding(mel)
    floor = (softness * magnitude).square_().add_(1e-20)
    spectra, previous = magnitude * phasors, None
    # In place and on real views: new memory, and products of complex with real numbers, cost more than the FFTs.
    for remaining in reversed(range(iterations)):
        wave = stft.istft(spectra, window, hop, left)
        projected = torch.view_as_real(stft.stft(stft.reflect_pad(wave, left, mel.n_fft - hop - left), window, hop))
        extrapolated = projected.clone() if previous is None else previous.lerp_(projected, 1 + MOMENTUM)
        real, imaginary = extrapolated.unbind(-1)
        scale = floor.addcmul(real, real).addcmul_(imaginary, imaginary).rsqrt_()
        if remaining:
            scale *= magnitude
        real *= scale
        imaginary *= scale
        phasors = spectra = torch.view_as_complex(extrapolated)
        previous = projected
    return phasors
