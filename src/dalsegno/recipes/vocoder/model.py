"""Building the generator that a config names, and running it over any length."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from dalsegno.recipes.common import streams
from dalsegno.recipes.vocoder.config import FourierConfig, SourceFilterConfig, VocoderConfig, VocosConfig
from dalsegno.recipes.vocoder.fourier import FourierGenerator
from dalsegno.recipes.vocoder.hifigan import HiFiGANGenerator
from dalsegno.recipes.vocoder.source_filter import SourceFilterGenerator
from dalsegno.recipes.vocoder.vocos import VocosGenerator

Generator = SourceFilterGenerator | FourierGenerator | VocosGenerator | HiFiGANGenerator


def build_generator(config: VocoderConfig) -> Generator:
    """The generator that the config names, with fresh weights."""
    shape = config.generator.model_dump(exclude={"name"})
    if isinstance(config.generator, SourceFilterConfig):
        return SourceFilterGenerator(config.mel, **shape)
    if isinstance(config.generator, FourierConfig):
        return FourierGenerator(config.mel, **shape)
    if isinstance(config.generator, VocosConfig):
        return VocosGenerator(config.mel, **shape)
    return HiFiGANGenerator(config.mel.n_mels, **shape)


def synthesize(generator: Generator, log_mel: Tensor, chunk: int = 2048) -> Tensor:
    """The wave for `[n_mels, frames]`, on the CPU."""
    return torch.cat(list(synthesize_blocks(generator, [log_mel], chunk)))


@torch.no_grad()
def synthesize_blocks(generator: Generator, log_mel: Iterable[Tensor], chunk: int = 2048) -> Iterator[Tensor]:
    """The wave for blocks `[n_mels, frames]`, in blocks on the CPU.

    Each chunk of frames is given all the context that the generator can see, so there are no seams.
    """
    device = next(generator.parameters()).device
    for frames, before in streams.windows(log_mel, chunk, generator.context):
        wave = generator(frames[None].to(device))[0]
        hop = len(wave) // frames.shape[-1]
        yield wave[before * hop :][: chunk * hop].cpu()
