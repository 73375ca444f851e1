"""Making pydantic refuse unknown keys at any depth, whatever the schema's classes say."""

import functools
from collections.abc import Callable
from typing import Any

import pydantic
import pydantic_core

_HAS_EXTRA_ARGUMENT = tuple(map(int, pydantic.VERSION.split(".")[:2])) >= (2, 12)
_WITH_FIELDS = ("model-fields", "dataclass-args", "typed-dict")
_NO_SCHEMAS = ("default", "metadata", "serialization")


def forbidding_validator(adapter: pydantic.TypeAdapter[Any]) -> Callable[[Any], Any]:
    """`adapter.validate_python` with `extra="forbid"`, also where pydantic lacks that argument."""
    if _HAS_EXTRA_ARGUMENT:
        return functools.partial(adapter.validate_python, extra="forbid")
    classes: set[Any] = set()
    schema = _copy_with_forbid(adapter.core_schema, classes)
    try:
        for each in classes:  # pydantic 2.11 would use a complete class's own validator, and not look at our copy.
            each.__pydantic_complete__ = False
        return pydantic_core.SchemaValidator(schema).validate_python
    finally:
        for each in classes:
            each.__pydantic_complete__ = True


def _copy_with_forbid(node: Any, classes: set[Any]) -> Any:
    """A copy of a part of a core schema. The pydantic classes in it are added to `classes`."""
    if type(node) in (list, tuple):
        return type(node)(_copy_with_forbid(each, classes) for each in node)
    if not isinstance(node, dict):
        return node
    if not isinstance(node.get("type"), str):  # Its keys are the user's, such as the names of fields.
        return {key: _copy_with_forbid(value, classes) for key, value in node.items()}
    copy = {key: value if key in _NO_SCHEMAS else _copy_with_forbid(value, classes) for key, value in node.items()}
    if node["type"] in _WITH_FIELDS:
        copy["extra_behavior"] = "forbid"
        copy.pop("extras_schema", None)
        copy.pop("extras_keys_schema", None)
    if "cls" in node and vars(node["cls"]).get("__pydantic_complete__"):
        classes.add(node["cls"])
    return copy
