"""Another model's names for its weights, translated to those of the module that takes them."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dalsegno import files
from dalsegno.errors import CheckpointError, ConfigError, suggest

_WRAPPERS = ("module", "_orig_mod")
_ANY_WRAPPERS = r"(?:(?:module|_orig_mod)\.)*?"
# The tensors that stand for a weight `{1}` of the module `{0}`, in the old spelling and the new.
_WEIGHT_NORM = (("{0}{1}_g", "{0}{1}_v"), ("{0}parametrizations.{1}.original0", "{0}parametrizations.{1}.original1"))
_SPECTRAL_NORM = (
    ("{0}{1}_orig", "{0}{1}_u", "{0}{1}_v"),
    ("{0}parametrizations.{1}.original", "{0}parametrizations.{1}.0._u", "{0}parametrizations.{1}.0._v"),
)
_NORMED = re.compile(r"(.*\.|)parametrizations\.([^.]+)\.original0?|(.*\.|)([^.]+)_(?:g|orig)")


class SourceTensor(NamedTuple):
    """A tensor of the state that is being loaded, with the name that it has there."""

    value: Any
    source: str


def translate_names(
    state: Mapping[str, Any], target: Mapping[str, Any], rename: Mapping[str, str]
) -> dict[str, SourceTensor]:
    """All of `state`, under the names of `target` wherever it has a place there."""
    prefixes = {".".join(parts[:n]) for parts in (name.split(".") for name in target) for n in range(1, len(parts) + 1)}
    names = {source: tuple(name.split(".")) for source, name in _apply_renames(state, rename).items()}
    # A module whose only child is a real `module` looks wrapped, so whoever read its state may have stripped that.
    root = ("module",) * max(wrapper_depth(target) - wrapper_depth({".".join(parts): 0 for parts in names.values()}), 0)
    tensors: dict[str, SourceTensor] = {}
    for source, name in _match_wrappers(names, root, prefixes):
        if tensors.setdefault(name, SourceTensor(state[source], source)).source != source:
            raise CheckpointError(f"Both {tensors[name].source} and {source} would become {name}. Rename one of them.")
    for place in dict.fromkeys(filter(None, map(_normalized_weight, [*target, *tensors]))):
        _convert_norm(tensors, target, *place)
    return tensors


def wrapper_depth(state: Mapping[str, Any]) -> int:
    """How many leading parts of all names are wrappers. A `module` further in may be a real child."""
    start = files.common_prefix(name.split(".")[:-1] for name in state)
    return len(list(itertools.takewhile(_WRAPPERS.__contains__, start)))


def strip_wrappers(name: str, depth: int) -> str:
    """A name without its first `depth` parts, and without `torch.compile`'s wrappers."""
    return ".".join(part for part in name.split(".")[depth:] if part != "_orig_mod")


def name_aliases(name: str, tensor: SourceTensor | None) -> set[str]:
    """All that a user may call a tensor: its name on either side, with or without wrappers and norms."""
    names = {name, tensor.source if tensor else name}
    names |= {re.sub(r"\b(module|_orig_mod)\.", "", each) for each in names}
    return names | {re.sub(r"parametrizations\.(\w+)\..*|(weight\w*)_(?:[guv]|orig)$", r"\1\2", each) for each in names}


def _apply_renames(state: Mapping[str, Any], rename: Mapping[str, str]) -> dict[str, str]:
    """The longest prefix wins, and wrappers around or within it do not hide it."""
    names: dict[str, str] = {}
    for old in sorted(rename, key=len, reverse=True):
        parts = [rf"{re.escape(part)}(?:\.|$)" for part in old.split(".") if part]
        pattern, new = re.compile(f"({_ANY_WRAPPERS}){_ANY_WRAPPERS.join(parts)}(.*)"), rename[old].strip(".")
        if not (matches := [match for name in state if (match := pattern.fullmatch(name))]):
            known = {strip_wrappers(name, wrapper_depth(state)).partition(".")[0] for name in state}
            raise ConfigError(f"rename= has '{old}', but no name in the state starts so. {suggest(old, sorted(known))}")
        for match in matches:
            names.setdefault(match[0], match[1] + ".".join(filter(None, (new, match[2]))))
    return {name: names.get(name, name) for name in state}


def _match_wrappers(
    names: Mapping[str, tuple[str, ...]], place: tuple[str, ...], prefixes: set[str]
) -> Iterator[tuple[str, str]]:
    """`names` has what is left of each name below `place`, and `prefixes` the places that the module has."""
    children: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
    for source, parts in names.items():
        if not parts or len(parts) + len(place) > 100:
            yield source, ".".join(place + parts)
        else:
            children[parts[0]][source] = parts[1:]
    for child, below in children.items():
        if child not in _WRAPPERS or not all(below.values()):
            places = [(*place, child)]
        elif ".".join((*place, child)) not in prefixes:
            places = [place]
        else:  # The module has a real child of this name. A wrapper would be an only child.
            places = [(*place, child)]
            if len(children) == 1:
                places.append(place)
        candidates = [list(_match_wrappers(below, each, prefixes)) for each in places]
        yield from max(candidates, key=lambda pairs: sum(name in prefixes for _, name in pairs))


def _normalized_weight(name: str) -> tuple[str, str] | None:
    """The module and the weight that a tensor of weight norm or spectral norm belongs to."""
    match = _NORMED.fullmatch(name)
    if not match:
        return None
    return (match[1], match[2]) if match[2] else (match[3], match[4])


def _convert_norm(tensors: dict[str, SourceTensor], target: Mapping[str, Any], owner: str, weight: str) -> None:
    """Bring one weight to the form that the module has: either spelling of a norm, or none."""

    def names_present(names: Mapping[str, Any]) -> list[str]:
        forms = ([part.format(owner, weight) for part in each] for each in (*_SPECTRAL_NORM, *_WEIGHT_NORM, ["{0}{1}"]))
        return next((parts for parts in forms if all(part in names for part in parts)), [])

    stored, wanted = names_present(tensors), names_present(target)
    if not stored or not wanted or stored == wanted or (len(stored) == 3) != (len(wanted) == 3):
        return
    parts = [tensors.pop(name) for name in stored]
    if len(wanted) < len(stored):
        length, direction = (part.value.float() for part in parts)
        parts = [SourceTensor(direction * (length / _norm(direction, length)), parts[1].source)]
    elif len(wanted) > len(stored):
        parts = [SourceTensor(_norm(parts[0].value.float(), target[wanted[0]]), parts[0].source), parts[0]]
    tensors.update(zip(wanted, parts, strict=True))


def _norm(weight: Tensor, like: Tensor) -> Tensor:
    """Over the axes that weight norm's length `like` does not have."""
    if not like.ndim:
        return torch.linalg.vector_norm(weight)  # type: ignore[no-any-return]
    axes = [axis for axis, size in enumerate(like.shape[: weight.ndim]) if size == 1]
    return torch.linalg.vector_norm(weight, dim=axes, keepdim=True) if axes else weight.abs()
