"""The short-time Fourier transform and its inverse, from operations that are deterministic on CUDA.

PyTorch's reflection padding has no deterministic backward pass there, and `torch.istft` can neither
invert uncentred frames nor be exported. Spectra are laid out `[..., frames, bins]`.
"""

import torch
from torch import Tensor


def reflect(wave: Tensor, left: int, right: int) -> Tensor:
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


def analyse(padded: Tensor, window: Tensor, hop_length: int) -> Tensor:
    """Complex spectra of the frames of an already padded signal."""
    spectra: Tensor = torch.fft.rfft(padded.unfold(-1, len(window), hop_length) * window)
    return spectra


def centred(wave: Tensor, window: Tensor, hop_length: int) -> Tensor:
    """Complex spectra of frames centred on multiples of `hop_length`."""
    return analyse(reflect(wave, len(window) // 2, len(window) // 2), window, hop_length)


def synthesise(spectra: Tensor, window: Tensor, hop_length: int, trim: int) -> Tensor:
    """The least-squares inverse of `analyse`: `frames * hop_length` samples, from `trim` on."""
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
    count, parts = frames.shape[-2], window.split(hop_length)
    total = frames.new_zeros(*frames.shape[:-2], count + len(parts), hop_length)
    for shift, (piece, part) in enumerate(zip(frames.split(hop_length, -1), parts, strict=True)):
        total[..., shift : shift + count, : len(part)].addcmul_(piece, part)
    return total.flatten(-2)
