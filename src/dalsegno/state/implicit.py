"""The state of tracked objects that their state dicts leave out: pending gradients, flags and some buffers."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from dalsegno.state.buffers import NonPersistentBuffers
from dalsegno.state.flags import FlagValues, ModuleFlags
from dalsegno.state.pending_gradients import PendingGradientWatcher
from dalsegno.state.tracked import TrackedObject


class ImplicitState:
    """An observer of what the loop changes in tracked objects outside their state dicts. Make it as the loop begins."""

    def __init__(self, objects: Mapping[str, TrackedObject]) -> None:
        self.flags = ModuleFlags(objects.values())
        self.buffers = NonPersistentBuffers(objects.values())
        self.watchers = {
            name: PendingGradientWatcher(tracked.target)
            for name, tracked in objects.items()
            if tracked.kind == "optimizer"
        }
        self._before_last_step: FlagValues | None = None
        self._final: FlagValues | None = None

    def begin_last_step(self) -> None:
        """Note that the step which begins is the planned last."""
        self._before_last_step = self.flags.read()

    def end_step(self) -> None:
        """Note what a step has left."""
        for watcher in self.watchers.values():
            watcher.end_step()

    def end_loop(self) -> None:
        """Stop observing. What the script freezes, or puts into eval mode, after its loop is no part of training."""
        self._final = self._read_flags()
        for watcher in self.watchers.values():
            watcher.close()

    def flags_to_json(self) -> dict[str, Any]:
        """The flags as a manifest stores them."""
        return self.flags.to_json(self._final or self._read_flags())

    def pending_gradients(self) -> dict[str, dict[int, Tensor]]:
        """The gradients that a later update will use, by their optimizer's name. Most loops have none."""
        return {name: found for name, watcher in self.watchers.items() if (found := watcher.pending())}

    def restore_gradients(self, stored: Mapping[str, Mapping[int, Any]]) -> None:
        """Put pending gradients back, except those of an optimizer that is no longer tracked."""
        for name in stored.keys() & self.watchers.keys():
            self.watchers[name].restore(stored[name])

    def _read_flags(self) -> FlagValues:
        before = self._before_last_step
        return self.flags.read() if before is None else self.flags.without_final_eval(before)
