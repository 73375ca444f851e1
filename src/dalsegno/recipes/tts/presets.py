"""The values of the tts recipe's presets."""

from typing import Any

from dalsegno.config.values import merge
from dalsegno.recipes.common.presets import build_presets

_BASE: dict[str, Any] = {
    "steps": 200_000,
    "batch_size": 64,
    "validate_every": 1000,
    "max_seconds": 30,
    "stop_patience": 30,
    "ema_decay": 0.999,
    "model": {
        "embedding": 512,
        "encoder": 512,
        "encoder_layers": 3,
        "kernel_size": 5,
        "prenet": 256,
        "attention_rnn": 1024,
        "attention": 128,
        "location_filters": 32,
        "location_kernel_size": 31,
        "decoder_rnn": 1024,
        "postnet": 512,
        "postnet_layers": 5,
        "frames_per_step": 1,
        "dropout": 0.5,
    },
    "optim": {"lr": 1e-3, "min_lr": 1e-5, "decay_after": 45_000, "decay": 1e-4, "plateau_patience": 10},
}
_SMALL = {
    "steps": 2000,
    "batch_size": 16,
    "validate_every": 200,
    "stop_patience": 5,
    "ema_decay": 0.99,
    "model": {
        "embedding": 96,
        "encoder": 96,
        "encoder_layers": 2,
        "prenet": 64,
        "attention_rnn": 128,
        "attention": 48,
        "location_filters": 16,
        "location_kernel_size": 15,
        "decoder_rnn": 256,
        "postnet": 96,
        "postnet_layers": 3,
        "frames_per_step": 4,
        "dropout": 0.1,
    },
    "optim": {"lr": 3e-3, "min_lr": 1e-4, "decay_after": 1200, "decay": 2e-3, "plateau_patience": 2},
}
_TINY = {
    "model": dict.fromkeys(
        ("embedding", "encoder", "prenet", "attention_rnn", "attention", "decoder_rnn", "postnet"), 16
    )
    | {"encoder_layers": 1, "location_filters": 4, "postnet_layers": 2, "frames_per_step": 8},
}
PRESETS = build_presets(merge(_BASE, _SMALL), tiny=_TINY, base=_BASE)
