"""`key=value` overrides."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from dalsegno.config import yaml_io
from dalsegno.config.values import ABSENT, MAX_DEPTH, Keys, dotted_key, merge
from dalsegno.errors import ConfigError, suggest

_TRUE_WORDS = ("true", "yes", "on", "t", "y", "1")
_FALSE_WORDS = ("false", "no", "off", "f", "n", "0")


def apply(values: dict[Any, Any], override: str, *, has_schema: bool) -> tuple[dict[Any, Any], Keys, str]:
    """The config with one override applied, the place that it set, and its value as typed.

    With a schema, keys and types that the config does not bear out are left for the schema to judge.
    """
    key, equals, text = override.partition("=")
    adds, key, text = key.strip().startswith("+"), key.strip().removeprefix("+"), text.strip()
    if not equals or not all(key.split(".")):
        raise ConfigError(f"The override '{override}' must be written key=value, as in optim.lr=1e-4.")
    if key.count(".") >= MAX_DEPTH:
        raise ConfigError(f"The override '{override}' nests deeper than the limit of {MAX_DEPTH}.")
    keys, old, rest = _locate(values, key)
    if rest:
        if not isinstance(old, dict | None):
            holds = f"a list of {len(old)}, counted from 0" if isinstance(old, list) else repr(old)
            raise ConfigError(f"Override '{override}': '{dotted_key(keys)}' is {holds}, so it has no '{rest}'.")
        if not (adds or has_schema):
            raise ConfigError(
                f"Override '{override}': the config has no key '{key}'. {suggest(key, _dotted_keys(values))} "
                f"To add a new key, write +{override.strip()}."
            )
        keys, old = (*keys, *rest.split(".")), ABSENT
    try:
        new = _parse_like(text, old, override)
    except ValueError as error:
        if not has_schema:
            raise ConfigError(f"Override '{override}': '{key}' is {old!r}, so it takes {error}.") from None
        new = _parse_value(text, override)
    return replace_at(values, keys, new), keys, text


def replace_at(node: Any, keys: Keys, new: Any) -> Any:
    """A copy of `node` with `new` at `keys`. Copying keeps YAML aliases from changing along with it."""
    if not keys:
        return new
    if isinstance(node, list):
        return [replace_at(item, keys[1:], new) if index == keys[0] else item for index, item in enumerate(node)]
    node = node if isinstance(node, dict) else {}
    return {**node, keys[0]: replace_at(node.get(keys[0]), keys[1:], new)}


class _KeyMatch(NamedTuple):
    """How far a dotted key exists: the keys that lead there, the value there, and the part left over."""

    keys: Keys
    value: Any
    rest: str


def _locate(node: Any, key: str) -> _KeyMatch:
    names: dict[str, Any] = {}
    if isinstance(node, dict):
        names = {str(name): name for name in node}
    elif isinstance(node, list):
        names = {str(index): index for index in range(len(node))}
    if key in names:
        return _KeyMatch((names[key],), node[names[key]], "")
    best = _KeyMatch((), node, key)
    for head in sorted((name for name in names if key.startswith(f"{name}.")), key=len, reverse=True):
        keys, value, rest = _locate(node[names[head]], key[len(head) + 1 :])
        if len(rest) < len(best.rest):
            best = _KeyMatch((names[head], *keys), value, rest)
    return best


def _dotted_keys(node: dict[Any, Any], prefix: str = "") -> Iterator[str]:
    for key, value in node.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _dotted_keys(value, f"{prefix}{key}.")


def _parse_value(text: str, override: str) -> Any:
    if text[:1] in ("[", "{", '"', "'"):
        value, _ = yaml_io.parse(text, f"Override '{override}'")
        return value
    return yaml_io.parse_scalar(text)


def _parse_like(text: str, old: Any, override: str) -> Any:
    """`text` as a value of `old`'s type. A `ValueError` says what that type takes."""
    if isinstance(old, str) and old is not ABSENT:
        return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
    new = _parse_value(text, override)
    if old is None or old is ABSENT or (new is None and text):
        return new
    if isinstance(old, bool):
        if text.lower() not in _TRUE_WORDS + _FALSE_WORDS:
            raise ValueError("true or false")
        return text.lower() in _TRUE_WORDS
    if isinstance(old, list):
        if not isinstance(new, list):
            raise ValueError("a list, such as [1,2]")
        return new
    if isinstance(old, dict):
        if not isinstance(new, dict):
            raise ValueError("a mapping, such as {a: 1}; or name one of its keys after a dot")
        return merge(old, new)
    if text.lower() in ("inf", "-inf"):
        new = float(text)
    if type(new) not in (int, float):
        raise ValueError("a number")
    if isinstance(old, float):
        return float(str(new))
    if isinstance(new, int) or new.is_integer():
        return int(new)
    if old in (0, 1):  # `dropout: 0` and `weight: 1` are how people write fractional settings.
        return new
    raise ValueError(f"a whole number; if it may be fractional, write {old}.0 in the file")
