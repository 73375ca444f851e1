"""Every public name, argument, command, flag and config key, so that none is added by accident.

After adding one on purpose: python tests/test_surface.py > tests/surface.txt
`test_released_surface.py` shows that what has been released still works.
"""

import importlib
import inspect
import pkgutil
from pathlib import Path

import pydantic

import dalsegno as ds
from dalsegno import cli
from dalsegno.recipes.api import registry
from dalsegno.recipes.engine.key_aliases import aliases_of


def signature(function):
    found = inspect.signature(function)
    parameters = [
        each.replace(
            annotation=each.empty,
            default=... if len(repr(each.default)) > 40 or inspect.isfunction(each.default) else each.default,
        )
        for each in found.parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]
    return str(found.replace(parameters=parameters, return_annotation=found.empty)).replace("Ellipsis", "...")


def members(name, kind):
    own = {key for base in kind.__mro__ if base.__module__.startswith("dalsegno") for key in vars(base)}
    for key in sorted(key for key in own if not key.startswith("_") or key == "__call__"):
        yield f"{name}.{key}" + (signature(member) if callable(member := getattr(kind, key)) else "")


def library():
    packages = [f"dalsegno.{each.name}" for each in pkgutil.iter_modules(ds.__path__) if each.ispkg]
    for module in map(importlib.import_module, ["dalsegno", *packages]):
        for key in getattr(module, "__all__", ()):
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            is_class = inspect.isclass(value)
            has_own_signature = not (is_class and issubclass(value, Exception | ds.Config | pydantic.BaseModel))
            yield name + (signature(value) if has_own_signature else "")
            yield from members(name, value) if is_class else ()


def keys(values, prefix=""):
    for key, value in values.items():
        yield from keys(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [prefix + key]


def recipes():
    for name in registry.recipe_names():
        kind = registry.get_recipe(name)
        yield from members(f"<{name} model>", kind.model)
        for key in sorted({*keys(kind.config(recipe=name).model_dump()), *aliases_of(kind.config)}):
            yield f"train {name} {key}="


def commands():
    app = cli._application()
    for name in sorted(name for name in app if not name.startswith("-")):
        for argument in app[name].assemble_argument_collection(default_parameter=app.default_parameter):
            yield f"dalsegno {name} {' '.join(argument.names)}" + " (required)" * argument.required


def surface():
    return [*library(), *recipes(), *commands()]


def test_the_public_surface_is_the_recorded_one():
    assert surface() == Path(__file__).with_name("surface.txt").read_text("utf-8").splitlines()


if __name__ == "__main__":
    print(*surface(), sep="\n")
