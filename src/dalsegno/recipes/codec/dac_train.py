"""One step of DAC's training, with the losses of its paper."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dalsegno import distributed
from dalsegno.audio import Mel, MelTransform
from dalsegno.recipes import TrainContext
from dalsegno.recipes.codec.config import CodecConfig, DACNetworkConfig
from dalsegno.recipes.codec.quantizer import count_codes
from dalsegno.recipes.codec.train import CodecTrainer, describe_codebooks
from dalsegno.recipes.common.gan import Reconstruction

_BANDS_BY_WINDOW = {32: 5, 64: 10, 128: 20, 256: 40, 512: 80, 1024: 160, 2048: 320}
_COUNT_DECAY = 0.99


class MultiScaleMelLoss(nn.Module):
    """The mean absolute difference of base-10 log-mels, summed over seven window lengths."""

    def __init__(self, sample_rate: int) -> None:
        super().__init__()
        self.transforms = nn.ModuleList()
        for window, bands in _BANDS_BY_WINDOW.items():
            mel = Mel(
                sample_rate=sample_rate,
                n_fft=window,
                win_length=window,
                hop_length=window // 4,
                padding="center",
                n_mels=bands,
                f_max=None,
                epsilon=0,
                log="log10",
            )
            self.transforms.append(MelTransform(mel))

    def forward(self, wave: Tensor, target: Tensor) -> Tensor:
        return torch.stack([functional.l1_loss(to_mel(wave), to_mel(target)) for to_mel in self.transforms]).sum()


class DACTrainer(CodecTrainer):
    """The codec's trainer for DAC. Its codebooks are parameters, so they move only when the optimizer steps."""

    def __init__(self, config: CodecConfig, context: TrainContext) -> None:
        super().__init__(config, context)
        self.mel_loss = MultiScaleMelLoss(config.sample_rate).to(context.device)
        # How often each code has lately been chosen. It is only logged, and so no part of the model.
        self._chosen = torch.zeros(config.quantizer.codebooks, config.quantizer.size, device=context.device)
        self._tokens: list[Tensor] = []  # Of each batch of this step.
        self.tracked["code_counts"] = counts = nn.Module()
        counts.register_buffer("chosen", self._chosen)

    def reconstruct(self, batch: Tensor, step: int, *, adversarial: bool) -> Reconstruction:
        real, latents = self._encode(batch)
        quantized = self.codec.quantizer(latents, self._draw_codebook_counts(len(real)))
        if step != self._step:
            self._step, self._tokens = step, []
        self._tokens.append(quantized.tokens.flatten(1))
        with self.context.autocast():
            fake = self.codec.decoder(quantized.latents)
        real = real[:, : fake.shape[1]]  # Padding the shorter one would give it away to the discriminators.
        terms = {"mel": self.mel_loss(fake, real), "commitment": quantized.commitment, "codebook": quantized.codebook}
        if self.config.loss.spectral:
            terms["spectral"] = self._stft_loss(fake, real)
        return Reconstruction(real, fake, terms)

    def on_generator_update(self) -> dict[str, Any]:
        """Count the codes that this step's batches chose, on all ranks."""
        counts = count_codes(torch.cat(self._tokens, 1), self.config.quantizer.size).to(self._chosen)
        self._chosen.lerp_(distributed.all_reduce_sum(counts), 1 - _COUNT_DECAY)
        return describe_codebooks(self._chosen)


def build_trainer(config: CodecConfig, context: TrainContext) -> CodecTrainer:
    """The trainer for the config's network."""
    trainer_class = DACTrainer if isinstance(config.network, DACNetworkConfig) else CodecTrainer
    return trainer_class(config, context)
