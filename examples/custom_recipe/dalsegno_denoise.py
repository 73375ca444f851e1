"""A recipe in a package of its own: a network that removes white noise from speech, by masking its spectrogram."""

from pathlib import Path
from typing import ClassVar

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import nn

import dalsegno as ds

N_FFT, HOP_LENGTH = 512, 128


class DenoiseConfig(ds.recipes.RecipeConfig):
    """The recipe's own keys, and their values in each preset."""

    presets: ClassVar = {
        "tiny": {"steps": 20, "batch_size": 4, "validate_every": 10, "save_every": 10, "channels": 16},
        "small": {"steps": 1000, "batch_size": 16, "validate_every": 200, "channels": 128},
    }

    channels: PositiveInt
    sample_rate: PositiveInt = 16000
    snr_db: float = 5
    lr: PositiveFloat = 3e-3


class MaskNet(nn.Module):
    """A network that masks the spectrogram of noisy waves `[batch, samples]`."""

    def __init__(self, channels):
        super().__init__()
        bins = N_FFT // 2 + 1
        self.layers = nn.Sequential(nn.Conv1d(bins, channels, 5, padding=2), nn.ReLU(), nn.Conv1d(channels, bins, 1))
        self.register_buffer("window", torch.hann_window(N_FFT), persistent=False)

    def forward(self, wave):
        spectrum = torch.stft(wave, N_FFT, HOP_LENGTH, window=self.window, pad_mode="constant", return_complex=True)
        mask = self.layers(spectrum.abs().log1p()).float().sigmoid()
        return torch.istft(spectrum * mask, N_FFT, HOP_LENGTH, window=self.window, length=wave.shape[-1])


def add_noise(clean, snr_db):
    return clean + torch.randn_like(clean) * clean.std(-1, keepdim=True) * 10 ** (-snr_db / 20)


def snr(wave, clean):
    return 10 * torch.log10((clean.square().mean() + 1e-10) / ((wave - clean).square().mean() + 1e-10))


class DenoiseTrainer(ds.recipes.Trainer):
    """The trainer, which adds noise to clean crops and learns to take it away."""

    def __init__(self, config, context):
        self.config, self.context = config, context
        self.dataset = ds.data.Segments(context.clips, sample_rate=config.sample_rate, length=8192)
        self.held_out = [clip.load(config.sample_rate)[None, : 10 * config.sample_rate] for clip in context.held_out]
        self.model = MaskNet(config.channels).to(context.device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), config.lr)
        self.tracked = {"model": self.model, "optimizer": self.optimizer}

    def training_step(self, batch, step):
        clean = batch.to(self.context.device)
        with self.context.autocast():
            losses = {"l1": (self.model(add_noise(clean, self.config.snr_db)) - clean).abs().mean()}
        self.context.backward_and_step(losses, self.optimizer, max_norm=1)
        return {"loss": losses}

    def validate(self, step):
        outputs = [self.model(add_noise(x, self.config.snr_db).to(self.context.device)).cpu() for x in self.held_out]
        errors = [(output - clean).abs().mean() for output, clean in zip(outputs, self.held_out, strict=True)]
        return {"loss": torch.stack(errors).mean(), "sample": ds.Audio(outputs[0][0], self.config.sample_rate)}


class Denoiser:
    """A trained model, as `generate`, `evaluate` and `ds.recipes.load` use it."""

    def __init__(self, config, weights, metadata, device):
        self.config, self.device = config, device
        self.model = MaskNet(config.channels).to(device).eval()
        self.model.load_state_dict(weights)

    @torch.no_grad()
    def denoise(self, wave):
        return self.model(wave[None].to(self.device))[0].cpu()

    def generate(self, source: str, out: Path, *, strength: float = 1.0):
        """Denoise one recording.

        Args:
            strength: How much of the noise to remove, from 0 to 1.
        """
        noisy, sample_rate = ds.audio.load(source, self.config.sample_rate)
        ds.audio.save(out, noisy.lerp(self.denoise(noisy), strength), sample_rate)
        return [out]

    def evaluate(self, clips):
        torch.manual_seed(0)
        ratios = []
        for clip in clips:
            clean = clip.load(self.config.sample_rate)
            noisy = add_noise(clean, self.config.snr_db)
            ratios.append([snr(noisy, clean), snr(self.denoise(noisy), clean)])
        noisy_db, denoised_db = torch.tensor(ratios).mean(0).tolist()
        return {"snr_db": round(denoised_db, 2), "noisy_snr_db": round(noisy_db, 2)}


RECIPE = ds.recipes.Recipe(
    config=DenoiseConfig,
    trainer=DenoiseTrainer,
    model=Denoiser,
    data=ds.recipes.AudioData(sample_rate=lambda config: config.sample_rate),
    weights="model",
    architecture_keys=("channels", "sample_rate"),
)
