"""`key=value` overrides."""

from collections.abc import Iterator
from typing import Any

from dalsegno.config import yamltext
from dalsegno.config.values import ABSENT, MAX_DEPTH, Keys, dotted, merge
from dalsegno.errors import ConfigError, suggest

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "t", "y", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "f", "n", "0"), False
)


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
            raise ConfigError(f"Override '{override}': '{dotted(keys)}' is {holds}, so it has no '{rest}'.")
        if not (adds or has_schema):
            raise ConfigError(
                f"Override '{override}': the config has no key '{key}'. {suggest(key, _dotted_keys(values))} "
                f"To add a new key, write +{override.strip()}."
            )
        keys, old = (*keys, *rest.split(".")), ABSENT
    try:
        new = _typed(text, old, override)
    except ValueError as error:
        if not has_schema:
            raise ConfigError(f"Override '{override}': '{key}' is {old!r}, so it takes {error}.") from None
        new = _parsed(text, override)
    return replaced(values, keys, new), keys, text


def replaced(node: Any, keys: Keys, new: Any) -> Any:
    """A copy of `node` with `new` at `keys`. Copying keeps YAML aliases from changing along with it."""
    if not keys:
        return new
    if isinstance(node, list):
        return [replaced(item, keys[1:], new) if index == keys[0] else item for index, item in enumerate(node)]
    node = node if isinstance(node, dict) else {}
    return {**node, keys[0]: replaced(node.get(keys[0]), keys[1:], new)}


def _locate(node: Any, key: str) -> tuple[Keys, Any, str]:
    """The keys that lead as far as `key` exists, the value there, and the part of `key` left over."""
    entries = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    names = {str(name): name for name, _ in entries}
    if key in names:
        return (names[key],), node[names[key]], ""
    best: tuple[Keys, Any, str] = (), node, key
    for head in sorted((name for name in names if key.startswith(f"{name}.")), key=len, reverse=True):
        keys, value, rest = _locate(node[names[head]], key[len(head) + 1 :])
        if len(rest) < len(best[2]):
            best = (names[head], *keys), value, rest
    return best


def _dotted_keys(node: dict[Any, Any], prefix: str = "") -> Iterator[str]:
    for key, value in node.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _dotted_keys(value, f"{prefix}{key}.")


def _parsed(text: str, override: str) -> Any:
    if text[:1] in ("[", "{", '"', "'"):
        return yamltext.parse(text, f"Override '{override}'")[0]
    return yamltext.scalar(text)


def _typed(text: str, old: Any, override: str) -> Any:
    """`text` as a value of `old`'s type. A `ValueError` says what that type takes."""
    if isinstance(old, str) and old is not ABSENT:
        return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
    new = _parsed(text, override)
    if old is None or old is ABSENT or (new is None and text):
        return new
    if isinstance(old, bool):
        if text.lower() not in _BOOLEANS:
            raise ValueError("true or false")
        return _BOOLEANS[text.lower()]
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
