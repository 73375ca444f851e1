"""What goes into a checkpoint and when, and how it comes back at a resume."""

import dataclasses
from typing import Any

from torch.nn.parallel import DistributedDataParallel

from dalsegno.checkpoint.manifest import Manifest
from dalsegno.checkpoint.rank_files import ObjectState
from dalsegno.checkpoint.store import CheckpointStore
from dalsegno.errors import CheckpointError, ConfigError, format_list
from dalsegno.interop.state_splitting import EXTRAS
from dalsegno.run import resume
from dalsegno.run.coordinator import RankCoordinator
from dalsegno.run.loaders.plan import UNNAMED
from dalsegno.run.loaders.position import DataPosition
from dalsegno.run.loop_progress import LoopPhase, LoopProgress
from dalsegno.run.loop_state import LoopState
from dalsegno.run.options import RunOptions
from dalsegno.state import trained_parts
from dalsegno.state.implicit import ImplicitState
from dalsegno.state.registry import StateRegistry
from dalsegno.state.tracked import TrackedObject

# The stored names of the run's own objects. No tracked name starts with an underscore.
_GRADIENTS = "_gradients"
_LOADER = "_loader"
_RANK = "_rank"


class Checkpointer:
    """The part of a run that saves and restores its tracked objects, its loader's state and its loop's state.

    Attributes:
        saved_step: The step of the last checkpoint.
        save_requested: `run.save()` was called since then.
        saved_world_size: The number of ranks that wrote the checkpoint which was restored.
        implicit: What the loop changes outside state dicts, once it has begun.
        ddp_wrappers: Those in or around the tracked modules, once `run.steps` has been called.
    """

    def __init__(self, options: RunOptions, progress: LoopProgress, coordinator: RankCoordinator) -> None:
        self._options, self._progress, self._coordinator = options, progress, coordinator
        self.registry = StateRegistry(None, {}, [], imported=False)
        self.saved_step = 0
        self.save_requested = False
        self.saved_world_size = coordinator.ranks.size
        self.implicit: ImplicitState | None = None
        self.ddp_wrappers: list[DistributedDataParallel] = []
        self._labels: list[str] = []
        self._unsaved: list[str] = []  # The buffers that have been warned of.
        self._buffer_syncs: list[bool] = []
        self._gradients: dict[str, Any] = {}
        self._restored_names: set[str] = set()
        self._loader_states: dict[str, Any] = {}
        self._trained_parts = trained_parts.TrainedParts()
        self._manifest: Manifest | None = None

    def restore(self, manifest: Manifest) -> None:
        """Read a checkpoint. Each object gets its state when the script tracks it."""
        ranks, loop = self._coordinator.ranks, LoopState.from_manifest(manifest)
        self._progress.step = self.saved_step = manifest.step  # A launch that fails to read it records this step.
        self._manifest = manifest
        states = self._read_states(manifest)
        rank_state, loader = states.pop(_RANK, {}), states.pop(_LOADER, {})
        frozen_throughout = states.pop(trained_parts.NAME, None)
        self._trained_parts = trained_parts.TrainedParts(frozen_throughout, states)
        self._loader_states = loader.get("by_name", {UNNAMED: loader.get("state")})
        self.saved_world_size = loop.conditions.get("processes", ranks.size)
        gradients = states.pop(_GRADIENTS, {})
        if not rank_state or rank_state.get("gradients"):  # Or else they are rank 0's, and this rank had none.
            self._gradients = gradients
        self._restored_names = set(states)
        if self.saved_world_size != ranks.size:  # The data is sharded anew, so no rank's own position holds.
            rank_state, self._loader_states = {}, {}
        self._buffer_syncs = rank_state.get("buffer_syncs", [])
        own_positions = rank_state.get("positions", {})
        loop = dataclasses.replace(
            loop,
            flags=rank_state.get("flags", loop.flags),
            position=dataclasses.replace(loop.position, **rank_state.get("position", {})),
            positions={
                name: dataclasses.replace(each, **own_positions.get(name, {})) for name, each in loop.positions.items()
            },
        )
        self._progress.resume(manifest.step, loop)

        allow_changes = self._options.allow_changes
        if loop.imported:
            allow_changes = [*allow_changes, f"track.{EXTRAS}"]
        elif manifest.step == 0:  # It may have been saved before everything was tracked, and holds no progress.
            allow_changes = ["track"]
        settings = rank_state.get("settings", loop.settings)
        self.registry = StateRegistry(states, settings, allow_changes, imported=loop.imported)
        self.registry.restores_again = bool(loop.ended_stages)

    def finish_restoring(self) -> list[str]:
        """Settle the tracked objects as a stage is about to begin, and return notices.

        The code between earlier stages has just run a second time, so a resume in a later one restores all again.
        """
        registry, notices = self.registry, []
        if self._progress.plan or self._progress.ended_stages:
            list(registry.check_param_groups())  # A script adds those between stages at every launch.
        if self._manifest and registry.restores_again:
            notices += registry.restore_again(self._read_states(self._manifest))
        return [*notices, *registry.finish_restoring(primary=self._coordinator.ranks.primary)]

    def begin_loop(self, *, training: bool) -> list[str]:
        """Restore gradients and flags, and return the reasons why that leaves the resume inexact.

        It is done only now, because scripts call `zero_grad` and `train` between `run.track` and the loop.
        """
        self.implicit = implicit = ImplicitState(self.registry.objects)
        self._unsaved, buffer_syncs, self._buffer_syncs = [], self._buffer_syncs, []
        gradients, self._gradients = self._gradients, {}
        implicit.restore_gradients(gradients)
        for wrapper, is_due in zip(self.ddp_wrappers, buffer_syncs, strict=False):
            wrapper.require_forward_param_sync = is_due  # DDP broadcasts no buffers after a pass under `no_sync`.
        restored, reasons = self._progress.restored, []
        if restored.flags is not None and self._progress.step:
            flags = implicit.flags.restore(restored.flags, self._restored_names, overrule=bool(restored.ended_stages))
            if flags.by_loop and training:
                self._coordinator.info(
                    f"Restored what the loop had set: {'; '.join(flags.by_loop)}. To undo that, set it in the loop."
                )
            reasons += [f"the script now has {each}, which is kept" for each in flags.by_script]
        self._trained_parts.begin_loop(self.registry.objects)
        if restored.unsaved:
            reasons.append(
                f"the non-persistent buffer {format_list(restored.unsaved)} had changed, and is not restored"
            )
        return reasons

    def pop_loader_states(self) -> dict[str, Any]:
        """The restored states of the loaders or samplers that have `state_dict`, by the loader's name."""
        states, self._loader_states = self._loader_states, {}
        return states

    def request_save(self, pin: str | None) -> None:
        """Carry out `run.save`."""
        if pin is not None and (not isinstance(pin, str) or pin.isdecimal() or pin in ("", "latest", "best")):
            raise ConfigError(
                f"pin must be a label such as 'before-gan', and not a number, 'latest' or 'best': {pin!r}."
            )
        if self._progress.phase is LoopPhase.BROKEN:
            raise CheckpointError(
                f"Step {self._progress.step} was left halfway, by break or an exception, so it cannot be saved. "
                "To end the loop early and save, call run.stop() in it."
            )
        if self._progress.is_repeating_setup:
            return
        if pin:
            self._labels.append(pin)
        self.save_requested = True
        if self._progress.phase is not LoopPhase.LOOP:
            self._coordinator.barrier("run.save()", self.save_and_wait)

    def is_due(self, step: int) -> bool:
        """Whether `run.save`, `save_every` or `Keep(every=...)` asks for a checkpoint of this step."""
        if self.save_requested or self._coordinator.writer.has_postponed_save():
            return True
        return self._options.save_interval.is_due(step) or self._options.is_permanent(step)

    def save(self, *, may_postpone: bool = False) -> None:
        """Copy the state as it is now, and write it in the background. Every rank must call it.

        `may_postpone` says that another step follows, which could be saved in this one's place.
        """
        for warning in self.registry.check_param_groups():
            self._coordinator.warn(warning)
        loop = self._progress.to_state(self.registry.settings_to_json())
        if implicit := self.implicit:
            unsaved = implicit.buffers.find_changed()
            if names := unsaved[len(self._unsaved) :]:
                self._unsaved = unsaved
                self._coordinator.warn(
                    f"The non-persistent buffer {format_list(names)} has changed, and no checkpoint holds it. Unless "
                    "it is only a cache, a resume will not be exact. Register it with persistent=True."
                )
            loop = dataclasses.replace(loop, flags=implicit.flags_to_json(), unsaved=unsaved)
        self._coordinator.save(lambda: self._collect_states(loop), self._labels, loop, may_postpone=may_postpone)
        self._labels, self.save_requested = [], False
        self.saved_step = self._progress.step
        self._options.save_interval.restart()

    def save_and_wait(self) -> None:
        """Save outside the loop, with what has been logged there. Every rank must call it."""
        self._coordinator.flush_metrics()
        self.save()
        self._coordinator.wait()

    def _read_states(self, manifest: Manifest) -> dict[str, Any]:
        folder = CheckpointStore(self._coordinator.folder.path).path(manifest.step)
        with self._coordinator.folder.readable_errors():
            return resume.read_states(folder, manifest, lambda name, kind: True, rank=self._coordinator.ranks.rank)

    def _collect_states(self, loop: LoopState) -> dict[str, ObjectState]:
        objects, progress = dict(self.registry.objects), self._progress
        cursors = progress.plan.cursors if progress.plan else {}
        if states := {name: cursor.state for name, cursor in cursors.items() if cursor.state is not None}:
            stored = {"state": states[UNNAMED]} if UNNAMED in states else {"by_name": states}
            objects[_LOADER] = TrackedObject(_LOADER, stored)
        if self.implicit and (gradients := self.implicit.pending_gradients()):
            objects[_GRADIENTS] = TrackedObject(_GRADIENTS, gradients)
        if self._coordinator.ranks.size > 1:  # The manifest has only the primary's.
            own = {"position": _without_indices(progress.position), "settings": loop.settings, "flags": loop.flags}
            if progress.positions:
                own["positions"] = {name: _without_indices(each) for name, each in progress.positions.items()}
            syncs = [wrapper.require_forward_param_sync for wrapper in self.ddp_wrappers]
            objects[_RANK] = TrackedObject(_RANK, own | {"gradients": _GRADIENTS in objects, "buffer_syncs": syncs})
        encoded = {name: tracked.encode_state() for name, tracked in objects.items()}
        if parts := self._trained_parts.to_state(encoded):
            encoded[trained_parts.NAME] = TrackedObject(trained_parts.NAME, parts).encode_state()
        return encoded


def _without_indices(position: DataPosition) -> dict[str, Any]:
    return {name: value for name, value in position.to_json().items() if name != "indices"}
