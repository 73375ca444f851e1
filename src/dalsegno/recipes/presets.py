"""A recipe's three sizes, and what each size means for every recipe."""

from typing import Any

from dalsegno.config.values import merge

Values = dict[str, Any]

_COMMON: dict[str, Values] = {
    "tiny": {"steps": 20, "batch_size": 4, "workers": 0, "save_every": 10, "validate_every": 10},
    "small": {"workers": 0, "save_every": "1min"},
    "base": {"workers": 4, "save_every": "10min"},
}
PRESETS = tuple(_COMMON)


def size_in(given: Values) -> str:
    """The preset that a config names. A wrong name is left for the config's own field to refuse."""
    size = given.get("preset")
    return size if isinstance(size, str) and size in _COMMON else "small"


def sized(small: Values, *, tiny: Values, base: Values) -> dict[str, Values]:
    """Each preset's values. `tiny` and `base` give only what differs from `small`."""
    own = {"tiny": tiny, "small": {}, "base": base}
    return {size: merge(merge(small, common), own[size]) for size, common in _COMMON.items()}
