"""Configs as plain data: the read-only view, conversion, merging and comparison."""

import argparse
import dataclasses
import datetime
import enum
import inspect
import os
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple, NoReturn

from dalsegno.errors import ConfigError, suggest

Keys = tuple[Any, ...]

MAX_DEPTH = 32
MAX_VALUES = 200_000
ABSENT = "(absent)"


def _refuse_change(*_: object, **__: object) -> NoReturn:
    raise TypeError("A config is read-only. Pass overrides=['key=value'] to load_config, or copy it with dict().")


class _ReadOnlyList(list[Any]):
    """A list inside a `Config`."""

    append = extend = insert = remove = pop = clear = sort = reverse = _refuse_change
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)


class Config(dict[Any, Any]):
    """A read-only dict whose keys are also attributes, as `load_config` returns it without a schema.

    `config.optim.lr` and `config["optim"]["lr"]` are the same. A key named like a dict method (`items`) needs `[]`.

    Its sections and lists are read-only too, and `update`, `setdefault`, `pop`, `popitem` and `clear` raise an error.
    To change a value, pass `overrides=["optim.lr=1e-4"]` to `load_config`. `dict(config)` is a copy whose top level can
    be changed.
    """

    update = setdefault = pop = popitem = clear = _refuse_change
    __setitem__ = __delitem__ = __ior__ = __setattr__ = __delattr__ = _refuse_change

    def __missing__(self, key: object) -> NoReturn:
        raise KeyError(f"The config has no key {key!r}. {suggest(key, self)}")

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(key for key in self if isinstance(key, str))]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


def freeze(value: Any) -> Any:
    """Plain data made read-only at every depth."""
    if isinstance(value, dict):
        return Config({key: freeze(item) for key, item in value.items()})
    return _ReadOnlyList(map(freeze, value)) if isinstance(value, list) else value


def dotted_key(keys: Iterable[object]) -> str:
    """A place in a config, as users type it."""
    return ".".join(map(str, keys))


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The entries of a mapping, dataclass, pydantic model, `Namespace` or VITS's `HParams`; else `None`."""
    pydantic = sys.modules.get("pydantic")
    if isinstance(value, Mapping):
        return value
    if isinstance(value, argparse.Namespace):
        return vars(value)
    if pydantic and isinstance(value, pydantic.BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not isinstance(value, type) and all(hasattr(type(value), name) for name in ("keys", "items", "__getitem__")):
        return dict(value.items())
    return None


def to_plain(value: Any, keys: Keys = ()) -> Any:
    """A copy made of dicts, lists, text, numbers, booleans and `None` alone."""
    if len(keys) > MAX_DEPTH:
        raise ConfigError(f"The config at '{dotted_key(keys[:4])}' contains itself, or nests over {MAX_DEPTH} deep.")
    if isinstance(value, enum.Enum):
        return to_plain(value.value, keys)
    if value is None or isinstance(value, bool):
        return value
    for kind in (int, float, str):
        if isinstance(value, kind):
            return kind(value)
    if (fields := fields_of(value)) is not None:
        return {_plain_key(key, keys): to_plain(item, (*keys, key)) for key, item in fields.items()}
    if isinstance(value, Set):
        return sorted((to_plain(item, keys) for item in value), key=repr)
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [to_plain(item, (*keys, index)) for index, item in enumerate(value)]
    if inspect.isclass(value) or inspect.isroutine(value):
        return f"{value.__module__}.{value.__qualname__}"
    if hasattr(value, "tolist"):
        return to_plain(value.tolist(), keys)
    names_itself = type(value).__module__ in ("torch", "pydantic.types") or hasattr(value, "__fspath__")
    if names_itself or isinstance(value, datetime.date | datetime.timedelta):
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    raise ConfigError(
        f"The config's '{dotted_key(keys)}' is a {type(value).__name__}, which cannot be recorded. "
        "Keep numbers, text, lists and mappings in the config, and build objects from them."
    )


def _plain_key(key: Any, keys: Keys) -> Any:
    plain = to_plain(key, keys)
    if isinstance(plain, dict | list):
        raise ConfigError(f"The config's '{dotted_key(keys)}' has the key {key!r}. Keys must be text or numbers.")
    return plain


def merge(base: Mapping[Any, Any], new: Mapping[Any, Any]) -> dict[Any, Any]:
    """Mappings merge at every depth; anything else in `new` replaces. Neither argument is changed."""
    merged = dict(base)
    for key, value in new.items():
        both = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge(base[key], value) if both else value
    return merged


class ConfigLayer(NamedTuple):
    """Config values from one or more sources, with the file and line or the override that set each key."""

    values: dict[Any, Any]
    origins: dict[Keys, str]

    def merged_with(self, other: "ConfigLayer") -> "ConfigLayer":
        """This layer with `other` merged over it."""
        return ConfigLayer(merge(self.values, other.values), self.origins | other.origins)


class ConfigChange(NamedTuple):
    """A difference between two configs: a dotted key with its old and new value."""

    key: str
    old: Any
    new: Any

    def __str__(self) -> str:
        old, new = (value if value is ABSENT else repr(value) for value in (self.old, self.new))
        return f"{self.key}: {old} -> {new}"

    def is_under(self, keys: Iterable[str]) -> bool:
        """Whether this is one of `keys`, or lies inside one."""
        return any(self.key == key or self.key.startswith(f"{key}.") for key in keys)


def diff_configs(old: Any, new: Any, keys: Keys = ()) -> list[ConfigChange]:
    """Where two plain configs differ. `1` equals `1.0`, and NaN equals itself."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        pairs = [(key, old.get(key, ABSENT), new.get(key, ABSENT)) for key in {**old, **new}]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = [(index, *pair) for index, pair in enumerate(zip(old, new, strict=True))]
    elif isinstance(new, Mapping) and new and old is ABSENT:
        return diff_configs({}, new, keys)
    elif isinstance(old, Mapping) and old and new is ABSENT:
        return diff_configs(old, {}, keys)
    else:
        return [] if old == new or (old != old and new != new) else [ConfigChange(dotted_key(keys), old, new)]
    return [change for key, before, after in pairs for change in diff_configs(before, after, (*keys, key))]
