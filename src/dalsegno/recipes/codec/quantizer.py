"""A residual vector quantiser, after SoundStream (Zeghidour et al., 2021), that all ranks keep alike."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dalsegno import distributed
from dalsegno.recipes.common.host_sync import InitializedOnce, copy_async

_KMEANS_ROUNDS = 10
_MIN_USAGE = 0.01  # Of an even share.


class QuantizerOutput(NamedTuple):
    """The quantizer's result. `latents` pass their gradient straight through; `residuals` are each codebook's input."""

    latents: Tensor
    commitment: Tensor
    tokens: Tensor
    residuals: Tensor


class ResidualQuantizer(InitializedOnce):
    """A residual vector quantizer, from latents `[..., dim]` to tokens `[codebooks, ...]`.

    A code is the running mean of the vectors that chose it, `sums / loads`. A load of 1 is an even share of the
    vectors, so nothing here depends on the batch size or the number of ranks.

    `init_codebooks` and `update` work on sums over all ranks, and never branch on what one rank saw.
    Every rank must call them.
    """

    vectors_per_code = 16  # That `init_codebooks` needs.
    codes: Tensor
    sums: Tensor
    loads: Tensor
    chosen: Tensor
    started: Tensor

    def __init__(self, *, codebooks: int, size: int, dim: int, decay: float, revive_below: float) -> None:
        super().__init__()
        self.decay, self.revive_below = decay, revive_below
        self.register_buffer("codes", torch.randn(codebooks, size, dim))
        self.register_buffer("sums", self.codes.clone())
        self.register_buffer("loads", torch.ones(codebooks, size))
        # As `loads`, but not raised by a revival, which would hide a collapse.
        self.register_buffer("chosen", torch.zeros(codebooks, size))
        self.register_buffer("started", torch.tensor(False))

    def forward(self, latents: Tensor, counts: Tensor) -> QuantizerOutput:
        """Quantise `[batch, frames, dim]`, each item with its own count of codebooks. It changes no state."""
        latents = latents.float()
        tokens, residuals = self._search(latents.detach(), len(self.codes))
        remainder = residuals[counts, torch.arange(len(latents), device=latents.device)]
        quantized = latents.detach() - remainder
        return QuantizerOutput(latents - remainder, functional.mse_loss(latents, quantized), tokens, residuals[:-1])

    def encode(self, latents: Tensor, count: int) -> Tensor:
        """The tokens of the first `count` codebooks."""
        return self._search(latents.float(), count)[0]

    def decode(self, tokens: Tensor) -> Tensor:
        """The latents for the tokens of any number of leading codebooks."""
        return torch.stack([self.codes[number][row] for number, row in enumerate(tokens)]).sum(0)

    @torch.no_grad()
    def init_codebooks(self, latents: Tensor) -> None:
        """Set each codebook by k-means on what the ones before it leave of `latents`, if those are finite."""
        vectors = latents.float().flatten(0, -2)
        if not distributed.all_reduce_sum(vectors.sum()).isfinite():
            return
        for codes in self.codes:
            codes.copy_(self._fit_codes(vectors))
            vectors = vectors - codes[_nearest_code(vectors, codes)]
        self.sums.copy_(self.codes * self.loads[..., None])
        self.mark_initialized(self.started)

    @torch.no_grad()
    def update(self, residuals: Tensor, tokens: Tensor) -> Tensor:
        """Move the codes towards their vectors and revive the dead ones. Returns how many each codebook revived."""
        pairs = zip(residuals.flatten(1, -2), tokens.flatten(1), strict=True)
        local = torch.stack(
            [torch.cat([self._count_and_sum(*pair), self._sample_vectors(pair[0])], 1) for pair in pairs]
        )
        size, dim = self.codes.shape[1:]
        counts, sums, fresh = distributed.all_reduce_sum(local).split([1, dim, dim], -1)
        even = counts.sum(1, keepdim=True) / size
        self.sums.lerp_(sums / even, 1 - self.decay)
        for running in (self.loads, self.chosen):
            running.lerp_((counts / even)[..., 0], 1 - self.decay)
        # Were its sums and load left as they are, the next update would put a revived code back where it died.
        dead = self.loads < self.revive_below
        revived_load = (1 + self.revive_below) / 2
        self.loads.masked_fill_(dead, revived_load)
        self.sums.copy_(torch.where(dead[..., None], revived_load * fresh, self.sums))
        alive = self.loads[..., None] > 1e-20  # Without revival, a load falls to zero in the end.
        self.codes.copy_(torch.where(alive, self.sums / self.loads[..., None], self.codes))
        return dead.sum(1)

    def _fit_codes(self, vectors: Tensor) -> Tensor:
        codes = distributed.all_reduce_sum(self._sample_vectors(vectors))
        for _ in range(_KMEANS_ROUNDS):
            totals = distributed.all_reduce_sum(self._count_and_sum(vectors, _nearest_code(vectors, codes)))
            codes = torch.where(totals[:, :1] > 0, totals[:, 1:] / totals[:, :1], codes)
        return codes

    def _search(self, latents: Tensor, count: int) -> tuple[Tensor, Tensor]:
        tokens, residuals = [], [latents]
        for codes in self.codes[:count]:
            tokens.append(_nearest_code(residuals[-1], codes))
            residuals.append(residuals[-1] - codes[tokens[-1]])
        return torch.stack(tokens), torch.stack(residuals)

    def _count_and_sum(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        """For each code, how many vectors chose it and then their sum: `[size, 1 + dim]`."""
        counted = functional.pad(vectors, (1, 0), value=1)
        return counted.new_zeros(self.codes.shape[1], counted.shape[1]).index_add_(0, tokens, counted)

    def _sample_vectors(self, vectors: Tensor) -> Tensor:
        """A random vector for each code that it is this rank's turn to fill, and zeros for the others."""
        rank, size = distributed.get_rank(), distributed.get_world_size()
        code_ids = torch.arange(self.codes.shape[1], device=vectors.device)
        order = copy_async(torch.randperm(len(vectors), device="cpu"), vectors.device)
        return vectors[order[code_ids // size % len(vectors)]] * (code_ids % size == rank)[:, None]


class SubspaceQuantizer(ResidualQuantizer):
    """A quantizer for latents that do not change in training. Each codebook is fitted once, and then stays.

    Its codes lie along the `directions` in which what the earlier codebooks leave varies most. In all the dimensions of
    a wide latent, k-means would learn the training data by heart.
    """

    vectors_per_code = 128

    def __init__(self, *, codebooks: int, size: int, dim: int, directions: int, decay: float) -> None:
        super().__init__(codebooks=codebooks, size=size, dim=dim, decay=decay, revive_below=0)
        self.directions = directions
        self.codes.zero_()

    @torch.no_grad()
    def update(self, residuals: Tensor, tokens: Tensor) -> Tensor:
        """Count the codes that were chosen. None is ever revived."""
        counts = distributed.all_reduce_sum(count_codes(tokens.flatten(1), self.chosen.shape[1]).to(self.chosen))
        self.chosen.lerp_(counts / counts.mean(1, keepdim=True), 1 - self.decay)
        return tokens.new_zeros(len(tokens))

    def _fit_codes(self, vectors: Tensor) -> Tensor:
        totals = distributed.all_reduce_sum(functional.pad(vectors, (1, 0), value=1).sum(0))
        mean = totals[1:] / totals[0]
        centered = vectors - mean
        scatter = distributed.all_reduce_sum(centered.T @ centered)
        basis = torch.linalg.eigh(scatter.cpu().double()).eigenvectors[:, -self.directions :].to(vectors)
        # Ranks on different processors could round it differently, so all take the first one's.
        basis = distributed.all_reduce_sum(basis.contiguous() * (distributed.get_rank() == 0))
        return super()._fit_codes(centered @ basis) @ basis.T + mean


def _nearest_code(vectors: Tensor, codes: Tensor) -> Tensor:
    with torch.autocast(vectors.device.type, enabled=False):
        return (codes.square().sum(1) - vectors @ (2 * codes.T)).min(-1).indices


def count_codes(tokens: Tensor, size: int) -> Tensor:
    """How often each code stands in tokens `[codebooks, frames]`, as integers `[codebooks, size]`."""
    return tokens.new_zeros(len(tokens), size).scatter_add_(1, tokens, torch.ones_like(tokens))


def usage(counts: Tensor) -> Tensor:
    """For running counts `[codebooks, size]`, the share of each codebook that vectors have lately chosen."""
    return (counts > _MIN_USAGE * counts.mean(1, keepdim=True)).float().mean(1)


def perplexity(counts: Tensor) -> Tensor:
    """For `[codebooks, size]`, the number of equally likely codes that would carry as much information."""
    shares = counts / counts.sum(1, keepdim=True).clamp_min(1e-20)
    return (-shares * shares.clamp_min(1e-20).log()).sum(1).exp()
