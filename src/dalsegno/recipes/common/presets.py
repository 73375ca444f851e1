"""The three presets of the built-in recipes, and the values that each has in all of them."""

from typing import Any

from dalsegno.config.values import merge

_Values = dict[str, Any]

_COMMON: dict[str, _Values] = {
    "tiny": {"steps": 20, "batch_size": 4, "workers": 0, "save_every": 10, "validate_every": 10},
    "small": {"workers": 0, "save_every": "1min"},
    "base": {"workers": 4, "save_every": "10min"},
}


def build_presets(small: _Values, *, tiny: _Values, base: _Values) -> dict[str, _Values]:
    """Each preset's values. `tiny` and `base` give only what differs from `small`."""
    own = {"tiny": tiny, "small": {}, "base": base}
    return {name: merge(merge(small, common), own[name]) for name, common in _COMMON.items()}
