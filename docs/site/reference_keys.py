"""The reference of the recipes' config keys, from their classes and presets."""

import dataclasses
import functools
import inspect
import json
import types
import typing
from collections.abc import Iterator
from typing import Any, NamedTuple

import docstrings
import pydantic
from markdown_table import table

from dalsegno.recipes.api import registry
from dalsegno.recipes.api.config import MUTABLE_KEYS
from dalsegno.recipes.engine.key_aliases import aliases_of

_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_TYPES = {"integer": "integer", "number": "number", "boolean": "boolean", "string": "text", "null": "`null`"}


class Key(NamedTuple):
    """A dotted key, with its value in each preset. A section has no `values`, unless a name or `null` stands for it."""

    name: str
    type: str
    values: dict[str, Any]
    text: str


def render(recipes: list[str]) -> str:
    parts = []
    for name in recipes:
        recipe = registry.get_recipe(name)
        aliases = {key: alias for alias, key in aliases_of(recipe.config).items()}
        mutable = tuple(f"{key}." for key in (*MUTABLE_KEYS, *recipe.mutable_keys))
        for title, keys in sections(name):
            rows = []
            for key in keys:
                text = key.text + (f" It is also named `{aliases[key.name]}`." if key.name in aliases else "")
                mark = " †" if f"{key.name}.".startswith(mutable) else ""
                rows.append([f"`{key.name}`{mark}<br>*{key.type}*", _format_values(key.values), text])
            parts += [f"### {name}: {title}"] * bool(title) + [table(["Key", "Value", "Meaning"], rows)]
    return "\n\n".join(parts)


def sections(recipe: str) -> Iterator[tuple[str, list[Key]]]:
    """The title and the keys of the config's top level, and then of each section and each kind of it."""
    config = registry.get_recipe(recipe).config

    def preset_values(**given: Any) -> dict[str, Any]:
        return {each: config(recipe=recipe, preset=each, **given).model_dump() for each in config.presets}

    def walk(kind: type, path: tuple[str, ...], title: str, presets: dict[str, Any]) -> Iterator[tuple[str, list[Key]]]:
        texts, keys, below = docstrings.descriptions(kind), [], []
        for name, annotation in _fields(kind).items():
            own, dotted = (*path, name), ".".join((*path, name))
            values = {preset: functools.reduce(dict.get, own, dump) for preset, dump in presets.items()}
            kinds = [each for each in _alternatives(annotation) if _fields(each)]
            if not kinds:
                keys.append(Key(dotted, _describe_type(annotation), values, texts.get(name, "")))
            elif len(kinds) > 1:
                names = {preset: value["name"] for preset, value in values.items()}
                keys.append(Key(dotted, "section, or its name", names, texts.get(name, "")))
                for each in kinds:
                    first = typing.get_args(_fields(each)["name"])[0]
                    below += walk(each, own, f"{dotted}={first}", preset_values(**{name: first}))
            elif types.NoneType in _alternatives(annotation):
                is_set = {preset: value is not None for preset, value in values.items()}
                keys.append(Key(dotted, "section, or boolean", is_set, texts.get(name, "")))
                below += walk(kinds[0], own, dotted, preset_values(**{name: True}))
            else:
                keys.append(Key(dotted, "section", {}, texts.get(name, "")))
                below += walk(kinds[0], own, dotted, presets)
        yield title, keys
        yield from below

    return walk(config, (), "", preset_values())


def _fields(kind: Any) -> dict[str, Any]:
    """Each key of a section with its annotation. Other types have none."""
    if dataclasses.is_dataclass(kind):
        return {field.name: field.type for field in dataclasses.fields(kind)}
    if inspect.isclass(kind) and issubclass(kind, pydantic.BaseModel):
        return {name: field.rebuild_annotation() for name, field in kind.model_fields.items()}
    return {}


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def _describe_type(annotation: Any) -> str:
    return _describe_schema(pydantic.TypeAdapter(annotation).json_schema())


def _describe_schema(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(map(_describe_schema, schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return " or ".join(f"`{choice}`" for choice in schema.get("enum") or [schema["const"]])
    if schema["type"] == "object":
        return "mapping"
    if "prefixItems" in schema:
        return f"list of {len(schema['prefixItems'])} ({_describe_schema(schema['prefixItems'][0])})"
    if schema["type"] == "array":
        return f"list ({_describe_schema(schema['items'])})"
    bounds = [f"{sign}\N{NO-BREAK SPACE}{schema[bound]}" for bound, sign in _BOUNDS.items() if bound in schema]
    return f"{_TYPES[schema['type']]} {', '.join(bounds)}".strip()


def _format_values(values: dict[str, Any]) -> str:
    """One value if all presets agree, and otherwise each value after the presets that have it."""
    presets: dict[str, list[str]] = {}
    for preset, value in values.items():
        presets.setdefault(value if value and isinstance(value, str) else json.dumps(value), []).append(preset)
    if len(presets) == 1:
        return f"`{next(iter(presets))}`"
    return "<br>".join(f"{', '.join(names)}: `{text}`" for text, names in presets.items())
