"""The command-line options that a recipe declares as keyword-only parameters of its functions.

Every command imports this module, so it imports its libraries where they are used.
"""

import inspect
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from dalsegno.errors import ConfigError, format_list


class OptionValueError(ConfigError):
    """The error for a value that is not of its option's type, which makes the command line itself wrong."""


class OptionHelp(NamedTuple):
    """What is shown of an option: its flag, its default, and its entry under `Args:` in the docstring."""

    flag: str
    default: Any
    text: str


def parse_options(function: Callable[..., Any] | None, typed: Mapping[str, str], owner: str) -> dict[str, Any]:
    """Convert what the user typed to the types of the parameters. An option that `function` lacks is refused."""
    parameters = _keyword_parameters(function) if function else {}
    values = {}
    for key, text in typed.items():
        name = key.replace("-", "_")
        if name not in parameters:
            known = f" Its options are {format_list(map(_flag, parameters), limit=20)}." if parameters else ""
            raise ConfigError(f"{_flag(name)} means nothing to {owner}. Leave it out.{known}")
        values[name] = _convert(text, typing.get_type_hints(function).get(name, str), _flag(name))
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in values:
            raise ConfigError(f"{_flag(name)} is required for {owner}. Add it.")
    return values


def describe_options(function: Callable[..., Any]) -> list[OptionHelp]:
    """The help for each option of `function`."""
    import docstring_parser

    texts = {each.arg_name: each.description for each in docstring_parser.parse(inspect.getdoc(function) or "").params}
    return [
        OptionHelp(
            _flag(name),
            None if parameter.default is parameter.empty else parameter.default,
            " ".join((texts.get(name) or "").split()),
        )
        for name, parameter in _keyword_parameters(function).items()
    ]


def _keyword_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters
    return {name: parameter for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _convert(text: str, annotation: Any, flag: str) -> Any:
    """`text` as the first member of the annotation that it fits. Those that only Python can pass are left out."""
    import pydantic

    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    reasons = []
    for member in typing.get_args(annotation) if is_union else [annotation]:
        try:
            return pydantic.TypeAdapter(member).validate_python(text)
        except pydantic.PydanticSchemaGenerationError:
            continue
        except pydantic.ValidationError as error:
            reasons.append(error.errors()[0]["msg"].partition(", unable")[0].replace("Input should", "It should"))
    raise OptionValueError(f"{flag} cannot be {text!r}. {reasons[0] if reasons else 'Only Python can pass it'}.")
