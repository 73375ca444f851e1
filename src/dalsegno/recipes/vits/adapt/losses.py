"""The losses of each phase, on a batch of its examples."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from dalsegno.recipes.common.host_sync import copy_async
from dalsegno.recipes.vits.adapt.analysis import Analyzer, band_means, perturb
from dalsegno.recipes.vits.adapt.examples import BaseSpeech, Prosody, Timbre
from dalsegno.recipes.vits.networks import alignment
from dalsegno.recipes.vits.networks.adapter import AdaptedSynthesizer
from dalsegno.recipes.vits.networks.spectral_filter import BANDS, triangular_bands
from dalsegno.recipes.vits.networks.synthesizer import Scales

_CROP_FRAMES = 48
_PITCH_CROPS = 8  # Each goes through the flow and back, which is most of that phase's work.
_LOSS_BANDS = 32  # Wider than a harmonic's spacing, since the two pitches never agree exactly.
_FLOOR = 1e-4
_ABOVE_ANY_PITCH = 1e3  # Octaves.
_OVERSHOOT = 1.1  # A fit to averages stops short of the speaker, so the voice applies this multiple of it.
_CONTOUR_WEIGHT = 0.3  # Text foretells little of the contour, so that loss alone would make the voice monotonous.


def posterior_losses(voice: AdaptedSynthesizer, analyzer: Analyzer, batch: Sequence[BaseSpeech]) -> dict[str, Tensor]:
    """The errors of both of the analyzer's networks."""
    (features, mean, latents, octaves, voiced), mask = _random_crops(batch)
    errors = (analyzer.posterior(perturb(features), mask) - mean).square().sum(1, keepdim=True)
    pitch_errors = (_estimate_pitch(voice, analyzer, latents) - octaves).abs()
    return {"posterior": _masked_mean(errors, mask), "pitch_estimate": _masked_mean(pitch_errors, voiced)}


def prosody_losses(
    voice: AdaptedSynthesizer, analyzer: Analyzer, scales: Scales, kl_weight: float, batch: Sequence[Prosody]
) -> dict[str, Tensor]:
    """Those of the durations and of the pitch, for a voice that speaks with `scales`."""
    pitch = pitch_losses(voice, analyzer, batch, float(scales.noise), kl_weight)
    return duration_losses(voice, batch, float(scales.length)) | pitch


def duration_losses(voice: AdaptedSynthesizer, batch: Sequence[Prosody], length_scale: float) -> dict[str, Tensor]:
    """A Poisson likelihood, which is best when the durations are right on average, and so the speaking rate is."""
    hidden, mask = _pad([each.prior.hidden[0] for each in batch]), _pad([each.prior.mask[0] for each in batch])
    offsets = voice.adapter.durations(hidden, mask, voice.embed_speakers(torch.cat([each.speaker for each in batch])))
    exact = (_pad([each.base_log_durations for each in batch]) + offsets).exp() * length_scale
    rounded = exact + (exact.ceil() - exact).detach()  # As in speaking, but with a gradient.
    real = _pad([each.durations[None] for each in batch])
    deviances = rounded - real + real * (real.clamp(min=1) / rounded).log()
    return {"duration": _masked_mean(deviances, mask)}


def pitch_losses(
    voice: AdaptedSynthesizer, analyzer: Analyzer, batch: Sequence[Prosody], noise: float, kl_weight: float
) -> dict[str, Tensor]:
    """The errors of the pitch that the shifted prior would sound, and that prior's KL divergence from the base's.

    `pitch` compares frame with frame. `pitch_range` is the Wasserstein distance of the two distributions.
    """
    batch = batch[:_PITCH_CROPS]
    speaker = voice.embed_speakers(torch.cat([each.speaker for each in batch]))
    hidden, mask = _pad([each.prior.hidden[0] for each in batch]), _pad([each.prior.mask[0] for each in batch])
    by_frames = []
    for each, offsets in zip(batch, voice.adapter.pitch(hidden, mask, speaker), strict=True):
        path = alignment.path_of(each.durations[None], len(each.pitch.voiced))[0]
        by_tokens = (offsets[:, : len(path)], each.prior.mean[0], each.prior.log_std[0])
        by_frames.append([*(values @ path for values in by_tokens), *each.pitch])
    (offsets, mean, log_std, octaves, voiced), mask = _random_crops(by_frames)
    drawn = mean + (offsets + noise * torch.randn_like(mean)) * log_std.exp()
    estimate = _estimate_pitch(voice, analyzer, voice.flow.inverse(drawn, mask, speaker))
    kl = _masked_mean(offsets.square().sum(1, keepdim=True) / 2, mask)
    # Unvoiced frames are equal in both, and sort to the end. Leaving them out would wait for the device.
    ours, theirs = (each.where(voiced > 0, _ABOVE_ANY_PITCH).flatten() for each in (estimate, octaves))
    count = (voiced > 0).sum().clamp(min=1)
    return {
        "pitch": _CONTOUR_WEIGHT * (ours - theirs).abs().sum() / count,
        "pitch_range": (ours.sort().values - theirs.sort().values).abs().sum() / count,
        "kl": kl_weight * kl,
    }


def timbre_losses(voice: AdaptedSynthesizer, batch: Sequence[Timbre], sample_rate: int) -> dict[str, Tensor]:
    """The distance of the filtered spectra from the recordings', in log power and in loudness.

    `smoothness` holds back quick changes of the gains, which would blur consonants where the alignment is off.
    """
    (mean, made, real), mask = _random_crops([each[:3] for each in batch])
    gains = voice.adapter.gains(mean, voice.embed_speakers(torch.cat([each.speaker for each in batch])))
    gains = gains / _OVERSHOOT
    to_bins = copy_async(triangular_bands(BANDS, made.shape[1], sample_rate).T, made.device)
    to_bands = copy_async(band_means(_LOSS_BANDS, made.shape[1], sample_rate), made.device)
    ours, theirs = to_bands @ (made * torch.exp(2 * to_bins @ gains)) + _FLOOR, to_bands @ real + _FLOOR
    log_errors = (ours.log() - theirs.log()).abs().mean(1, keepdim=True)
    loudness_errors = (ours**0.25 - theirs**0.25).abs().mean(1, keepdim=True)
    return {
        "spectrum": 0.5 * _masked_mean(log_errors, mask),
        "loudness": 4 * _masked_mean(loudness_errors, mask),
        "smoothness": gains.diff(dim=2).square().mean(),
    }


def _estimate_pitch(voice: AdaptedSynthesizer, analyzer: Analyzer, latents: Tensor) -> Tensor:
    octaves: Tensor = analyzer.pitch(voice.dec.conv_pre(latents))
    return octaves


def _random_crops(examples: Sequence[Sequence[Tensor]]) -> tuple[list[Tensor], Tensor]:
    """One crop of each example, at the same frames in all its parts, as `[batch, channels, frames]`. And their mask."""
    crops = []
    for parts in examples:
        frames = parts[0].shape[-1]
        start = int(torch.randint(max(frames - _CROP_FRAMES, 0) + 1, ()))
        whole = [*parts, parts[0].new_ones(frames)]
        crops.append([torch.atleast_2d(part)[:, start : start + _CROP_FRAMES] for part in whole])
    *batched, mask = (_pad(parts) for parts in zip(*crops, strict=True))
    return batched, mask


def _pad(items: Sequence[Tensor]) -> Tensor:
    longest = max(item.shape[-1] for item in items)
    return torch.stack([functional.pad(item, (0, longest - item.shape[-1])) for item in items])


def _masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)
