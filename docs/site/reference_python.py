"""The entries of the Python reference, from signatures and docstrings."""

import functools
import inspect
import pkgutil
import re
import typing
from collections.abc import Iterator
from typing import Any

import docstrings
import pydantic

import dalsegno as ds
from dalsegno.recipes.api import registry


def render(names: list[str]) -> str:
    """Markdown for each name, which is a dotted path, or `RECIPE.model` for the class of a recipe's trained model."""
    return "\n\n".join(map(_entry, names))


def resolve(name: str) -> Any:
    if name.startswith("dalsegno."):
        return pkgutil.resolve_name(name)
    return registry.get_recipe(name.removesuffix(".model")).model


def members(kind: type) -> dict[str, Any]:
    """The public methods and properties that dalsegno gives a class, in the order of their definitions."""
    if kind is ds.Config:  # Its methods only refuse changes.
        return {}
    found = {}
    for base in reversed([base for base in kind.__mro__ if base.__module__.startswith("dalsegno")]):
        for name, value in vars(base).items():
            is_code = inspect.isfunction(value) or isinstance(value, classmethod | property | functools.cached_property)
            is_field = name in inspect.get_annotations(base)
            if is_code and not is_field and (not name.startswith("_") or name == "__call__"):
                found[name] = getattr(kind, name)
    return found


def parameters(value: Any) -> list[inspect.Parameter]:
    """What a user passes to a function or a class."""
    if not callable(value):
        return []
    if inspect.isclass(value):
        is_built_by_users = not issubclass(value, Exception | ds.Config | pydantic.BaseModel)
        is_model = any(value is registry.get_recipe(name).model for name in registry.recipe_names())
        if not is_built_by_users or is_model or typing.Protocol in value.__bases__:
            return []
    found = inspect.signature(value).parameters.values()
    return [each for each in found if each.name != "self" and not each.name.startswith("_")]


def _entry(name: str) -> str:
    value = resolve(name)
    module = name.rpartition(".")[0] if name.startswith("dalsegno.") else "None"
    lines = [f"```{{py:currentmodule}} {module}\n```"]
    if not inspect.isclass(value):
        return "\n\n".join([*lines, f"```{{py:function}} {_signature(value.__name__, value)}", *_body(value), "```"])
    kind = "exception" if issubclass(value, Exception) else "class"
    lines += [f"````{{py:{kind}}} {_signature(value.__name__, value)}", *_body(value)]
    for key, member in members(value).items():
        head = f"{{py:method}} {_signature(key, member)}" if callable(member) else f"{{py:property}} {key}"
        lines += ["```" + head + "\n:classmethod:" * inspect.ismethod(member), *_body(member), "```"]
    return "\n\n".join([*lines, "````"])


def _signature(name: str, value: Any) -> str:
    bare = [each.replace(annotation=each.empty, default=_shown_default(each.default)) for each in parameters(value)]
    if inspect.isclass(value):
        return name + (str(inspect.Signature(bare)) if bare else "")
    text = name + str(inspect.Signature(bare)).replace("Ellipsis", "...")
    result = _type(inspect.signature(value).return_annotation)
    return f"{text} -> {result}" if result not in ("", "None") else text


def _shown_default(default: Any) -> Any:
    return ... if len(repr(default)) > 40 or repr(default) == "<factory>" or inspect.isfunction(default) else default


def _body(value: Any) -> list[str]:
    return [(docstrings.parse(value).description or "").strip(), "\n".join(_fields(value))]


def _fields(value: Any) -> Iterator[str]:
    texts, docstring = docstrings.descriptions(value), docstrings.parse(value)
    for parameter in parameters(value):
        yield f":param {parameter.name}: {texts.pop(parameter.name, '')}"
        if annotation := _type(parameter.annotation):
            yield f":type {parameter.name}: `{annotation}`"
    for name, text in texts.items():
        yield f":ivar {name}: {text}"
    if docstring.returns:
        yield f":returns: {docstrings.one_line(docstring.returns.description)}"
    for error in docstring.raises:
        yield f":raises dalsegno.{error.type_name}: {docstrings.one_line(error.description)}"


def _type(annotation: Any) -> str:
    """An annotation without its modules' names, and nothing for one that says nothing."""
    if annotation in (inspect.Parameter.empty, Any):
        return ""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"\b(?:[a-z_]\w*\.)+(?=\w)", "", text).replace("PathLike[str]", "Path")
