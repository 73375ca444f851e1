"""The objects that a run saves and restores, each kind in its own way."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Size, Tensor

from dalsegno.checkpoint import serialization, shards
from dalsegno.config.values import ConfigChange, diff_configs, to_plain
from dalsegno.errors import CheckpointError, ConfigError, format_list
from dalsegno.state import hyperparameters
from dalsegno.state.ema import EMA
from dalsegno.state.tracked import TrackedObject


class StateRegistry:
    """The registry of a run's tracked objects, which also holds the stored states of those not yet tracked."""

    def __init__(
        self,
        stored: dict[str, Any] | None,
        stored_settings: Mapping[str, Any],
        allow_changes: list[str],
        *,
        imported: bool,
    ) -> None:
        """`stored` is `None` unless the run resumes. `stored_settings` is that checkpoint's `settings_to_json`.

        Weights that were `imported` may be wrapped or spelt otherwise than the module's.
        """
        self._imported = imported
        self.restores_again = False  # `restore_again` will follow, by when a misfit may have been changed to fit.
        self.objects: dict[str, TrackedObject] = {}
        self._stored, self._stored_settings, self._allow_changes = stored, stored_settings, allow_changes
        self._restored_groups: dict[int, list[dict[str, Any]]] = {}
        self._new_lr_optimizers: set[int] = set()
        self._new_emas: list[EMA] = []
        self._sharded_weights: dict[Size, Tensor] = {}

    def add(self, objects: Mapping[str, Any]) -> Iterator[str]:
        """Track and restore, and yield notices."""
        added: list[TrackedObject] = []
        for name, target in objects.items():
            if not name or name.startswith("_"):
                raise ConfigError(f"run.track: '{name}' cannot be a name. Start it with a letter.")
            if name.lower() in map(str.lower, [*self.objects, *(tracked.name for tracked in added)]):
                raise ConfigError(
                    f"run.track: '{name}' is tracked already (case aside). Give each object its own name."
                )
            added.append(TrackedObject(name, target))
        if self._stored is not None:
            new = [each.name for each in added if each.name not in self._stored]
            if refused := [name for name in new if not self._may_differ(name)]:
                raise CheckpointError(
                    f"The checkpoint has no {format_list(map(repr, refused))}; it has "
                    f"{format_list(map(repr, [*self.objects, *self._stored]), limit=20)}. Use the old names, or start "
                    f"what is new from scratch with allow_changes={[f'track.{name}' for name in refused]}."
                )
        for module in (each.target for each in added if each.kind == "module"):
            self._sharded_weights |= {
                weight.shape: weight for weight in module.parameters() if shards.is_sharded(weight)
            }
        # Schedulers come last: they take their learning rates from restored optimisers.
        for tracked in sorted(added, key=lambda each: each.kind == "scheduler"):
            if self._stored is not None and tracked.name in self._stored:
                state = self._stored.pop(tracked.name)
                try:
                    changes = self._restore(tracked, state)
                except CheckpointError:
                    if not self.restores_again:
                        raise
                    yield f"'{tracked.name}' does not fit the checkpoint yet, and is restored when its stage begins."
                    continue
                if not self.restores_again:
                    yield from _describe_changes(tracked, changes)
                if self._imported and tracked.kind == "optimizer" and (kept := _describe_overridden_settings(tracked)):
                    yield (
                        f"'{tracked.name}' keeps the imported settings, not the script's: {format_list(kept)}. "
                        "To use your own, set them in its param_groups after run.track."
                    )
            elif self._stored is not None:
                yield f"'{tracked.name}' is not in the checkpoint, and starts from scratch."
                if tracked.kind == "ema":
                    self._new_emas.append(tracked.target)
        self.objects |= {tracked.name: tracked for tracked in added}

    def restore_again(self, states: Mapping[str, Any]) -> list[str]:
        """Restore every tracked object that has a state in `states` once more, and return notices."""
        self.restores_again, notices = False, []
        for tracked in sorted(self.objects.values(), key=lambda each: each.kind == "scheduler"):
            if tracked.name in states:
                notices += _describe_changes(tracked, self._restore(tracked, states[tracked.name]))
        return notices

    def finish_restoring(self, *, primary: bool) -> Iterator[str]:
        """A loop is about to begin: account for stored state that is left over, and yield notices.

        Other ranks need not track all that the primary does.
        """
        if not primary:
            self._stored = None
        left_over = list(self._stored or ())
        if refused := [name for name in left_over if not self._may_differ(name)]:
            raise CheckpointError(
                f"The checkpoint also holds {format_list(map(repr, refused))}, which this script does not track. "
                f"Track it before the loop, or drop it with allow_changes={[f'track.{name}' for name in refused]}."
            )
        for name in left_over:
            yield f"'{name}' is no longer tracked, and will not be in new checkpoints."
        while self._new_emas:  # It was built from weights that have since been restored.
            self._new_emas.pop().reset()
        self._stored = None

    def check_param_groups(self) -> Iterator[str]:
        """Warnings, once each, for optimisers whose groups are no longer those that the script builds."""
        for name, each in self.objects.items():
            if each.kind == "optimizer" and len(each.target.param_groups) > len(each.initial_settings):
                each.initial_settings += hyperparameters.optimizer_settings(each.target)[len(each.initial_settings) :]
                yield (
                    f"'{name}' has gained a parameter group. To resume from here on, the script must add that group "
                    "before run.track when run.step is past this point. Or give it all groups from the start, with "
                    "requires_grad_(False) before the loop and requires_grad_(True) in it, which a resume repeats."
                )

    def instances_of(self, cls: type[Any]) -> list[Any]:
        """The tracked objects that are instances of `cls`."""
        return [tracked.target for tracked in self.objects.values() if isinstance(tracked.target, cls)]

    def settings_to_json(self) -> dict[str, Any]:
        """For the manifest: how the script built its optimisers and schedulers."""
        return {
            name: hyperparameters.to_json(each.initial_settings, name)
            for name, each in self.objects.items()
            if each.initial_settings is not None
        }

    def _may_differ(self, name: str) -> bool:
        return "track" in self._allow_changes or f"track.{name}" in self._allow_changes

    def _restore(self, tracked: TrackedObject, state: Any) -> list[ConfigChange]:
        found: list[ConfigChange] = []
        old_settings = serialization.decode(self._stored_settings.get(tracked.name), {})
        comparable = old_settings is not None and type(old_settings) is type(tracked.initial_settings)
        if comparable and tracked.kind == "optimizer":
            found = hyperparameters.update_optimizer(state, old_settings, tracked.initial_settings)
            if any(change.key.endswith("lr") for change in found):
                self._new_lr_optimizers.add(id(hyperparameters.unwrap_accelerate(tracked.target)))
        if tracked.kind == "scheduler":
            optimizer = hyperparameters.unwrap_accelerate(hyperparameters.unwrap_accelerate(tracked.target).optimizer)
            # A scheduler built after its optimiser was restored has just reset the learning rate.
            for group, restored in zip(
                optimizer.param_groups, self._restored_groups.get(id(optimizer), ()), strict=False
            ):
                group.update(copy.deepcopy(restored))
            rates = (
                [group["lr"] for group in optimizer.param_groups] if id(optimizer) in self._new_lr_optimizers else []
            )
            if comparable and old_settings != tracked.initial_settings:
                tracked.restore(copy.deepcopy(state))
                closed_form = hyperparameters.follows_closed_form(tracked.target)
                found = list(hyperparameters.update_scheduler(state, old_settings, tracked.initial_settings, rates))
                if closed_form:
                    tracked.restore(state)
                    hyperparameters.apply_closed_form(tracked.target)
                    return found
            elif rates and "_last_lr" in state:
                state["_last_lr"] = rates
        tracked.restore(state, imported=self._imported, weights=self._sharded_weights)
        if tracked.kind == "optimizer":
            # Only what the optimiser had when it was built: what a scheduler adds later is the script's choice.
            pairs = zip(tracked.target.param_groups, tracked.initial_settings, strict=True)
            groups = [
                {key: group[key] for key in initial_settings if key in group} for group, initial_settings in pairs
            ]
            self._restored_groups[id(hyperparameters.unwrap_accelerate(tracked.target))] = copy.deepcopy(groups)
        return found


def _describe_changes(tracked: TrackedObject, changes: list[ConfigChange]) -> list[str]:
    return [f"The script has changed {tracked.name}.{change}. The new value is used." for change in changes]


def _describe_overridden_settings(optimizer: TrackedObject) -> list[str]:
    """The settings in which an imported optimizer now differs from the one that the script built."""
    pairs = zip(optimizer.initial_settings, hyperparameters.optimizer_settings(optimizer.target), strict=True)
    keys = ("lr", "betas", "momentum", "weight_decay", "eps")
    found = (
        change
        for initial_settings, now in pairs
        for change in diff_configs(*(to_plain({k: each.get(k) for k in keys}) for each in (initial_settings, now)))
    )
    return list(dict.fromkeys(f"{change.key} {change.new} in place of {change.old}" for change in found))
