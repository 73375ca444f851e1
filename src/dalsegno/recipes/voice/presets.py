"""The values of the voice recipe's presets."""

from typing import Any

from dalsegno.config.values import merge
from dalsegno.recipes.common.presets import build_presets
from dalsegno.recipes.voice.content import BUILT_IN

DEFAULT_ENCODER, DEFAULT_LAYER = "facebook/wav2vec2-base-960h", 3
VERSION_1_ENCODER = "lengyue233/content-vec-best"
# What `small` has in version 1, and what a user's `refiner` keys go over.
SMALL_REFINER = {"channels": 128, "layers": 3, "after": 1000, "steps": 8, "temperature": 0.5}

_SMALL: dict[str, Any] = {
    "steps": 3000,
    "batch_size": 12,
    "validate_every": 500,
    "segment": 40,
    "ema_decay": 0.995,
    "content": {"encoder": DEFAULT_ENCODER},
    "synthesiser": {
        "channels": 128,
        "layers": 5,
        "bands": 64,
        "bottleneck": 32,
        "content_noise": 0.25,
        "swap": 0.5,
        "dynamics_noise": 0.35,
    },
    "refiner": None,
    "optim": {"lr": 3e-3, "betas": [0.9, 0.99], "ramp": 50, "half_life": 1000, "max_norm": 2},
}
_TINY = {
    "segment": 16,
    "content": {"encoder": BUILT_IN},
    "synthesiser": {"channels": 32, "layers": 2, "bands": 24, "bottleneck": 16},
    "refiner": {"channels": 32, "layers": 1, "after": 4, "steps": 2, "temperature": 0.5},
    "optim": {"lr": 1e-2, "ramp": 2},
}
_BASE = {
    "steps": 200_000,
    "batch_size": 48,
    "validate_every": 2000,
    "keep": {"every": 50_000},
    "segment": 172,
    "ema_decay": 0.999,
    "synthesiser": {"channels": 384, "layers": 9, "bands": 128, "bottleneck": 128},
    "refiner": {"channels": 512, "layers": 12, "after": 2000, "steps": 20, "temperature": 0.8},
    "optim": {"lr": 5e-4, "ramp": 1000, "half_life": 50_000},
}
PRESETS = build_presets(_SMALL, tiny=_TINY, base=_BASE)

# Frames are as long as at 22.05 kHz, and the mel and the filters have more bands for the added octave.
_MEL_44K = {"sample_rate": 44100, "n_fft": 2048, "win_length": 2048, "hop_length": 512, "n_mels": 128, "f_max": None}
PRESETS["small-44k"] = merge(PRESETS["small"], {"mel": _MEL_44K, "synthesiser": {"bands": 80}})
PRESETS["base-44k"] = merge(PRESETS["base"], {"mel": _MEL_44K, "synthesiser": {"bands": 160}})
