"""The values of the motion recipe's presets."""

from typing import Any

from dalsegno.recipes.common.presets import build_presets

_SMALL: dict[str, Any] = {
    "steps": 3000,
    "batch_size": 16,
    "validate_every": 500,
    "frame_rate": 20,
    "model": {
        "components": 32,
        "context": 4,
        "blocks": 3,
        "hidden": 64,
        "layers": 1,
        "linear": True,
        "blur": 0.1,
        "degrees": 10,
    },
    "segment": 20,
    "mirror": True,
    "tempo": 0.2,
    "pose_dropout": 0.1,
    "practice": {"frames": 12, "slide": 3, "stray": 0.3},
    "ema_decay": 0.995,
    "optim": {"lr": 4e-3, "weight_decay": 0.1, "ramp": 100, "floor": 0.1, "max_norm": 5},
}
_TINY = {
    "model": {"components": 8, "context": 2, "blocks": 2, "hidden": 16},
    "segment": 10,
    "practice": {"frames": 3},
    "optim": {"ramp": 5},
}
_BASE = {
    "steps": 80_000,
    "batch_size": 100,
    "workers": 2,
    "validate_every": 2000,
    "keep": {"every": 20_000},
    "model": {
        "components": 63,
        "context": 10,
        "blocks": 16,
        "hidden": 512,
        "layers": 2,
        "linear": False,
        "blur": 0,
        "degrees": None,
    },
    "segment": 70,
    "pose_dropout": 0.7,
    "practice": {"frames": 0},
    "ema_decay": 0.999,
    "optim": {"lr": 1e-3, "weight_decay": 0, "ramp": 1000},
}
PRESETS = build_presets(_SMALL, tiny=_TINY, base=_BASE)
