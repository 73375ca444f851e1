"""Running both stages over a recording of any length, a chunk at a time and without seams."""

import itertools
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from dalsegno.audio import MelTransform
from dalsegno.recipes.common import streams, vocoding
from dalsegno.recipes.voice import mels, synthesis
from dalsegno.recipes.voice.features import FrameFeatures
from dalsegno.recipes.voice.model import VoiceModel

CHUNK = 2048
_NOISE_FRAMES = 2048  # Drawn at once. It is apart from the chunk, whose size must not change the result.


def synthesize(voice: VoiceModel, features: FrameFeatures, speaker: int, seed: int = 0) -> Tensor:
    """The synthesiser's wave, `frames * hop_length` samples on the CPU."""
    return torch.cat(list(_stream_synthesizer(voice, features, [features.content], speaker, seed)))


def refine(voice: VoiceModel, coarse: Tensor, features: FrameFeatures, speaker: int, seed: int = 0) -> Tensor:
    """The refiner's log-mel for the synthesiser's `[n_mels, frames]`, on the CPU. Without a refiner, that itself."""
    return torch.cat(list(_stream_refiner(voice, [coarse], features, speaker, seed)), -1)


def stream_conversion(
    voice: VoiceModel,
    features: FrameFeatures,
    content: Iterable[Tensor],
    length: int,
    *,
    speaker: int,
    vocoder: vocoding.MelVocoder | None,
    seed: int,
) -> Iterator[Tensor]:
    """`length` samples in blocks: the synthesiser's, or the vocoder's for the mel of those.

    Args:
        content: Blocks `[frames, width]`, which take the place of the features' own.
    """
    waves = streams.truncate(_stream_synthesizer(voice, features, content, speaker, seed), length)
    if vocoder is None:
        return waves
    frames = len(features.f0)
    padded = itertools.chain(waves, [torch.zeros(frames * voice.mel.hop_length - length)])
    refined = _stream_refiner(voice, mels.stream_mel(MelTransform(voice.mel), padded, frames), features, speaker, seed)
    return streams.truncate(vocoding.stream_wave(vocoder, refined), length)


@torch.no_grad()
def _stream_synthesizer(
    voice: VoiceModel, features: FrameFeatures, content: Iterable[Tensor], speaker: int, seed: int
) -> Iterator[Tensor]:
    """The sources run through the whole recording, and each chunk is given all the context that the network can see.

    So the result is that of a single pass.
    """
    hop, context, device = voice.mel.hop_length, voice.synthesiser.context, next(voice.parameters()).device
    generator = torch.Generator().manual_seed(seed)
    sources = (
        torch.stack([comb, torch.randn(len(comb), generator=generator)])
        for comb in synthesis.stream_comb(features.f0, voice.mel.sample_rate, hop)
    )
    for (window, kept), (frames, _), (source, _) in zip(
        _chunk_slices(len(features.f0), context),
        streams.windows((block.T for block in content), CHUNK, context),
        streams.windows(sources, CHUNK * hop, context * hop),
        strict=True,
    ):
        batch = _batch_window(features, window, device)._replace(content=frames.T.contiguous()[None].to(device))
        wave = voice.synthesiser(batch, torch.tensor([speaker], device=device), source[None].to(device))
        yield wave[0, kept.start * hop : kept.stop * hop].cpu()


@torch.no_grad()
def _stream_refiner(
    voice: VoiceModel, coarse: Iterable[Tensor], features: FrameFeatures, speaker: int, seed: int
) -> Iterator[Tensor]:
    if voice.refiner is None:
        yield from coarse
        return
    context, device, generator = voice.refiner.context, next(voice.parameters()).device, torch.Generator()
    generator.manual_seed(seed)
    noise = (torch.randn(voice.mel.n_mels, len(part), generator=generator) for part in features.f0.split(_NOISE_FRAMES))
    for (window, kept), (mel, _), (start, _) in zip(
        _chunk_slices(len(features.f0), context),
        streams.windows(coarse, CHUNK, context),
        streams.windows(noise, CHUNK, context),
        strict=True,
    ):
        batch, speakers = _batch_window(features, window, device), torch.tensor([speaker], device=device)
        yield voice.refiner(mel[None].to(device), batch, speakers, start[None].to(device))[0, :, kept].cpu()


def _chunk_slices(frames: int, context: int) -> Iterator[tuple[slice, slice]]:
    """The frames to run on, and which of the results to keep."""
    for start in range(0, frames, CHUNK):
        first = max(start - context, 0)
        yield slice(first, start + CHUNK + context), slice(start - first, start - first + CHUNK)


def _batch_window(features: FrameFeatures, window: slice, device: torch.device) -> FrameFeatures:
    return features.apply(lambda values: values[None, window].to(device))
