"""One step of the codec's training, and its validation."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import dalsegno as ds
from dalsegno.audio import MelTransform
from dalsegno.data import Segments
from dalsegno.nn import losses
from dalsegno.recipes import TrainContext
from dalsegno.recipes.codec.augmentation import AugmentedSegments
from dalsegno.recipes.codec.config import CodecConfig
from dalsegno.recipes.codec.model import CodecAutoencoder
from dalsegno.recipes.codec.quantizer import ResidualQuantizer, perplexity, usage
from dalsegno.recipes.codec.source_filter import SourceFilterDecoder, SourceFilterEncoder
from dalsegno.recipes.codec.spectral import MagnitudeSTFT, SpectralDecoder
from dalsegno.recipes.common import validation
from dalsegno.recipes.common.gan import GANTrainer, Reconstruction
from dalsegno.recipes.common.host_sync import copy_async

_MAX_DISTANCES = 2**26  # That k-means may hold at once.


class CodecTrainer(GANTrainer[CodecConfig]):
    """The trainer of the codec: an autoencoder against its discriminators."""

    def __init__(self, config: CodecConfig, context: TrainContext) -> None:
        device = context.device
        self.analysis, self.to_mel = MagnitudeSTFT(config.mel).to(device), MelTransform(config.mel)
        self.codec = CodecAutoencoder(config).to(device)
        super().__init__(config, context, config.sample_rate, "codec", self.codec)
        length = math.ceil(config.segment / config.samples_per_token) * config.samples_per_token
        if config.augment:
            self.dataset = AugmentedSegments(
                context.clips, sample_rate=config.sample_rate, length=length, share=config.augment
            )
        elif length != config.segment:
            self.dataset = Segments(context.clips, sample_rate=config.sample_rate, length=length)
        self._step = 0
        self._assignments: list[tuple[Tensor, Tensor]] = []  # The residuals and tokens of each batch of that step.

    def reconstruct(self, batch: Tensor, step: int, *, adversarial: bool) -> Reconstruction:
        quantizer = self.codec.quantizer
        assert isinstance(quantizer, ResidualQuantizer)
        real, latents = self._encode(batch)
        if not quantizer.is_initialized(quantizer.started):
            quantizer.init_codebooks(self._gather_kmeans_latents(latents, quantizer.vectors_per_code))
        quantized = quantizer(latents, self._draw_codebook_counts(len(real)))
        if step != self._step:
            self._step, self._assignments = step, []
        self._assignments.append((quantized.residuals, quantized.tokens))
        if isinstance(self.codec.decoder, SourceFilterDecoder):
            terms, fake = self._restore_with_losses(quantized.latents, latents, real, adversarial=adversarial)
        else:
            terms, fake = self._decode_with_losses(quantized.latents, real, adversarial=adversarial)
        return Reconstruction(real, fake, terms | {"commitment": quantized.commitment})

    def on_generator_update(self) -> dict[str, Any]:
        """Move the codebooks towards the vectors of all of this step's batches."""
        quantizer = self.codec.quantizer
        assert isinstance(quantizer, ResidualQuantizer)
        residuals, tokens = (torch.cat(parts, 1) for parts in zip(*self._assignments, strict=True))
        return {"revived_codes": quantizer.update(residuals, tokens).sum(), **describe_codebooks(quantizer.chosen)}

    def validate(self, step: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        outputs = []
        errors, rate = [], self.config.sample_rate

        def decode(tokens: list[Tensor], samples: int) -> Tensor:
            return torch.cat(list(self.codec.decode_blocks(tokens, rate, samples)))

        with self.ema.applied():
            for number, real in enumerate(self.held_out, 1):
                tokens = list(self.codec.encode_blocks([real], rate, self.config.quantizer.codebooks))
                fake = decode(tokens, len(real))
                target, output = self.to_mel(real), self.to_mel(fake)
                outputs.append(fake)
                errors.append((output - target).abs().flatten())
                if number == 1 and len(self.config.rates) > 1:
                    values["lowest_rate"] = ds.Audio(decode([block[:1] for block in tokens], len(real)), rate)
                if number <= validation.SAMPLE_COUNT:
                    values |= validation.sample_media(number, step, rate, (fake, real), (output, target))
        return {"mel": torch.cat(errors).mean(), **self.quality.measure(outputs), **values}

    def _encode(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """The batch at random levels, and its latents."""
        gains = 10 ** (-self.config.attenuation_db / 20 * torch.rand(len(batch), 1, device="cpu").square())
        real = copy_async(batch, self.context.device) * copy_async(gains, self.context.device)
        encoder = self.codec.encoder
        with self.context.autocast():
            return real, encoder(batch * gains if isinstance(encoder, SourceFilterEncoder) else real)

    @torch.no_grad()
    def _gather_kmeans_latents(self, latents: Tensor, vectors_per_code: int) -> Tensor:
        """Enough for k-means. The first codebooks would learn one batch by heart, and leave the others only zeros."""
        size, found = self.config.quantizer.size, [latents]
        while len(found) * latents.shape[:2].numel() < min(vectors_per_code * size, _MAX_DISTANCES // size):
            indices = torch.randint(len(self.dataset), (len(latents),), device="cpu").tolist()
            found.append(self._encode(torch.stack([self.dataset[index] for index in indices]))[1])
        return torch.cat(found)

    def _draw_codebook_counts(self, items: int) -> Tensor:
        """Quantiser dropout: how many codebooks each item of a batch has."""
        total = self.config.quantizer.codebooks
        drawn = torch.randint(1, total + 1, (items,), device="cpu")
        counts = drawn.where(torch.rand(items, device="cpu") < self.config.quantizer.dropout, total)
        return copy_async(counts, self.context.device)

    def _decode_with_losses(
        self, latents: Tensor, real: Tensor, *, adversarial: bool
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        """The reconstruction losses, and the wave if the discriminators need it."""
        decoder, target = self.codec.decoder, self.analysis(real)
        if isinstance(decoder, SpectralDecoder) and decoder.projections:
            # The magnitudes are trained as they are, so only the discriminators have to wait for the projections.
            with self.context.autocast():
                magnitude, phasors = decoder.predict_spectra(latents)
            draft = self.analysis(decoder.invert(magnitude.detach(), phasors))
            terms = {"spectral": _sqrt_magnitude_loss(magnitude, target), "draft": _sqrt_magnitude_loss(draft, target)}
            fake = decoder.refine_and_invert(magnitude, phasors) if adversarial else None
        else:
            with self.context.autocast():
                wave = decoder(latents)
            terms = {"spectral": self._stft_loss(wave, real)}
            magnitude = self.analysis(wave)
            fake = wave if adversarial else None
        mel = functional.l1_loss(self.analysis.log_mel(magnitude), self.analysis.log_mel(target))
        return {"mel": mel, **terms}, fake

    def _restore_with_losses(
        self, quantized: Tensor, latents: Tensor, real: Tensor, *, adversarial: bool
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        """The same for the source-filter decoder, whose levels aim at the encoder's."""
        encoder, decoder = self.codec.encoder, self.codec.decoder
        assert isinstance(encoder, SourceFilterEncoder)
        assert isinstance(decoder, SourceFilterDecoder)
        with self.context.autocast():
            log_levels, harmonicity, hertz = decoder.predict(quantized)
        (real_levels, real_hertz), synthesizer = encoder.split(latents), decoder.synthesizer
        terms = {
            "mel": functional.l1_loss(log_levels, real_levels),
            "spectral": synthesizer.harmonicity_loss(harmonicity, real_hertz, synthesizer.magnitudes(real)),
        }
        return terms, decoder.synthesize(log_levels, harmonicity, hertz) if adversarial else None

    def _stft_loss(self, wave: Tensor, real: Tensor) -> Tensor:
        n_fft = self.config.network.n_fft
        return losses.multi_resolution_stft_loss(wave, real, (n_fft // 4, n_fft // 2, n_fft, 2 * n_fft))


def describe_codebooks(counts: Tensor) -> dict[str, Any]:
    """What is logged of running counts `[codebooks, size]`."""
    return {"codebook_use": _by_codebook(usage(counts)), "perplexity": _by_codebook(perplexity(counts))}


def _sqrt_magnitude_loss(magnitude: Tensor, target: Tensor) -> Tensor:
    return functional.l1_loss((magnitude + 1e-9).sqrt(), target.sqrt())


def _by_codebook(values: Tensor) -> dict[str, Tensor]:
    return {str(number): value for number, value in enumerate(values.unbind(), 1)}
