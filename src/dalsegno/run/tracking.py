"""The objects that a run saves and restores, each kind in its own way."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from torch import Size, Tensor, nn

from dalsegno import files
from dalsegno.checkpoint import finite, shards, tensorfile, tree
from dalsegno.checkpoint.manifest import Entry
from dalsegno.checkpoint.saver import Part
from dalsegno.config.values import Change, changes, to_plain
from dalsegno.errors import CheckpointError, ConfigError, listing
from dalsegno.run import settings, wrappers
from dalsegno.run.access import access
from dalsegno.run.ema import EMA
from dalsegno.run.warm import Misfit, warm_start

# These copy stored tensors to wherever their own are; the other kinds keep the tensors that they are given.
PLACES_ITS_TENSORS = ("module", "ema", "optimizer")
_NOTHING: frozenset[str] = frozenset()
_MASKED = frozenset({"-inf"})


class Tracked:
    """One tracked object.

    Attributes:
        built: An optimiser's or scheduler's settings as the script made them.
    """

    def __init__(self, name: str, target: Any) -> None:
        self.name, self.target = name, target
        self.kind, self.state, self._load = access(name, target)
        self.built: Any = None
        if self.kind in ("optimizer", "scheduler"):
            self.built = (settings.of_optimizer if self.kind == "optimizer" else settings.of_scheduler)(target)
        tensors = tree.encode(self.state(), name).tensors  # Refuses now what could not be saved later.
        self._by_design = {key: found for key, tensor in tensors.items() if (found := finite.faults(tensor))}

    def part(self) -> Part:
        """The state as it is now, ready for the saver to copy."""
        state = tree.encode(self.state(), self.name)
        module = self.target._module if self.kind == "ema" else self.target
        weights: set[str] = set()
        count = None
        if isinstance(module, nn.Module):
            named = _weights(module)
            weights = set(named)
            count = sum(weight.numel() for weight in set(named.values()) if not nn.parameter.is_lazy(weight))
        elif self.kind == "dict":
            weights = {node["$tensor"] for node in tree.nodes(state.tree, "$tensor") if node.get("grad")}

        def tolerated(key: str) -> frozenset[str]:
            by_design = self._by_design.get(key, _NOTHING)
            if self.kind == "optimizer":
                return _NOTHING
            if key in weights:
                return by_design & _MASKED
            return finite.ANY if self.kind in ("dict", "scheduler") else by_design | _MASKED

        return Part(
            Entry(file=files.safe_name(self.name) + tensorfile.SUFFIX, kind=self.kind, parameters=count),
            state,
            tolerated,
        )

    def restore(self, state: Any, *, imported: bool = False, weights: Mapping[Size, Tensor] | None = None) -> None:
        """Load stored state, or say why it does not fit."""
        try:
            if self.kind == "module":
                # These may be views of the file. Loading copies weights, but a hook may keep any other as it is.
                for key in state.keys() - _weights(self.target).keys():
                    state[key] = state[key].clone() if isinstance(state[key], Tensor) else state[key]
            if imported and self.kind == "module":
                self._check_order(list(state), warm_start(self.target, state).renamed)
            else:
                self._load(shards.fitted(state, self._layout(), weights))
        except (RuntimeError, ValueError, KeyError, TypeError, AttributeError, CheckpointError) as error:
            cause = error.summary if isinstance(error, Misfit) else str(error)
            raise CheckpointError(
                f"'{self.name}' does not fit its state in the checkpoint: {' '.join(cause.split())[:600]} "
                "Build it as it was built then, or train in a new folder."
            ) from error

    def _check_order(self, stored: list[str], sources: Mapping[str, str]) -> None:
        if stored == sorted(stored):  # As from safetensors, which keeps no order.
            return
        places = {name: place for place, name in enumerate(stored)}
        names = [wrappers.plain_name(self.target, name) for name, _ in self.target.named_parameters()]
        found = [(places[source], name) for name in names if (source := sources.get(name, name)) in places]
        if early := next((first[1] for first, second in pairwise(found) if first[0] > second[0]), None):
            warnings.warn(
                f"'{self.name}' lists its parameters in another order than the imported model did, from {early} on. "
                "An optimiser's state goes by position: give it the parameters in the old order.",
                stacklevel=6,
            )

    def _layout(self) -> Any:
        """What stored tensors are to be sharded like. An optimiser has no state yet, so its weights stand for that."""
        if self.kind != "optimizer":
            return self.state()
        return {"state": [weight for group in self.target.param_groups for weight in group["params"]]}


class Tracker:
    """All tracked objects, and the stored state that awaits the rest of them."""

    def __init__(
        self, stored: dict[str, Any] | None, built: Mapping[str, Any], allowed: list[str], *, imported: bool
    ) -> None:
        """`stored` is `None` unless the run resumes. `built` is what `settings` returned at that checkpoint.

        Weights that were `imported` may be wrapped or spelt otherwise than the module's.
        """
        self._imported = imported
        self.objects: dict[str, Tracked] = {}
        self._stored, self._built, self._allowed = stored, built, allowed
        self._groups: dict[int, list[dict[str, Any]]] = {}
        self._changed: set[int] = set()
        self._new_averages: list[EMA] = []
        self._sharded: dict[Size, Tensor] = {}

    def add(self, objects: Mapping[str, Any]) -> Iterator[str]:
        """Track and restore, and yield notices."""
        added: list[Tracked] = []
        for name, target in objects.items():
            if not name or name.startswith("_"):
                raise ConfigError(f"run.track: '{name}' cannot be a name. Start it with a letter.")
            if name.lower() in map(str.lower, [*self.objects, *(tracked.name for tracked in added)]):
                raise ConfigError(
                    f"run.track: '{name}' is tracked already (case aside). Give each object its own name."
                )
            added.append(Tracked(name, target))
        if self._stored is not None:
            new = [each.name for each in added if each.name not in self._stored]
            if refused := [name for name in new if not self._may_differ(name)]:
                raise CheckpointError(
                    f"The checkpoint has no {listing(map(repr, refused))}; it has "
                    f"{listing(map(repr, [*self.objects, *self._stored]), limit=20)}. Use the old names, or start "
                    f"what is new from scratch with allow_changes={[f'track.{name}' for name in refused]}."
                )
        for module in (each.target for each in added if each.kind == "module"):
            self._sharded |= {weight.shape: weight for weight in module.parameters() if shards.is_sharded(weight)}
        # Schedulers come last: they take their learning rates from restored optimisers.
        for tracked in sorted(added, key=lambda each: each.kind == "scheduler"):
            if self._stored is not None and tracked.name in self._stored:
                for change in self._restore(tracked, self._stored.pop(tracked.name)):
                    yield f"The script has changed {tracked.name}.{change}. The new value is used."
                if self._imported and tracked.kind == "optimizer" and (kept := _overruled(tracked)):
                    yield (
                        f"'{tracked.name}' goes on with the imported settings, not the script's: {listing(kept)}. "
                        "To use your own, set them in its param_groups after run.track."
                    )
            elif self._stored is not None:
                yield f"'{tracked.name}' is not in the checkpoint, and starts from scratch."
                self._new_averages += [tracked.target] if tracked.kind == "ema" else []
        self.objects |= {tracked.name: tracked for tracked in added}

    def complete(self, *, primary: bool) -> Iterator[str]:
        """Nothing more will be tracked: account for stored state that is left over, and yield notices.

        Other ranks need not track all that the primary does.
        """
        self._stored = self._stored if primary else None
        if refused := [name for name in self._stored or () if not self._may_differ(name)]:
            raise CheckpointError(
                f"The checkpoint also holds {listing(map(repr, refused))}, which this script does not track. Track it "
                f"before the loop, or drop it with allow_changes={[f'track.{name}' for name in refused]}."
            )
        for name in self._stored or ():
            yield f"'{name}' is no longer tracked, and will not be in new checkpoints."
        while self._new_averages:  # It was built from weights that have since been restored.
            self._new_averages.pop()._restart()
        self._stored = {} if self._stored is not None else None

    def regrouped(self) -> Iterator[str]:
        """Warnings, once each, for optimisers whose groups are no longer those that the script builds."""
        for name, each in self.objects.items():
            if each.kind == "optimizer" and len(each.target.param_groups) > len(each.built):
                each.built += settings.of_optimizer(each.target)[len(each.built) :]
                yield (
                    f"'{name}' has gained a parameter group. To resume from here on, the script must add that group "
                    "before run.track when run.step is past this point; or add all groups at once, and freeze weights "
                    "with requires_grad_."
                )

    def of_type(self, kind: type[Any]) -> list[Any]:
        """The tracked objects that are instances of `kind`."""
        return [tracked.target for tracked in self.objects.values() if isinstance(tracked.target, kind)]

    def settings(self) -> dict[str, Any]:
        """For the manifest: how the script built its optimisers and schedulers."""
        return {
            name: settings.stored(each.built, name) for name, each in self.objects.items() if each.built is not None
        }

    def _may_differ(self, name: str) -> bool:
        return "track" in self._allowed or f"track.{name}" in self._allowed

    def _restore(self, tracked: Tracked, state: Any) -> list[Change]:
        found: list[Change] = []
        then = tree.decode(self._built.get(tracked.name), {})
        comparable = then is not None and type(then) is type(tracked.built)
        if comparable and tracked.kind == "optimizer":
            found = settings.update_optimizer(state, then, tracked.built)
            if any(change.key.endswith("lr") for change in found):
                self._changed.add(id(settings.bare(tracked.target)))
        if tracked.kind == "scheduler":
            optimizer = settings.bare(settings.bare(tracked.target).optimizer)
            # A scheduler built after its optimiser was restored has just reset the learning rate.
            for group, restored in zip(optimizer.param_groups, self._groups.get(id(optimizer), ()), strict=False):
                group.update(copy.deepcopy(restored))
            rates = [group["lr"] for group in optimizer.param_groups] if id(optimizer) in self._changed else []
            if comparable and then != tracked.built:
                tracked.restore(copy.deepcopy(state))
                on_curve = settings.is_on_curve(tracked.target)
                found = list(settings.update_scheduler(state, then, tracked.built, rates))
                if on_curve:
                    tracked.restore(state)
                    settings.put_on_curve(tracked.target)
                    return found
            elif rates and "_last_lr" in state:
                state["_last_lr"] = rates
        tracked.restore(state, imported=self._imported, weights=self._sharded)
        if tracked.kind == "optimizer":
            # Only what the optimiser had when it was built: what a scheduler adds later is the script's choice.
            pairs = zip(tracked.target.param_groups, tracked.built, strict=True)
            groups = [{key: group[key] for key in built if key in group} for group, built in pairs]
            self._groups[id(settings.bare(tracked.target))] = copy.deepcopy(groups)
        return found


def _weights(module: nn.Module) -> dict[str, nn.Parameter]:
    return {wrappers.plain_name(module, key): each for key, each in module.named_parameters(remove_duplicate=False)}


def _overruled(optimizer: Tracked) -> list[str]:
    pairs = zip(optimizer.built, settings.of_optimizer(optimizer.target), strict=True)
    keys = ("lr", "betas", "momentum", "weight_decay", "eps")
    found = (
        change
        for built, now in pairs
        for change in changes(*(to_plain({k: each.get(k) for k in keys}) for each in (built, now)))
    )
    return list(dict.fromkeys(f"{change.key} {change.new} in place of {change.old}" for change in found))
