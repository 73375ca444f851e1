"""Checking a config against a dataclass or a pydantic model, with messages that name the place."""

import dataclasses
import math
import typing
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import pydantic

from dalsegno.config.forbid_extra import forbidding_validator
from dalsegno.config.overrides import replace_at
from dalsegno.config.values import ConfigLayer, Keys, dotted_key, fields_of, merge, to_plain
from dalsegno.errors import ConfigError, format_list, suggest

T = TypeVar("T")

_UNKNOWN = ("extra_forbidden", "unexpected_keyword_argument")


def validate(schema: type[T], layer: ConfigLayer, override_texts: Mapping[Keys, str], source: str) -> T:
    """An instance of `schema`. `override_texts` has the overrides as typed, for fields that want text."""
    if not _field_types(schema):
        raise ConfigError(f"schema must be a dataclass or a pydantic model with fields, not {schema!r}.")
    adapter = pydantic.TypeAdapter(schema)
    open_ended = getattr(schema, "model_config", {}).get("extra") == "allow"
    check = adapter.validate_python if open_ended else forbidding_validator(adapter)
    values, texts = _merge_section_defaults(schema, layer.values), dict(override_texts)
    while True:
        try:
            result: T = check(values)
            problems = list(_find_bad_coercions(values, result, ()))
            break
        except ConfigError as error:  # From a value that checks itself, such as a mel definition.
            raise ConfigError(f"{source}: {error}") from error
        except pydantic.ValidationError as error:
            errors = error.errors()
        retry = [
            item["loc"] for item in errors if item["type"] in ("string_type", "path_type") and item["loc"] in texts
        ]
        if not retry:
            problems = [_describe_error(schema, values, item) for item in errors]
            break
        for keys in retry:
            values = replace_at(values, keys, texts.pop(keys))
    if problems:
        by_place = dict(reversed(problems))  # A union fails once for each of its members; the first one serves.
        lines = [f"{layer.origins.get(keys, source)}: {text}" for keys, text in reversed(by_place.items())]
        raise ConfigError(format_list(lines, limit=20, separator="\n"))
    return result


def _field_types(annotation: Any) -> dict[str, Any]:
    """The field types of a schema, or of the schemas inside an `Optional`, list or dict."""
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        return {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
    if dataclasses.is_dataclass(annotation):
        try:
            return typing.get_type_hints(annotation)
        except NameError:
            return {field.name: field.type for field in dataclasses.fields(annotation)}
    return {
        name: field_type for inner in typing.get_args(annotation) for name, field_type in _field_types(inner).items()
    }


def _merge_section_defaults(schema: Any, values: dict[Any, Any]) -> dict[Any, Any]:
    """Setting one key of a section keeps the others at that section's default, not at its class's."""
    result = dict(values)
    for name, field_type in _field_types(schema).items():
        if isinstance(values.get(name), dict):
            default = _field_default(schema, name)
            if isinstance(default, pydantic.BaseModel):
                result[name] = merge(default.model_dump(by_alias=True, exclude_unset=True), values[name])
            elif dataclasses.is_dataclass(default):
                result[name] = merge(to_plain(default), values[name])
            result[name] = _merge_section_defaults(field_type, result[name])
    return result


def _field_default(schema: Any, name: str) -> Any:
    if field := getattr(schema, "model_fields", {}).get(name):
        if getattr(field, "default_factory_takes_validated_data", False):  # pydantic 2.10 brought such factories.
            return None
        return field.get_default(call_default_factory=True)
    if field := getattr(schema, "__dataclass_fields__", {}).get(name):
        return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return None


def _find_bad_coercions(given: Any, validated: Any, keys: Keys) -> Iterator[tuple[Keys, str]]:
    """Where pydantic made a number out of `true` or of the word `nan`."""
    if isinstance(given, dict) and (fields := fields_of(validated)):
        for key in given.keys() & fields.keys():
            yield from _find_bad_coercions(given[key], fields[key], (*keys, key))
    elif isinstance(given, list) and isinstance(validated, list | tuple):
        for index, pair in enumerate(zip(given, validated, strict=False)):
            yield from _find_bad_coercions(*pair, (*keys, index))
    elif (isinstance(given, bool) and type(validated) in (int, float)) or (
        isinstance(given, str) and isinstance(validated, float) and math.isnan(validated)
    ):
        yield keys, f"'{dotted_key(keys)}' is {given!r}, but must be a number."


def _describe_error(schema: Any, values: Any, error: Mapping[str, Any]) -> tuple[Keys, str]:
    keys: Keys = ()
    parent = schema
    for part in error["loc"]:  # It also holds the names of union members, which are no keys.
        if (isinstance(values, dict) and part in values) or (isinstance(values, list) and isinstance(part, int)):
            parent, schema = schema, _field_types(schema).get(str(part), schema)
            keys, values = (*keys, part), values[part] if isinstance(values, dict) or part < len(values) else None
    if error["type"] in _UNKNOWN:
        return keys, f"unknown key '{dotted_key(keys)}'. {suggest(keys[-1], _field_types(parent))}"
    if error["type"] == "missing":
        keys = (*keys, error["loc"][-1])
        return keys, f"'{dotted_key(keys)}' has no value. Add it."
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"]).rstrip(".")
        return keys, f"'{dotted_key(keys)}': {message}." if keys else f"{message}."
    wanted = error["msg"].replace("Input should", "it should")
    return keys, f"'{dotted_key(keys)}' is {error['input']!r}, but {wanted[0].lower()}{wanted[1:]}."
