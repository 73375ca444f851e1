"""The short-time Fourier transform and its inverse, from operations that are deterministic on CUDA.

PyTorch's reflection padding has no deterministic backward pass there, and `torch.istft` can neither
invert uncentred frames nor be exported. Spectra are laid out `[..., frames, bins]`.
"""

import torch
from torch import Tensor


def reflect_pad(wave: Tensor, left: int, right: int) -> Tensor:
    """Pad the last axis by reflection, again and again if the padding is longer than the signal."""
    if wave.shape[-1] == 1:
        return wave.expand(*wave.shape[:-1], left + 1 + right)
    length = wave.shape[-1]
    if max(left, right) >= length:
        period = torch.cat([wave, wave[..., 1:-1].flip(-1)], -1)
        start = -left % period.shape[-1]
        total = left + length + right
        return period.tile((start + total) // period.shape[-1] + 1)[..., start : start + total]
    head, tail = wave[..., 1 : left + 1], wave[..., length - 1 - right : length - 1]
    return torch.cat([head.flip(-1), wave, tail.flip(-1)], -1)


def stft(padded: Tensor, window: Tensor, hop_length: int) -> Tensor:
    """The complex STFT of a signal that is padded already."""
    spectra: Tensor = torch.fft.rfft(padded.unfold(-1, len(window), hop_length) * window)
    return spectra


def centered_stft(wave: Tensor, window: Tensor, hop_length: int) -> Tensor:
    """The complex STFT with frames centred on multiples of `hop_length`, as `torch.stft(center=True)` has them."""
    return stft(reflect_pad(wave, len(window) // 2, len(window) // 2), window, hop_length)


def istft(spectra: Tensor, window: Tensor, hop_length: int, trim: int) -> Tensor:
    """The least-squares inverse of `stft`: `frames * hop_length` samples, from `trim` on."""
    count = spectra.shape[-2]
    wave = _overlap_add(torch.fft.irfft(spectra, len(window)), window, hop_length)
    weight = _overlap_add(window.expand(count, -1), window, hop_length)
    kept = slice(trim, trim + count * hop_length)
    return wave[..., kept] / weight[kept].clamp_min(1e-3)


def magnitude(spectra: Tensor, epsilon: float) -> Tensor:
    """`sqrt(|spectra|² + epsilon)`, whose gradient is finite in digital silence too."""
    if not epsilon:
        return spectra.abs()
    return (spectra.real.square() + spectra.imag.square() + epsilon).sqrt()


def _overlap_add(frames: Tensor, window: Tensor, hop_length: int) -> Tensor:
    count, window_parts = frames.shape[-2], window.split(hop_length)
    total = frames.new_zeros(*frames.shape[:-2], count + len(window_parts), hop_length)
    for shift, (frame_part, window_part) in enumerate(zip(frames.split(hop_length, -1), window_parts, strict=True)):
        total[..., shift : shift + count, : len(window_part)].addcmul_(frame_part, window_part)
    return total.flatten(-2)
