"""What `dalsegno verify` has a run do: leave a fingerprint of every step, and die where it is told to."""

import gc
import json
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LRScheduler

from dalsegno.distributed import RankGroup
from dalsegno.run.checkpointer import Checkpointer
from dalsegno.run.directory import REHEARSAL
from dalsegno.run.loop_progress import LoopProgress
from dalsegno.state import unwrap
from dalsegno.state.ema import EMA
from dalsegno.state.fingerprints import digest
from dalsegno.state.registry import StateRegistry

ENV_VARIABLE = "DALSEGNO_VERIFY"


class VerifyHook:
    """A hook that traces each step of a launch, and kills it in step `kill`, after saving the step before."""

    def __init__(self, *, root: str, trace: str, killed: str, kill: int | None, limit: int | None) -> None:
        self.root, self._limit, self._trace, self._kill = Path(root), limit, Path(trace), kill
        self._killed = Path(killed)
        self._row: dict[str, Any] = {}
        self._is_first_step = True
        self._attributes: dict[str, Any] = {}

    @classmethod
    def from_environment(cls, folder: Path) -> "VerifyHook | None":
        """The hook for the run in `folder`, if it is the one being verified."""
        if ENV_VARIABLE not in os.environ:
            return None
        hook = cls(**json.loads(os.environ[ENV_VARIABLE]))
        return hook if folder.is_relative_to(hook.root) and folder.name != REHEARSAL else None

    def before_step(self, batch: Any, indices: Any, registry: StateRegistry) -> None:
        """Note a batch before the loop body can change it."""
        if self._is_first_step and not self._attributes:
            self._attributes = _read_attributes(registry)
        self._row = {"batch": digest(batch), "indices": digest(indices)}

    def after_step(
        self, progress: LoopProgress, checkpointer: Checkpointer, ranks: RankGroup, wait_for_save: Callable[[], None]
    ) -> bool:
        """Note the state after a step, and return whether to save it. `wait_for_save` finishes a save under way."""
        step, registry, implicit = progress.step, checkpointer.registry, checkpointer.implicit
        assert implicit
        states = {name: tracked.encode_state().state for name, tracked in registry.objects.items()}
        optimizers = {name: each.target for name, each in registry.objects.items() if each.kind == "optimizer"}
        row: dict[str, Any] = self._row | {
            "step": step,
            "epoch_ended": progress.epoch_ended,
            "state": {name: digest([json.dumps(state.tree), state.tensors]) for name, state in states.items()},
            "flags": digest(implicit.flags.read()),
            "unsaved": implicit.buffers.find_changed(),
            "attributes": self._find_changed_attributes(registry),
            "rates": {
                name: digest([group.get("lr") for group in each.param_groups]) for name, each in optimizers.items()
            },
        }
        rows = ranks.gather_object(row)
        if not ranks.primary:
            return False
        for other in rows[1:]:
            row["batch"] = digest([row["batch"], other["batch"]])
            row["state"] |= {name: digest([row["state"].get(name), own]) for name, own in other["state"].items()}
        if self._is_first_step:
            self._is_first_step, row["untracked"] = False, _find_untracked(registry)
        with self._trace.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        if step in (self._kill, self._limit):
            wait_for_save()
            self._killed.touch()  # So that `verify` ends the whole job, before a launcher such as torchrun restarts it.
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return step + 1 == self._kill

    def _find_changed_attributes(self, registry: StateRegistry) -> list[str]:
        return [name for name, value in _read_attributes(registry).items() if self._attributes.get(name) != value]


def _read_attributes(registry: StateRegistry) -> dict[str, str]:
    """The plain numbers on tracked modules, such as a dropout rate or a counter, which no state dict holds."""
    return {
        ".".join(filter(None, (name, unwrap.plain_name(tracked.target, path), key))): repr(value)
        for name, tracked in registry.objects.items()
        if tracked.kind == "module"
        for path, module in tracked.target.named_modules()
        if not isinstance(module, DistributedDataParallel)
        for key, value in vars(module).items()
        if isinstance(value, int | float) and key != "training"
    }


def _find_untracked(registry: StateRegistry) -> list[str]:
    """The classes of live objects that plainly have state, and are not tracked."""
    gc.collect()
    known = [each.target for each in registry.objects.values()]
    for each in known:  # It grows as it goes: chained schedulers and Accelerate's wrappers hold their parts.
        inner = "optimizer" if isinstance(each, torch.optim.Optimizer) else "scheduler"
        known += getattr(each, "_schedulers", ())
        if wrapped := getattr(each, inner, None):
            known.append(wrapped)
    stateful_types, ids = (LRScheduler, torch.optim.Optimizer, EMA), set(map(id, known))
    return sorted(
        {
            type(each).__name__
            for each in gc.get_objects()
            if issubclass(type(each), stateful_types) and id(each) not in ids
        }
    )
