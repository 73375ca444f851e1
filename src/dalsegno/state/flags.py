"""`requires_grad` and `training`, which no state dict holds.

A checkpoint stores them as they were when the loop began, and as they are at its step. A resume repeats only the
loop's own changes, so what the script sets before the loop still counts.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from dalsegno.errors import format_list
from dalsegno.state import unwrap
from dalsegno.state.pending_gradients import parameters_of
from dalsegno.state.tracked import TrackedObject

# The word for a flag that is on, and for one that is off.
_WORDS = {"requires_grad": ("trainable", "frozen"), "training": ("in training mode", "in eval mode")}

FlagValues = dict[str, dict[str, bool]]  # By attribute, and then by the dotted name of its owner.


class RestoredFlags(NamedTuple):
    """Descriptions of what a resume has set as the loop had, and of what the script now sets otherwise than before."""

    by_loop: list[str]
    by_script: list[str]


class ModuleFlags:
    """The `requires_grad` of all tracked parameters, and the `training` of all tracked modules."""

    def __init__(self, objects: Iterable[TrackedObject]) -> None:
        """Call it when the loop begins."""
        self._owners: dict[str, dict[str, Any]] = {"requires_grad": {}, "training": {}}
        self._roots: list[str] = []
        seen: set[int] = set()
        for tracked in sorted(objects, key=lambda each: each.kind != "module"):
            if tracked.kind == "module":
                self._roots.append(tracked.name)
            for attribute, name, owner in _list_owners(tracked):
                if id(owner) not in seen:
                    seen.add(id(owner))
                    self._owners[attribute][name] = owner  # A wrapper has its module's name, and gives way to it.
        self._initial = self.read()
        self._initial_json = {attribute: _abbreviate_off(values) for attribute, values in self._initial.items()}

    def read(self) -> FlagValues:
        """The flags as they are now."""
        return {
            attribute: {name: getattr(owner, attribute) for name, owner in owners.items()}
            for attribute, owners in self._owners.items()
        }

    def write(self, values: FlagValues) -> None:
        """Set flags. `Module.train` is not called, because an override of it may change weights."""
        for attribute, by_name in values.items():
            for name, value in by_name.items():
                if getattr(owner := self._owners[attribute][name], attribute) != value:
                    setattr(owner, attribute, value)

    def without_final_eval(self, before: FlagValues) -> FlagValues:
        """The flags now, but a module that has gone wholly into eval mode has its modes of `before`.

        That is how a script's last step validates or exports, and a run that is extended must not train in it.
        """
        values = self.read()
        for root in self._roots:
            names = [name for name in values["training"] if name.startswith(f"{root}.")]
            if not any(values["training"][name] for name in names):
                values["training"] |= {name: before["training"][name] for name in names}
        return values

    def to_json(self, values: FlagValues) -> dict[str, Any]:
        """For the manifest: the names whose flag is off, `initial`ly and `now`. Where none is, it is empty."""
        stored = {}
        for attribute, initial in self._initial_json.items():
            now = initial if values[attribute] == self._initial[attribute] else _abbreviate_off(values[attribute])
            if initial or now:
                stored[attribute] = {"initial": initial, "now": now}
        return stored

    def restore(self, stored: Mapping[str, Any], roots: Collection[str], *, overrule: bool) -> RestoredFlags:
        """Repeat the changes that `to_json` has recorded, in the tracked objects named `roots`.

        With `overrule`, the script's own choices give way too: it has not repeated the loops of earlier stages.
        """
        result = RestoredFlags([], [])
        for attribute, values in self._initial.items():
            off = {key: set(stored.get(attribute, {}).get(key, ())) for key in ("initial", "now")}
            by_loop, by_script = {}, {}
            for name, value in values.items():
                prefixes = set(_prefixes(name))
                initial, now = prefixes.isdisjoint(off["initial"]), prefixes.isdisjoint(off["now"])
                if value == now or prefixes.isdisjoint(roots):
                    continue
                if value == initial or overrule:
                    by_loop[name] = now
                else:
                    by_script[name] = value
            self.write({attribute: by_loop})
            result.by_loop.extend(_describe(attribute, by_loop, values))
            result.by_script.extend(_describe(attribute, by_script, values))
        return result


def _list_owners(tracked: TrackedObject) -> Iterator[tuple[str, str, Any]]:
    """Each flag's attribute, name and owner. No name is a prefix of another, since a mode's ends in `training`."""
    target = tracked.target
    if tracked.kind == "module":
        for path, parameter in target.named_parameters():
            yield "requires_grad", f"{tracked.name}.{unwrap.plain_name(target, path)}", parameter
        for path, module in target.named_modules():
            if hasattr(module, "training"):  # A frozen TorchScript module has no mode.
                parts = [tracked.name, unwrap.plain_name(target, path), "training"]
                yield "training", ".".join(filter(None, parts)), module
    elif tracked.kind == "optimizer":
        for index, parameter in enumerate(parameters_of(target)):
            yield "requires_grad", f"{tracked.name}.params.{index}", parameter


def _prefixes(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


def _abbreviate(chosen: Collection[str], names: Iterable[str]) -> list[str]:
    """The shortest prefixes that cover the chosen names and no other, such as `model.encoder`."""
    if not chosen:
        return []
    shared = {prefix for name in names if name not in chosen for prefix in _prefixes(name)}
    return sorted({next((each for each in _prefixes(name) if each not in shared), name) for name in chosen})


def _abbreviate_off(values: Mapping[str, bool]) -> list[str]:
    return _abbreviate({name for name, value in values.items() if not value}, values)


def _describe(attribute: str, changed: Mapping[str, bool], names: Collection[str]) -> Iterator[str]:
    for value, word in zip((True, False), _WORDS[attribute], strict=True):
        if prefixes := _abbreviate({name for name, new in changed.items() if new == value}, names):
            yield f"{format_list(prefixes, limit=5)} {word}"
