"""The vits recipe's presets."""

import dataclasses
from typing import Any

from dalsegno.recipes.vits.architecture import PIPER_SIZES

_TINY_MODEL = dataclasses.replace(
    PIPER_SIZES["medium"],
    speaker_channels=8,
    latent_channels=16,
    hidden_channels=16,
    filter_channels=32,
    encoder_layers=1,
    flow_layers=1,
    posterior_layers=2,
    decoder_channels=32,
    resblock_kernel_sizes=(3,),
    resblock_dilations=((1, 2),),
)

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "method": "full",
        "steps": 20,
        "batch_size": 4,
        "save_every": 10,
        "validate_every": 10,
        "phonemes": {"type": "text"},
        "model": dataclasses.asdict(_TINY_MODEL),
        "full": {
            "segment_frames": 16,
            "ema_decay": 0.9,
            "periods": [2, 3],
            "discriminator_channels": 64,
            "optim": {"lr": 2e-3, "discriminator_lr": 1e-3, "ramp": 2},
            "rebuild": {"steps": 4},
        },
    },
    "small": {
        "method": "adapt",
        "steps": 2400,
        "batch_size": 16,
        "validate_every": 300,
        "max_seconds": 30,
        "model": dataclasses.asdict(PIPER_SIZES["medium"]),
    },
    "base": {
        "method": "full",
        "steps": 800_000,
        "batch_size": 64,
        "workers": 4,
        "validate_every": 2000,
        "keep": {"every": 100_000},
        "max_seconds": 30,
        "model": dataclasses.asdict(PIPER_SIZES["high"]),
    },
}
