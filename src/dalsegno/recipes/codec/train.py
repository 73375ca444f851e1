"""One step of the codec's training, and its validation."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import dalsegno as ds
from dalsegno.audio import MelTransform
from dalsegno.nn import losses
from dalsegno.recipes import excerpts
from dalsegno.recipes.codec.config import CodecConfig
from dalsegno.recipes.codec.model import Autoencoder
from dalsegno.recipes.codec.quantizer import perplexity
from dalsegno.recipes.codec.spectral import Analysis, SpectralDecoder
from dalsegno.recipes.contesting import ContestTrainer
from dalsegno.recipes.recipe import Setup

_VECTORS_PER_CODE = 16
_DISTANCES = 2**26  # That k-means may hold at once.


class CodecTrainer(ContestTrainer[CodecConfig]):
    """An autoencoder against its discriminators."""

    def __init__(self, config: CodecConfig, setup: Setup) -> None:
        device = setup.updates.device
        self.analysis, self.to_mel = Analysis(config.mel).to(device), MelTransform(config.mel)
        self.codec = Autoencoder(config).to(device)
        super().__init__(config, setup, config.sample_rate, "codec", self.codec)

    def step(self, batch: Tensor, step: int) -> dict[str, Any]:
        config, updates, quantizer = self.config, self.updates, self.codec.quantizer
        real, latents = self._encode(batch)
        if not quantizer.started:
            quantizer.start(self._with_more(latents))
        quantized = quantizer(latents, self._codebooks(len(real)).to(updates.device))
        terms, fake = self._reconstruct(quantized.latents, real, judged=step > config.adversarial_after)
        terms["commitment"] = quantized.commitment

        values, changed = self.descend(terms, real, fake)
        if changed:  # Only a step that was finite on every rank may move the codebooks.
            values["revived_codes"] = quantizer.update(quantized).sum()
            values |= {
                "codebook_use": _numbered(quantizer.use()),
                "perplexity": _numbered(perplexity(quantizer.chosen)),
            }
            self.ema.update()
        return values

    def validate(self, step: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        errors, rate = [], self.config.sample_rate

        def decoded(tokens: list[Tensor], samples: int) -> Tensor:
            return torch.cat(list(self.codec.waves(tokens, rate, samples)))

        with self.ema.applied():
            for number, real in enumerate(self.held_out, 1):
                tokens = list(self.codec.tokens([real], rate, self.config.quantizer.codebooks))
                fake = decoded(tokens, len(real))
                target, output = self.to_mel(real), self.to_mel(fake)
                errors.append((output - target).abs().flatten())
                if number == 1 and len(self.config.rates) > 1:
                    values["lowest_rate"] = ds.Audio(decoded([block[:1] for block in tokens], len(real)), rate)
                if number <= excerpts.SHOWN:
                    values |= excerpts.shown(number, step, rate, (fake, real), (output, target))
        return {"mel": torch.cat(errors).mean(), **values}

    def _encode(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """The batch at random levels, and its latents."""
        gains = 10 ** (-self.config.attenuation_db / 20 * torch.rand(len(batch), 1, device="cpu").square())
        real = batch.to(self.updates.device, non_blocking=True) * gains.to(self.updates.device)
        with self.updates.autocast():
            return real, self.codec.encoder(real)

    @torch.no_grad()
    def _with_more(self, latents: Tensor) -> Tensor:
        """Enough for k-means. The first codebooks would learn one batch by heart, and leave the others only zeros."""
        size, found = self.config.quantizer.size, [latents]
        while len(found) * latents.shape[:2].numel() < min(_VECTORS_PER_CODE * size, _DISTANCES // size):
            indices = torch.randint(len(self.dataset), (len(latents),), device="cpu").tolist()
            found.append(self._encode(torch.stack([self.dataset[index] for index in indices]))[1])
        return torch.cat(found)

    def _codebooks(self, items: int) -> Tensor:
        """Quantiser dropout: how many codebooks each item of a batch has."""
        most = self.config.quantizer.codebooks
        drawn = torch.randint(1, most + 1, (items,), device="cpu")
        return drawn.where(torch.rand(items, device="cpu") < self.config.quantizer.dropout, most)

    def _reconstruct(self, latents: Tensor, real: Tensor, *, judged: bool) -> tuple[dict[str, Tensor], Tensor | None]:
        """The reconstruction losses, and the wave if it is to be judged."""
        decoder, target, n_fft = self.codec.decoder, self.analysis(real), self.config.network.n_fft
        if isinstance(decoder, SpectralDecoder) and decoder.projections:
            # The magnitudes are trained as they are, so only the discriminators have to wait for the projections.
            with self.updates.autocast():
                magnitude, phasors = decoder.spectra(latents)
            draft = self.analysis(decoder.draft(magnitude.detach(), phasors))
            terms = {"spectral": _root_distance(magnitude, target), "draft": _root_distance(draft, target)}
            fake = decoder.wave(magnitude, phasors) if judged else None
        else:
            with self.updates.autocast():
                wave = decoder(latents)
            terms = {"spectral": losses.spectral_loss(wave, real, (n_fft // 4, n_fft // 2, n_fft, 2 * n_fft))}
            magnitude, fake = self.analysis(wave), wave if judged else None
        mel = functional.l1_loss(self.analysis.log_mel(magnitude), self.analysis.log_mel(target))
        return {"mel": mel, **terms}, fake


def _root_distance(magnitude: Tensor, target: Tensor) -> Tensor:
    return functional.l1_loss((magnitude + 1e-9).sqrt(), target.sqrt())


def _numbered(values: Tensor) -> dict[str, float]:
    return {str(number): value for number, value in enumerate(values.tolist(), 1)}
