"""Running both stages over a recording of any length, without seams."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from dalsegno.audio import MelTransform
from dalsegno.recipes.voice import synthesis
from dalsegno.recipes.voice.features import Features
from dalsegno.recipes.voice.model import Voice

CHUNK = 2048


@torch.no_grad()
def synthesise(voice: Voice, features: Features, speaker: int, seed: int = 0) -> Tensor:
    """The synthesiser's wave, `frames * hop_length` samples on the CPU.

    The sources run through the whole recording, and each chunk is given all the context that the network can see.
    So the result is that of a single pass.
    """
    hop, device, pieces = voice.mel.hop_length, next(voice.parameters()).device, []
    comb = synthesis.comb(features.hertz, voice.mel.sample_rate, hop)
    noise = torch.randn(len(comb), generator=torch.Generator().manual_seed(seed))
    for seen, kept in _chunks(len(features.hertz), voice.synthesiser.context):
        sources = torch.stack([source[seen.start * hop : seen.stop * hop] for source in (comb, noise)])
        wave = voice.synthesiser(*_batch(features, seen, speaker, device), sources[None].to(device))
        pieces.append(wave[0, kept.start * hop : kept.stop * hop].cpu())
    return torch.cat(pieces)


@torch.no_grad()
def refine(voice: Voice, rough: Tensor, features: Features, speaker: int, seed: int = 0) -> Tensor:
    """The refiner's log-mel for the synthesiser's `[n_mels, frames]`, on the CPU. Without a refiner, that itself."""
    if voice.refiner is None:
        return rough
    device, pieces = next(voice.parameters()).device, []
    noise = torch.randn(rough.shape, generator=torch.Generator().manual_seed(seed))
    for seen, kept in _chunks(rough.shape[-1], voice.refiner.context):
        mel, start = (values[None, :, seen].to(device) for values in (rough, noise))
        pieces.append(voice.refiner(mel, *_batch(features, seen, speaker, device), start)[0, :, kept].cpu())
    return torch.cat(pieces, -1)


def mel_of(transform: MelTransform, wave: Tensor, frames: int) -> Tensor:
    """A log-mel with as many frames as the features, whichever padding its definition has."""
    result: Tensor = transform(functional.pad(wave, (0, frames * transform.mel.hop_length - wave.shape[-1])))
    return result[..., :frames]


def _chunks(frames: int, context: int) -> Iterator[tuple[slice, slice]]:
    """The frames to run on, and which of the results to keep."""
    for start in range(0, frames, CHUNK):
        first = max(start - context, 0)
        yield slice(first, start + CHUNK + context), slice(start - first, start - first + CHUNK)


def _batch(features: Features, seen: slice, speaker: int, device: torch.device) -> tuple[Features, Tensor]:
    return features.each(lambda values: values[None, seen].to(device)), torch.tensor([speaker], device=device)
