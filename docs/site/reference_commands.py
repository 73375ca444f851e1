"""The reference of the commands, from the same definitions as their `--help`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cyclopts
import docstrings
from markdown_table import table

from dalsegno import cli
from dalsegno.recipes.api import registry
from dalsegno.recipes.engine.options import describe_options


class Option(NamedTuple):
    """An argument or a flag, as it is typed."""

    usage: str
    default: Any
    text: str
    required: bool = False


def render(_: list[str]) -> str:
    app, parts = cli._application(), []
    for title, functions in cli._GROUPS.items():
        parts.append(f"## {title}")
        for function in functions:
            name = function.__name__.rstrip("_")
            own = options(app, name)
            usage = [each.usage if each.required else f"[{each.usage}]" for each in own if _is_in_usage(each)]
            usage += ["[options]"] * any(not _is_in_usage(each) for each in own)
            description = _mark_flags((docstrings.parse(function).description or "").strip())
            parts += [f"### dalsegno {name}", f"```text\ndalsegno {name} {' '.join(usage)}\n```", description]
            parts.append(_table(own))
            for owner, rows in recipe_options(name):
                parts += [f"{owner} also takes these options:", _table(rows)]
    return "\n\n".join(parts)


def options(app: cyclopts.App, command: str) -> list[Option]:
    found = []
    for argument in app[command].assemble_argument_collection(
        default_parameter=app.default_parameter, parse_docstring=True
    ):
        field, usage = argument.field_info, argument.name
        if field.kind is inspect.Parameter.VAR_KEYWORD:
            usage = "--OPTION VALUE"
        elif field.kind is inspect.Parameter.VAR_POSITIONAL:
            usage += "..."
        elif usage.startswith("--") and not argument.is_flag():
            usage += " " + {Path: "PATH", int: "N", float: "NUMBER"}.get(argument.hint, "VALUE")
        default = None if field.default is inspect.Parameter.empty or argument.is_flag() else field.default
        found.append(Option(usage, default, docstrings.one_line(argument.parameter.help), bool(argument.required)))
    return found


def recipe_options(command: str) -> Iterator[tuple[str, list[Option]]]:
    """The options that the built-in recipes add to a command, each list with the words for whom it is for."""
    for name in registry.recipe_names():
        recipe, functions = registry.get_recipe(name), {}
        if command in ("generate", "evaluate"):
            functions = {f"A model of the **{name}** recipe": getattr(recipe.model, command)}
        elif command == "export":
            functions = {f"A **{name}** export to {end or 'a folder'}": each for end, each in recipe.exporters.items()}
        for owner, function in functions.items():
            if described := describe_options(function):
                yield owner, [Option(f"{each.flag} VALUE", each.default, each.text) for each in described]


def _is_in_usage(option: Option) -> bool:
    return option.required or not option.usage.startswith("--")


def _table(rows: list[Option]) -> str:
    def meaning(option: Option) -> str:
        return _mark_flags(option.text) + ("" if option.default is None else f" The default is `{option.default}`.")

    return table(["Argument", "Meaning"], [[f"`{option.usage}`", meaning(option)] for option in rows])


def _mark_flags(text: str) -> str:
    """Help is plain text for a terminal. Here its flags and quoted commands become code."""
    pattern = r'`[^`]*`|"(dalsegno [^"]*)"|(--[a-z][a-z-]*)'
    return re.sub(pattern, lambda match: f"`{match[1] or match[2]}`" if match.lastindex else match[0], text)
