"""YAML text to plain data and back.

Values are built here from ruamel.yaml's events, so no tag can make an object, limits apply before the
work is done, and a plain scalar means what people mean by it: `1e-4` is a number, `no` and `0001_2` are text.
"""

import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError
from ruamel.yaml.representer import SafeRepresenter

from dalsegno.config.values import MAX_DEPTH, MAX_VALUES, Keys
from dalsegno.errors import ConfigError

_DIGITS = r"(?:[0-9]{1,400}|[1-9][0-9]{0,2}(?:_[0-9]{3}){1,100})"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_BASED = re.compile(r"0x[0-9a-fA-F]{1,100}|0o[0-7]{1,100}")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False, ".nan": float("nan")} | {
    f"{sign}.inf": float(f"{sign}inf") for sign in ("", "+", "-")
}
_CORE = "tag:yaml.org,2002:"
_SCALAR_TAGS = {f"{_CORE}int": int, f"{_CORE}float": float, f"{_CORE}bool": bool, f"{_CORE}null": type(None)}
_PLAIN_TAGS = {None, "!", *_SCALAR_TAGS, *(_CORE + name for name in ("str", "seq", "map", "python/tuple"))}


def parse_scalar(text: str) -> Any:
    """What an unquoted word stands for."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _BASED.fullmatch(text):
        return int(text, 0)
    return float(text) if _FLOAT.fullmatch(text) else text


def parse(text: str, source: str) -> tuple[Any, dict[Keys, int]]:
    """The data in one YAML document, and the line of each key. `source` names the text in errors."""
    # The scanner looks ahead through a run of brackets in quadratic time, before it gives any event to count.
    if brackets := re.search(r"[\[{]{256}", text):
        line = text.count("\n", 0, brackets.start()) + 1
        raise ConfigError(f"{source}, line {line}: the config nests deeper than the limit of {MAX_DEPTH}. Flatten it.")
    try:
        builder = _YAMLBuilder(YAML(typ="safe", pure=True).parse(text), source)
        return builder.build_document(), builder.lines
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        location = f"{source}, line {mark.line + 1}" if mark else source
        raise ConfigError(
            f"{location}: this is not valid YAML ({problem}). Indent with spaces, not tabs; put text that holds "
            "':' or '#' in quotes, and Windows paths in single quotes."
        ) from error
    except (AssertionError, ValueError, OverflowError) as error:  # How ruamel.yaml meets a bad %YAML or \U escape.
        raise ConfigError(f"{source}: this is not valid YAML ({error}). Put Windows paths in single quotes.") from error


class _YAMLNode(NamedTuple):
    """A parsed value, with its count of values and its depth once aliases are expanded."""

    value: Any
    size: int
    height: int


class _YAMLBuilder:
    """A builder of plain data from the parser's events, which notes the line of each key."""

    def __init__(self, stream: Iterator[Any], source: str) -> None:
        self._stream, self._source = stream, source
        self._anchors: dict[str, _YAMLNode] = {}
        self.lines: dict[Keys, int] = {}

    def build_document(self) -> Any:
        result = None
        for event in self._stream:
            if isinstance(event, events.NodeEvent) and (value := self._build_node(event, ()).value) is not None:
                if result is not None:
                    raise self._error(event, "a second document starts here. Remove the '---' above it")
                result = value
        return result

    def _error(self, event: Any, message: str) -> ConfigError:
        return ConfigError(f"{self._source}, line {event.start_mark.line + 1}: {message}.")

    def _build_node(self, event: Any, keys: Keys) -> _YAMLNode:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"no '&{event.anchor}' is complete above. Define it first, or quote the text")
            node = self._anchors[event.anchor]
        elif event.tag not in _PLAIN_TAGS:
            tag = event.tag.replace(_CORE, "!!")
            raise self._error(event, f"the tag {tag} is refused, since a config holds only data. Write a plain value")
        elif isinstance(event, events.ScalarEvent):
            node = _YAMLNode(self._build_scalar(event), 1 + len(event.value) // 100, 0)
        elif len(keys) >= MAX_DEPTH:
            node = _YAMLNode(None, 1, 1)  # Refused below, without reading further.
        else:
            node = (
                self._build_mapping(keys) if isinstance(event, events.MappingStartEvent) else self._build_sequence(keys)
            )
        if len(keys) + node.height > MAX_DEPTH:
            raise self._error(event, f"the config nests deeper than the limit of {MAX_DEPTH}. Flatten it")
        if node.size > MAX_VALUES:
            raise self._error(event, f"this expands past the limit of {MAX_VALUES:,} values. Use fewer aliases")
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _build_scalar(self, event: Any) -> Any:
        if kind := _SCALAR_TAGS.get(event.tag):
            value = parse_scalar(event.value)
            if type(value) is not kind and (kind, type(value)) != (float, int):
                raise self._error(event, f"{event.value!r} does not fit its tag. Remove the tag")
            return float(event.value) if (kind, type(value)) == (float, int) else value
        return event.value if event.style or event.tag else parse_scalar(event.value)

    def _build_sequence(self, keys: Keys) -> _YAMLNode:
        items: list[Any] = []
        size, height = 1, 0
        while size <= MAX_VALUES and not isinstance(event := next(self._stream), events.SequenceEndEvent):
            node = self._build_node(event, (*keys, len(items)))
            items.append(node.value)
            size, height = size + node.size, max(height, node.height)
        return _YAMLNode(items, size, height + 1)

    def _build_mapping(self, keys: Keys) -> _YAMLNode:
        own: dict[Any, Any] = {}
        inherited: dict[Any, Any] = {}
        size, height = 1, 0
        while size <= MAX_VALUES and not isinstance(event := next(self._stream), events.MappingEndEvent):
            key = self._build_node(event, (*keys, None)).value
            if isinstance(key, dict | list):
                raise self._error(event, "a key must be text or a number. Put it in quotes")
            if key in own:
                first = self.lines.get((*keys, key))
                raise self._error(event, f"the key '{key}' is repeated (first on line {first}). Remove one of them")
            self.lines[*keys, key] = event.start_mark.line + 1
            node = self._build_node(next(self._stream), (*keys, key))
            size, height = size + node.size, max(height, node.height)
            if key != "<<" or getattr(event, "style", None):
                own[key] = node.value
                continue
            for parent in reversed(node.value) if isinstance(node.value, list) else [node.value]:
                if not isinstance(parent, dict):
                    raise self._error(event, "'<<' merges mappings only. Give it an alias of a mapping")
                inherited |= parent
        return _YAMLNode(inherited | own, size, height + 1)


class _YAMLRepresenter(SafeRepresenter):
    """A representer whose output YAML 1.1 readers also read rightly: `"no"` in quotes, `1.0e-05` with its point."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, data: str) -> Any:
        bare = re.fullmatch(r"[A-Za-z_/][\w./-]*", data) and parse_scalar(data) == data
        bare = bare and data.lower() not in ("y", "n", "yes", "no", "on", "off")
        return self.represent_scalar(f"{_CORE}str", data, style=None if bare else '"')

    def represent_number(self, data: float) -> Any:
        node = self.represent_float(data)
        node.value = re.sub(r"^(-?\d+)e", r"\1.0e", node.value)
        return node


_YAMLRepresenter.add_representer(str, _YAMLRepresenter.represent_text)
_YAMLRepresenter.add_representer(float, _YAMLRepresenter.represent_number)


def dump(plain: Any) -> str:
    """YAML that `parse` reads back to the same data, with the keys in their order."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _YAMLRepresenter
    yaml.default_flow_style = False
    yaml.width = 2**30
    yaml.representer.sort_base_mapping_type_on_output = False
    stream = io.StringIO()
    yaml.dump(plain, stream)
    return stream.getvalue()
