"""Running both stages over a recording of any length, without seams."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from dalsegno.audio import MelTransform
from dalsegno.recipes.voice import synthesis
from dalsegno.recipes.voice.features import FrameFeatures
from dalsegno.recipes.voice.model import VoiceModel

CHUNK = 2048


@torch.no_grad()
def synthesize(voice: VoiceModel, features: FrameFeatures, speaker: int, seed: int = 0) -> Tensor:
    """The synthesiser's wave, `frames * hop_length` samples on the CPU.

    The sources run through the whole recording, and each chunk is given all the context that the network can see.
    So the result is that of a single pass.
    """
    hop, device, chunks = voice.mel.hop_length, next(voice.parameters()).device, []
    comb = synthesis.harmonic_comb(features.f0, voice.mel.sample_rate, hop)
    noise = torch.randn(len(comb), generator=torch.Generator().manual_seed(seed))
    for window, kept in _chunk_slices(len(features.f0), voice.synthesiser.context):
        sources = torch.stack([source[window.start * hop : window.stop * hop] for source in (comb, noise)])
        wave = voice.synthesiser(*_batch_window(features, window, speaker, device), sources[None].to(device))
        chunks.append(wave[0, kept.start * hop : kept.stop * hop].cpu())
    return torch.cat(chunks)


@torch.no_grad()
def refine(voice: VoiceModel, coarse: Tensor, features: FrameFeatures, speaker: int, seed: int = 0) -> Tensor:
    """The refiner's log-mel for the synthesiser's `[n_mels, frames]`, on the CPU. Without a refiner, that itself."""
    if voice.refiner is None:
        return coarse
    device, chunks = next(voice.parameters()).device, []
    noise = torch.randn(coarse.shape, generator=torch.Generator().manual_seed(seed))
    for window, kept in _chunk_slices(coarse.shape[-1], voice.refiner.context):
        mel, start = (values[None, :, window].to(device) for values in (coarse, noise))
        chunks.append(voice.refiner(mel, *_batch_window(features, window, speaker, device), start)[0, :, kept].cpu())
    return torch.cat(chunks, -1)


def aligned_mel(transform: MelTransform, wave: Tensor, frames: int) -> Tensor:
    """A log-mel with as many frames as the features, whichever padding its definition has."""
    result: Tensor = transform(functional.pad(wave, (0, frames * transform.mel.hop_length - wave.shape[-1])))
    return result[..., :frames]


def _chunk_slices(frames: int, context: int) -> Iterator[tuple[slice, slice]]:
    """The frames to run on, and which of the results to keep."""
    for start in range(0, frames, CHUNK):
        first = max(start - context, 0)
        yield slice(first, start + CHUNK + context), slice(start - first, start - first + CHUNK)


def _batch_window(
    features: FrameFeatures, window: slice, speaker: int, device: torch.device
) -> tuple[FrameFeatures, Tensor]:
    return features.apply(lambda values: values[None, window].to(device)), torch.tensor([speaker], device=device)
