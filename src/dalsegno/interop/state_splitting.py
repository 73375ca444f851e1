"""Splitting another project's checkpoint into the objects that a loop tracks."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

from dalsegno.errors import ConfigError, suggest
from dalsegno.interop.reading import state_kind

EXTRAS = "extras"


def split_states(checkpoint: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The states by name, and all other entries. A list or mapping of states gives `NAME.0` or `NAME.KEY`."""
    states, extras = {}, {}
    for name, value in checkpoint.items():
        members = dict(enumerate(value)) if isinstance(value, list) else value
        if state_kind(value) or (isinstance(value, Mapping) and not value):
            states[name] = value
        elif isinstance(members, Mapping) and members and all(map(state_kind, members.values())):
            alone = isinstance(value, list) and len(value) == 1
            states |= {name if alone else f"{name}.{key}": member for key, member in members.items()}
        else:
            extras[name] = value
    return states, extras


def rename_states(states: Mapping[str, Any], renames: Iterable[str]) -> dict[str, tuple[str, Any]]:
    """Each new name, with the old one and its state. `old=` drops one; `old.child=new` takes part of a module."""
    remaining = dict(states)
    chosen: list[tuple[str, str, Any]] = []
    for rename in sorted(renames, key=lambda each: -len(each.partition("=")[0])):
        old, equals, new = (part.strip() for part in rename.partition("="))
        if not equals:
            raise ConfigError(f"'{rename}' must be written old=new, as in graph=model; or old= to leave it out.")
        old = old.removesuffix(".0") if old not in states and old.removesuffix(".0") in states else old
        chosen.append((new, old, remaining.pop(old) if old in remaining else _pop_submodule(remaining, old)))
    chosen += [(name.replace(".", "_").lstrip("_"), name, state) for name, state in remaining.items() if state]
    result: dict[str, tuple[str, Any]] = {}
    for new, old, state in chosen:
        if new.startswith("_") or new.lower() in (EXTRAS, *map(str.lower, result)):
            raise ConfigError(f"'{old}' cannot become '{new}': that name is taken or reserved. Write {old}=NAME.")
        if new and state:
            result[new] = old, state
    return result


def _pop_submodule(states: dict[str, Any], path: str) -> Any:
    """Remove a child's weights from the module that has them."""
    known = list(states)
    for name, state in states.items():
        if state_kind(state) == "module":
            known += dict.fromkeys(f"{name}.{key.partition('.')[0]}" for key in state if "." in key)
            inside = [key for key in state if f"{name}.{key}".startswith(f"{path}.") and len(path) > len(name)]
            if inside:
                states[name] = OrderedDict((key, value) for key, value in state.items() if key not in inside)
                return OrderedDict((key[len(path) - len(name) :], state[key]) for key in inside)
    raise ConfigError(f"The checkpoint has no state '{path}'. {suggest(path, known)}")
