"""Checking a config against a dataclass or a pydantic model, with messages that name the place."""

import dataclasses
import math
import typing
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import pydantic

from dalsegno.config.overrides import replaced
from dalsegno.config.values import Keys, Layer, dotted, fields_of, merge, to_plain
from dalsegno.errors import ConfigError, listing, suggest

T = TypeVar("T")

_UNKNOWN = ("extra_forbidden", "unexpected_keyword_argument")


def validate(schema: type[T], layer: Layer, typed: Mapping[Keys, str], source: str) -> T:
    """An instance of `schema`. `typed` has the overrides' values as text, for fields that turn out to want text."""
    if not _fields(schema):
        raise ConfigError(f"schema must be a dataclass or a pydantic model with fields, not {schema!r}.")
    adapter = pydantic.TypeAdapter(schema)
    open_ended = getattr(schema, "model_config", {}).get("extra") == "allow"
    values, texts = _over_defaults(schema, layer.values), dict(typed)
    while True:
        try:
            result = adapter.validate_python(values, extra=None if open_ended else "forbid")
            problems = list(_misread(values, result, ()))
            break
        except ConfigError as error:  # From a value that checks itself, such as a mel definition.
            raise ConfigError(f"{source}: {error}") from error
        except pydantic.ValidationError as error:
            found = error.errors()
        retry = [item["loc"] for item in found if item["type"] in ("string_type", "path_type") and item["loc"] in texts]
        if not retry:
            problems = [_describe(schema, values, item) for item in found]
            break
        for keys in retry:
            values = replaced(values, keys, texts.pop(keys))
    if problems:
        by_place = dict(reversed(problems))  # A union fails once for each of its members; the first one serves.
        lines = [f"{layer.origins.get(keys, source)}: {text}" for keys, text in reversed(by_place.items())]
        raise ConfigError(listing(lines, limit=20, separator="\n"))
    return result


def _fields(annotation: Any) -> dict[str, Any]:
    """The field types of a schema, or of the schemas inside an `Optional`, list or dict."""
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        return {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
    if dataclasses.is_dataclass(annotation):
        try:
            return typing.get_type_hints(annotation)
        except NameError:
            return {field.name: field.type for field in dataclasses.fields(annotation)}
    return {name: kind for inner in typing.get_args(annotation) for name, kind in _fields(inner).items()}


def _over_defaults(schema: Any, values: dict[Any, Any]) -> dict[Any, Any]:
    """Setting one key of a section keeps the others at that section's default, not at its class's."""
    result = dict(values)
    for name, kind in _fields(schema).items():
        if isinstance(values.get(name), dict):
            default = _default(schema, name)
            if isinstance(default, pydantic.BaseModel):
                result[name] = merge(default.model_dump(by_alias=True, exclude_unset=True), values[name])
            elif dataclasses.is_dataclass(default):
                result[name] = merge(to_plain(default), values[name])
            result[name] = _over_defaults(kind, result[name])
    return result


def _default(schema: Any, name: str) -> Any:
    if field := getattr(schema, "model_fields", {}).get(name):
        return None if field.default_factory_takes_validated_data else field.get_default(call_default_factory=True)
    if field := getattr(schema, "__dataclass_fields__", {}).get(name):
        return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return None


def _misread(given: Any, taken: Any, keys: Keys) -> Iterator[tuple[Keys, str]]:
    """Where pydantic made a number out of `true` or of the word `nan`."""
    if isinstance(given, dict) and (fields := fields_of(taken)):
        for key in given.keys() & fields.keys():
            yield from _misread(given[key], fields[key], (*keys, key))
    elif isinstance(given, list) and isinstance(taken, list | tuple):
        for index, pair in enumerate(zip(given, taken, strict=False)):
            yield from _misread(*pair, (*keys, index))
    elif (isinstance(given, bool) and type(taken) in (int, float)) or (
        isinstance(given, str) and isinstance(taken, float) and math.isnan(taken)
    ):
        yield keys, f"'{dotted(keys)}' is {given!r}, but must be a number."


def _describe(schema: Any, values: Any, error: Mapping[str, Any]) -> tuple[Keys, str]:
    keys: Keys = ()
    parent = schema
    for part in error["loc"]:  # It also holds the names of union members, which are no keys.
        if (isinstance(values, dict) and part in values) or (isinstance(values, list) and isinstance(part, int)):
            parent, schema = schema, _fields(schema).get(str(part), schema)
            keys, values = (*keys, part), values[part] if isinstance(values, dict) or part < len(values) else None
    if error["type"] in _UNKNOWN:
        return keys, f"unknown key '{dotted(keys)}'. {suggest(keys[-1], _fields(parent))}"
    if error["type"] == "missing":
        keys = (*keys, error["loc"][-1])
        return keys, f"'{dotted(keys)}' has no value. Add it."
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"]).rstrip(".")
        return keys, f"'{dotted(keys)}': {message}." if keys else f"{message}."
    wanted = error["msg"].replace("Input should", "it should")
    return keys, f"'{dotted(keys)}' is {error['input']!r}, but {wanted[0].lower()}{wanted[1:]}."
