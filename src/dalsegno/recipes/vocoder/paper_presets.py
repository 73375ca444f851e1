"""The presets that are Vocos's and HiFi-GAN's published recipes, and the values that a Vocos generator brings."""

from collections.abc import Mapping
from typing import Any

from dalsegno.config.values import merge
from dalsegno.recipes.vocoder.presets import HIFIGANS

_BOTH = {
    "batch_size": 16,
    "workers": 4,
    "precision": "float32",
    "save_every": "10min",
    "validate_every": 5000,
    "keep": {"every": 100_000},
    "adversarial_after": 0,
    "ema_decay": 0.999,
    "discriminators": {
        "periods": [2, 3, 5, 7, 11],
        "period_channels": [32, 128, 512, 1024],
        "resolution_channels": 32,
        "scale_channels": 128,
    },
    "optim": {"ramp": 1, "floor": 0, "weight_decay": 0.01, "max_norm": 1e9},  # Neither warms up or clips.
    "loss": {"mel": 45, "spectral": 0, "adversarial": 1},
}
VOCOS_GENERATOR = {"name": "vocos", "channels": 512, "hidden": 1536, "layers": 8}
_VOCOS = {
    "steps": 1_000_000,
    "segment": 16384,
    "peak_db": [-6, -1],
    "mel_loss": "input",
    "generator": VOCOS_GENERATOR,
    "discriminators": {
        "fft_sizes": [2048, 1024, 512],
        "scales": 0,
        "bands": True,
        "objective": "vocos",
        "resolution_weight": 0.1,
    },
    "optim": {"lr": 5e-4, "discriminator_lr": 5e-4, "betas": [0.8, 0.9], "schedule": "cosine", "half_life": 500_000},
    "loss": {"feature": 1},
}
_HIFIGAN = {
    "steps": 2_500_000,
    "segment": 8192,
    "peak_db": [-0.4455, -0.4455],  # A peak of 0.95.
    "generator": {"name": "hifigan-v1", **HIFIGANS["hifigan-v1"]},
    "discriminators": {"fft_sizes": [], "scales": 3, "legacy_spectral_norm": True},
    # The paper multiplies its rates by 0.999 after each epoch, which on LJ Speech has 809 steps.
    "optim": {"lr": 2e-4, "discriminator_lr": 2e-4, "betas": [0.8, 0.99], "half_life": 560_000},
    "loss": {"feature": 2},
}
PAPER_PRESETS = {"vocos": merge(_BOTH, _VOCOS), "hifigan": merge(_BOTH, _HIFIGAN)}

_VOCOS_TRAINING = {
    "optim": {"lr": 5e-4, "discriminator_lr": 5e-4, "max_norm": 1000},
    "loss": {"mel": 45, "spectral": 0, "adversarial": 1, "feature": 2},
}
_FINE_TUNING = {"adversarial_after": 0, "optim": {"lr": 5e-5}}
_LONG_FINE_TUNING = {
    "steps": 50_000,
    "discriminator_warmup": 2000,
    "validate_every": 1000,
    "keep": {"every": 10_000},
    "optim": {"discriminator_lr": 2e-4, "ramp": 200, "half_life": 25_000, "floor": 0.05},
}
_SHORT_FINE_TUNING = {"tiny": {"discriminator_warmup": 4}, "small": {"discriminator_warmup": 300}}


def with_vocos_generator(preset: str, values: Mapping[str, Any], *, fine_tuning: bool) -> Mapping[str, Any]:
    """A preset's values for a Vocos generator. The published weights come without discriminators, so new ones warm up."""
    if preset not in PAPER_PRESETS:
        values = merge(values, _VOCOS_TRAINING)
    if fine_tuning:
        values = merge(merge(values, _FINE_TUNING), _SHORT_FINE_TUNING.get(preset, _LONG_FINE_TUNING))
    return {**values, "generator": VOCOS_GENERATOR}
