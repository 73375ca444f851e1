"""The values of the vocoder recipe's presets."""

from typing import Any

from dalsegno.recipes.common.presets import build_presets

_SMALL: dict[str, Any] = {
    "steps": 1200,
    "batch_size": 8,
    "validate_every": 200,
    "segment": 8192,
    "adversarial_after": 600,
    "ema_decay": 0.99,
    "generator": {"name": "fourier", "channels": 192, "hidden": 576, "layers": 4, "projections": 12},
    "discriminators": {
        "periods": [2, 3, 5, 7, 11],
        "period_channels": [8, 16, 32, 64],
        "fft_sizes": [256, 1024, 2048],
        "resolution_channels": 16,
        "scales": 0,
        "scale_channels": 16,
    },
    "optim": {"lr": 6e-3, "discriminator_lr": 1e-3, "ramp": 30, "half_life": 350, "max_norm": 200},
    "loss": {"mel": 45, "spectral": 100, "adversarial": 1, "feature": 2},
}
_TINY = {
    "segment": 4096,
    "adversarial_after": 4,
    "generator": {"channels": 32, "hidden": 64, "layers": 2, "projections": 1},
    "discriminators": {"periods": [2, 3], "period_channels": [4, 8], "fft_sizes": [256], "resolution_channels": 4},
    "optim": {"ramp": 2},
}
_BASE = {
    "steps": 1_000_000,
    "batch_size": 16,
    "validate_every": 5000,
    "keep": {"every": 100_000},
    "segment": 16384,
    "adversarial_after": 0,
    "ema_decay": 0.999,
    "generator": {"channels": 512, "hidden": 1536, "layers": 8, "projections": 0},
    "discriminators": {"period_channels": [32, 128, 512, 1024], "resolution_channels": 64, "scale_channels": 128},
    "optim": {"lr": 5e-4, "discriminator_lr": 5e-4, "ramp": 500, "half_life": 250_000, "max_norm": 1000},
    "loss": {"mel": 45, "spectral": 0, "adversarial": 1, "feature": 2},
}
PRESETS = build_presets(_SMALL, tiny=_TINY, base=_BASE)

_SOURCE_FILTER = {"name": "source-filter", "projections": 16, "low_projections": 32}
SOURCE_FILTERS: dict[str, dict[str, Any]] = {
    "tiny": _SOURCE_FILTER | {"channels": 32, "hidden": 64, "layers": 2, "projections": 1, "low_projections": 2},
    "small": _SOURCE_FILTER | {"channels": 128, "hidden": 384, "layers": 3},
    "base": _SOURCE_FILTER | {"channels": 384, "hidden": 1152, "layers": 6},
}
_SOURCE_FILTER_TRAINING = {"adversarial_after": None, "loss": {"mel": 10, "spectral": 30}}
SOURCE_FILTER_TRAINING: dict[str, dict[str, Any]] = {
    "tiny": _SOURCE_FILTER_TRAINING,
    "small": _SOURCE_FILTER_TRAINING
    | {"steps": 2000, "batch_size": 4, "segment": 16384, "optim": {"lr": 3e-3, "half_life": 600}},
    "base": _SOURCE_FILTER_TRAINING | {"steps": 100_000, "optim": {"half_life": 25_000}},
}

_V1 = {
    "channels": 512,
    "upsample_rates": [8, 8, 2, 2],
    "upsample_kernel_sizes": [16, 16, 4, 4],
    "resblock": 1,
    "resblock_kernel_sizes": [3, 7, 11],
    "resblock_dilations": [[1, 3, 5]] * 3,
}
_V3 = {
    "channels": 256,
    "upsample_rates": [8, 8, 4],
    "upsample_kernel_sizes": [16, 16, 8],
    "resblock": 2,
    "resblock_kernel_sizes": [3, 5, 7],
    "resblock_dilations": [[1, 2], [2, 6], [3, 12]],
}
HIFIGANS = {"hifigan-v1": _V1, "hifigan-v2": _V1 | {"channels": 128}, "hifigan-v3": _V3}
HIFIGAN_TRAINING = {
    "optim": {"lr": 2e-4, "discriminator_lr": 2e-4, "half_life": 500_000, "max_norm": 1000},
    "loss": _BASE["loss"],
}
HIFIGAN_DISCRIMINATORS = {"segment": 8192, "discriminators": {"fft_sizes": [], "scales": 3}}
