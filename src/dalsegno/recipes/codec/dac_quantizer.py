"""DAC's residual quantiser, whose codes are short, are looked up by direction, and are learnt by gradient."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from dalsegno.recipes.codec.dac import conv


class FactorizedOutput(NamedTuple):
    """The quantizer's result. Both losses are the same distance: one moves the encoder, and the other the codes."""

    latents: Tensor
    commitment: Tensor
    codebook: Tensor
    tokens: Tensor


class _Stage(nn.Module):
    """One codebook, with its projections from and to the latents."""

    def __init__(self, latent_dim: int, size: int, dim: int) -> None:
        super().__init__()
        self.in_proj, self.out_proj = conv(latent_dim, dim, 1), conv(dim, latent_dim, 1)
        self.codebook = nn.Embedding(size, dim)

    def nearest(self, vectors: Tensor) -> Tensor:
        """The tokens `[batch, frames]` of the codes that point most nearly as `[batch, dim, frames]` do."""
        rows = functional.normalize(vectors.detach().transpose(1, 2).flatten(0, 1))
        codes = functional.normalize(self.codebook.weight.detach())
        # Both squared lengths are 1. They are rounded into the score as in transformers, so that near ties fall alike.
        scores = 2 * rows @ codes.T - rows.square().sum(1, keepdim=True) + codes.square().sum(1)
        return scores.argmax(1).view(len(vectors), -1)

    def look_up(self, tokens: Tensor) -> Tensor:
        """The codes `[batch, dim, frames]`, at their own lengths."""
        codes: Tensor = self.codebook(tokens)
        return codes.transpose(1, 2)


class _StageOutput(NamedTuple):
    tokens: Tensor
    vectors: Tensor
    codes: Tensor
    latents: Tensor


class FactorizedQuantizer(nn.Module):
    """A residual quantizer from latents `[..., latent_dim]` to tokens `[codebooks, ...]`, always in float32."""

    def __init__(self, *, latent_dim: int, codebooks: int, size: int, dim: int) -> None:
        super().__init__()
        self.quantizers = nn.ModuleList(_Stage(latent_dim, size, dim) for _ in range(codebooks))

    def forward(self, latents: Tensor, counts: Tensor) -> FactorizedOutput:
        """Quantise `[batch, frames, latent_dim]`, each item with its own count of codebooks."""
        parts, commitment, codebook, tokens = [], [], [], []
        for number, stage in enumerate(self._search(latents, len(self.quantizers))):
            is_used = (number < counts)[:, None, None]
            parts.append(stage.latents * is_used)
            commitment.append(((stage.vectors - stage.codes.detach()).square() * is_used).mean())
            codebook.append(((stage.vectors.detach() - stage.codes).square() * is_used).mean())
            tokens.append(stage.tokens)
        return FactorizedOutput(_sum(parts).transpose(1, 2), _sum(commitment), _sum(codebook), torch.stack(tokens))

    def encode(self, latents: Tensor, count: int) -> Tensor:
        """The tokens `[count, frames]` of the first `count` codebooks, for `[frames, latent_dim]`."""
        return torch.cat([stage.tokens for stage in self._search(latents[None], count)])

    def decode(self, tokens: Tensor) -> Tensor:
        """The latents `[frames, latent_dim]` for the tokens of any number of leading codebooks."""
        pairs = zip(self._stages(len(tokens)), tokens, strict=True)
        return _sum([stage.out_proj(stage.look_up(row[None])) for stage, row in pairs])[0].T

    def _stages(self, count: int) -> list[_Stage]:
        return cast(list[_Stage], list(self.quantizers))[:count]

    def _search(self, latents: Tensor, count: int) -> Iterator[_StageOutput]:
        residual = latents.float().transpose(1, 2)
        for stage in self._stages(count):
            with torch.autocast(latents.device.type, enabled=False):
                vectors = stage.in_proj(residual)
                tokens = stage.nearest(vectors)
                codes = stage.look_up(tokens)
                part = stage.out_proj(vectors + (codes - vectors).detach())  # The gradient passes straight through.
            residual = residual - part
            yield _StageOutput(tokens, vectors, codes, part)


def _sum(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])
