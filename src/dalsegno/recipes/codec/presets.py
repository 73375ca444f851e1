"""The values of the codec recipe's presets."""

from typing import Any

from dalsegno.config.values import merge
from dalsegno.recipes.common.presets import build_presets

_SMALL: dict[str, Any] = {
    "steps": 3000,
    "batch_size": 16,
    "validate_every": 500,
    "sample_rate": 16000,
    "segment": 6400,
    "adversarial_after": 2600,
    "ema_decay": 0.99,
    "quantizer": {"codebooks": 7, "size": 256, "dim": 48, "decay": 0.95},
    "discriminators": {
        "periods": [2, 3, 5],
        "period_channels": [8, 16, 32],
        "fft_sizes": [256, 1024],
        "resolution_channels": 16,
        "scales": 0,
        "scale_channels": 16,
    },
    "optim": {"lr": 4e-3, "discriminator_lr": 1e-3, "ramp": 30, "half_life": 800, "max_norm": 100},
    "loss": {"mel": 45, "spectral": 360, "commitment": 90, "adversarial": 1, "feature": 2, "draft": 45},
}
_TINY = {
    "segment": 3200,
    "adversarial_after": 4,
    "quantizer": {"codebooks": 3, "size": 32, "dim": 8, "decay": 0.8},
    "discriminators": {"periods": [2], "period_channels": [4, 8], "fft_sizes": [256], "resolution_channels": 4},
    "optim": {"lr": 1e-2, "ramp": 2},
}
_BASE = {
    "steps": 600_000,
    "batch_size": 32,
    "validate_every": 5000,
    "keep": {"every": 100_000},
    "sample_rate": 24000,
    "segment": 24000,
    "adversarial_after": 0,
    "ema_decay": 0.999,
    "quantizer": {"codebooks": 16, "size": 1024, "dim": 128, "decay": 0.99},
    "discriminators": {
        "periods": [2, 3, 5, 7, 11],
        "period_channels": [32, 128, 512, 1024],
        "fft_sizes": [512, 1024, 2048],
        "resolution_channels": 64,
    },
    "optim": {"lr": 3e-4, "discriminator_lr": 3e-4, "ramp": 500, "half_life": 200_000, "max_norm": 1000},
    "loss": {"spectral": 45},
}
PRESETS = build_presets(_SMALL, tiny=_TINY, base=_BASE)
_SOURCE_FILTER = {"n_fft": 512, "hop_length": 160, "n_mels": 48, "stack": 4, "projections": 16, "emphasis": 0.2}
NETWORKS: dict[str, dict[str, dict[str, Any]]] = {
    "spectral": {
        "tiny": {"n_fft": 512, "hop_length": 160, "channels": 32, "hidden": 64, "layers": 1, "projections": 2},
        "small": {"n_fft": 512, "hop_length": 160, "channels": 160, "hidden": 384, "layers": 3, "projections": 24},
        "base": {"n_fft": 1280, "hop_length": 320, "channels": 384, "hidden": 1152, "layers": 8, "projections": 0},
    },
    "source-filter": {
        "tiny": _SOURCE_FILTER | {"channels": 32, "hidden": 64, "layers": 1, "projections": 2, "n_mels": 24},
        "small": _SOURCE_FILTER | {"channels": 128, "hidden": 384, "layers": 3},
        "base": _SOURCE_FILTER
        | {"n_fft": 768, "hop_length": 240, "n_mels": 64, "channels": 384, "hidden": 1152, "layers": 6},
    },
    "waveform": {
        "tiny": {"channels": 2, "strides": [4, 5, 8]},
        "small": {"channels": 8, "strides": [2, 4, 4, 5]},
        "base": {"channels": 32, "strides": [2, 4, 5, 8]},
    },
    "dac": {
        "tiny": {"channels": 2, "decoder_channels": 16, "latent_dim": 16, "strides": [4, 5, 8]},
        "small": {"channels": 8, "decoder_channels": 192, "latent_dim": 128, "strides": [2, 4, 4, 5]},
        "base": {"channels": 64, "decoder_channels": 1536, "latent_dim": 1024, "strides": [2, 4, 5, 8]},
    },
}
_SOURCE_FILTER_TRAINING = {
    "adversarial_after": None,
    "augment": 0.8,
    "quantizer": {"size": 256, "dim": 10, "dropout": 0.25},
    "loss": {"mel": 10, "spectral": 30, "commitment": 0},
}
SOURCE_FILTER_TRAINING: dict[str, dict[str, Any]] = {
    "tiny": merge(_SOURCE_FILTER_TRAINING, {"quantizer": {"size": 32, "dim": 4}}),
    "small": merge(_SOURCE_FILTER_TRAINING, {"batch_size": 8, "segment": 12800, "quantizer": {"codebooks": 29}}),
    "base": merge(
        _SOURCE_FILTER_TRAINING, {"steps": 100_000, "quantizer": {"codebooks": 60}, "optim": {"half_life": 25_000}}
    ),
}
WAVEFORM_TRAINING = {"optim": {"lr": 3e-4, "half_life": 200_000, "max_norm": 1000}, "loss": {"spectral": 45}}
# The paper's values. Its learning rate falls by a factor of 0.999996 in each step.
_DAC = {
    "precision": "float32",
    "quantizer": {"dim": 8, "decay": None, "revive_below": None},
    "discriminators": {"bands": True},
    "optim": {"lr": 1e-4, "discriminator_lr": 1e-4, "half_life": 173_286, "max_norm": 1000},
    "loss": {"mel": 15, "spectral": 0, "commitment": 0.25, "codebook": 1, "adversarial": 1, "feature": 2},
}
DAC_TRAINING: dict[str, dict[str, Any]] = {
    "tiny": merge(_DAC, {"optim": {"lr": 3e-3, "discriminator_lr": 1e-3}}),
    "small": _DAC,
    "base": merge(_DAC, {"steps": 400_000, "segment": 9280, "discriminators": {"resolution_channels": 32}}),
}
# These go over those if there is an `init`.
DAC_FINE_TUNING: dict[str, dict[str, Any]] = {
    "tiny": {"adversarial_after": 0, "discriminator_warmup": 4, "optim": {"lr": 1e-3}},
    "small": {"adversarial_after": 0, "discriminator_warmup": 500, "batch_size": 4, "optim": {"lr": 2e-5}},
    "base": {
        "steps": 20_000,
        "batch_size": 16,
        "validate_every": 1000,
        "discriminator_warmup": 2000,
        "optim": {"lr": 2e-5},
    },
}
