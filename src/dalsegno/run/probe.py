"""What `dalsegno verify` has a run do: leave a fingerprint of every step, and die where it is told to."""

import gc
import json
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler

from dalsegno.ranks import Ranks
from dalsegno.run.ema import EMA
from dalsegno.run.fingerprints import digest
from dalsegno.run.folder import REHEARSAL
from dalsegno.run.tracking import Tracker
from dalsegno.run.verifying import VARIABLE


class Probe:
    """Orders for one start. The step before `kill` is saved, so exactly one step is lost."""

    def __init__(self, *, root: str, trace: str, kill: int | None, limit: int | None) -> None:
        self.root, self._limit, self._trace, self._kill = Path(root), limit, Path(trace), kill
        self._row: dict[str, Any] = {}
        self._first = True

    @classmethod
    def of(cls, folder: Path) -> "Probe | None":
        """The orders for the run in `folder`, if it is the one being verified."""
        probe = cls(**json.loads(os.environ[VARIABLE])) if VARIABLE in os.environ else None
        return probe if probe and folder.resolve().is_relative_to(probe.root) and folder.name != REHEARSAL else None

    def before(self, batch: Any, indices: Any) -> None:
        """Note a batch before the loop body can change it."""
        self._row = {"batch": digest(batch), "indices": digest(indices)}

    def after(self, step: int, epoch_ended: bool, tracker: Tracker, ranks: Ranks, settle: Callable[[], None]) -> bool:
        """Note the state after a step, and return whether to save it. `settle` finishes a save under way."""
        parts = {name: tracked.part().state for name, tracked in tracker.objects.items()}
        optimizers = {name: each.target for name, each in tracker.objects.items() if each.kind == "optimizer"}
        row: dict[str, Any] = self._row | {
            "step": step,
            "epoch_ended": epoch_ended,
            "state": {name: digest([json.dumps(state.tree), state.tensors]) for name, state in parts.items()},
            "rates": {
                name: digest([group.get("lr") for group in each.param_groups]) for name, each in optimizers.items()
            },
        }
        rows = ranks.gathered(row)
        if not ranks.primary:
            return False
        for other in rows[1:]:
            row["batch"] = digest([row["batch"], other["batch"]])
            row["state"] |= {name: digest([row["state"].get(name), own]) for name, own in other["state"].items()}
        if self._first:
            self._first, row["untracked"] = False, _untracked(tracker)
        with self._trace.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        if step in (self._kill, self._limit):
            settle()
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return step + 1 == self._kill


def _untracked(tracker: Tracker) -> list[str]:
    """The classes of live objects that plainly have state, and are not tracked."""
    gc.collect()
    known = [each.target for each in tracker.objects.values()]
    for each in known:  # It grows as it goes: chained schedulers and Accelerate's wrappers hold their parts.
        inner = "optimizer" if isinstance(each, torch.optim.Optimizer) else "scheduler"
        known += [*getattr(each, "_schedulers", ()), *filter(None, [getattr(each, inner, None)])]
    kinds, ids = (LRScheduler, torch.optim.Optimizer, EMA), set(map(id, known))
    return sorted(
        {type(each).__name__ for each in gc.get_objects() if issubclass(type(each), kinds) and id(each) not in ids}
    )
