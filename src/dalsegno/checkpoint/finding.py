"""Finding the checkpoint that `at` means, also while its run is saving and pruning."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import TypeVar

from dalsegno.checkpoint import manifest as manifests
from dalsegno.checkpoint import retention
from dalsegno.checkpoint.manifest import Damaged, Manifest
from dalsegno.checkpoint.store import FOLDER, Store, verify
from dalsegno.errors import CheckpointError, listing, suggest

T = TypeVar("T")

_TRIES = 1000


def is_checkpoint(path: Path) -> bool:
    """Whether `path` is one checkpoint's folder, as opposed to a run's."""
    if path.parent.name == FOLDER and re.match(r"([a-z]+-)?step-[0-9]{8}", path.name):
        return path.is_dir()
    with suppress(OSError), (path / manifests.NAME).open("rb") as file:
        return manifests.FORMAT.encode() in file.read(64)  # Other programs use that name too.
    return False


def opened(path: Path, at: int | str, use: Callable[[Path, Manifest], T]) -> T:
    """The result of `use` on a verified checkpoint of the run at `path`, or on the checkpoint at `path`.

    `at` is `"latest"`, `"best"`, a step or a label. Only `"latest"`
    goes back past a damaged checkpoint, with a warning. Nothing on disk is changed.
    """
    if not path.exists():
        raise CheckpointError(f"{path} does not exist. Check the path.")
    at = int(at) if isinstance(at, Integral) or (isinstance(at, str) and at.isdecimal()) else at
    if is_checkpoint(path):
        return _opened_alone(path, at, use)
    store = Store(path)
    for _ in range(_TRIES):
        before = store.identity()
        problems: list[str] = []
        try:
            for step in _candidates(store, at):
                try:
                    result = use(folder := store.find(step), verify(folder))
                except Damaged as damage:
                    problems.append(str(damage))
                    if store.identity() != before:
                        break  # Probably pruned under our hands: look again.
                    continue
                if problems:
                    warnings.warn(f"{'; '.join(problems)}. Using step {step} instead.", stacklevel=3)
                return result
            remedy = "Restore it from a copy" + ("." if at == "latest" else ", or choose another checkpoint.")
            raise CheckpointError(f"The checkpoint is damaged: {listing(problems, separator='; ')}. {remedy}")
        except CheckpointError:
            if store.identity() == before:
                raise
    raise CheckpointError(f"{path} replaces its checkpoints faster than they can be read. Keep more of them.")


def _opened_alone(path: Path, at: int | str, use: Callable[[Path, Manifest], T]) -> T:
    try:
        manifest = verify(path)
        if at not in ("latest", manifest.step, *manifest.labels):
            raise CheckpointError(
                f"{path} is the checkpoint of step {manifest.step}, not {at!r}. Name the run's folder."
            )
        return use(path, manifest)
    except Damaged as damage:
        raise CheckpointError(f"The checkpoint is damaged: {damage}. Choose another, or restore it.") from damage


def _candidates(store: Store, at: int | str) -> list[int]:
    run, steps = store.folder.parent, store.steps()
    if not steps:
        raise CheckpointError(
            f"{run} holds no checkpoint. Name the folder of a run that has saved, or a checkpoint in it."
        )
    if at == "latest":
        return steps[::-1]
    if isinstance(at, int):
        if at not in steps:
            raise CheckpointError(f"{run} has no checkpoint of step {at}. It has: {listing(steps[::-1], limit=20)}.")
        return [at]
    found = store.manifests()
    if at == "best":
        best = retention.best_of(found.values())
        if best is None:
            raise CheckpointError(
                f"{run} has no best checkpoint: it was run without best=, or never logged that value. Use 'latest'."
            )
        if unread := [step for step in steps if step not in found and store.path(step).exists()]:
            warnings.warn(f"{run}: the damaged manifest of step {listing(unread)} was not considered.", stacklevel=4)
        return [best.step]
    labels = {label: step for step, manifest in found.items() for label in manifest.labels}
    if at not in labels:
        raise CheckpointError(f"{run} has no checkpoint labelled {at!r}. {suggest(at, ['latest', 'best', *labels])}")
    return [labels[at]]
