"""Building the generator that a config names, and running it over any length."""

import torch
from torch import Tensor

from dalsegno.recipes.vocoder.config import FourierConfig, VocoderConfig
from dalsegno.recipes.vocoder.fourier import FourierGenerator
from dalsegno.recipes.vocoder.hifigan import HiFiGANGenerator

Generator = FourierGenerator | HiFiGANGenerator


def build_generator(config: VocoderConfig) -> Generator:
    """The generator that the config names, with fresh weights."""
    shape = config.generator.model_dump(exclude={"name"})
    if isinstance(config.generator, FourierConfig):
        return FourierGenerator(config.mel, **shape)
    return HiFiGANGenerator(config.mel.n_mels, **shape)


@torch.no_grad()
def synthesize(generator: Generator, log_mel: Tensor, chunk: int = 2048) -> Tensor:
    """The wave for `[n_mels, frames]`, on the CPU, in bounded memory.

    Each chunk of frames is given all the context that the generator can see, so there are no seams.
    """
    chunks, device = [], next(generator.parameters()).device
    for start in range(0, log_mel.shape[-1], chunk):
        first = max(start - generator.context, 0)
        frames = log_mel[None, :, first : start + chunk + generator.context].to(device)
        wave = generator(frames)[0]
        hop = len(wave) // frames.shape[-1]
        chunks.append(wave[(start - first) * hop :][: chunk * hop].cpu())
    return torch.cat(chunks)
