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
from dalsegno.checkpoint.manifest import CheckpointDamaged, Manifest
from dalsegno.checkpoint.store import FOLDER, CheckpointStore, verify
from dalsegno.errors import CheckpointError, format_list, suggest

T = TypeVar("T")

_TRIES = 1000


def is_checkpoint(path: Path) -> bool:
    """Whether `path` is one checkpoint's folder, as opposed to a run's."""
    if path.parent.name == FOLDER and re.match(r"([a-z]+-)?step-[0-9]{8}", path.name):
        return path.is_dir()
    with suppress(OSError), (path / manifests.NAME).open("rb") as file:
        return manifests.FORMAT.encode() in file.read(64)  # Other programs use that name too.
    return False


def read_checkpoint(path: Path, at: int | str, read: Callable[[Path, Manifest], T]) -> T:
    """The result of `read` on a verified checkpoint of the run at `path`, or on the checkpoint at `path`.

    `at` is `"latest"`, `"best"`, a step or a label. Only `"latest"`
    falls back past a damaged checkpoint, with a warning. Nothing on disk is changed.
    """
    if not path.exists():
        raise CheckpointError(f"{path} does not exist. Check the path.")
    at = _parse_at(at)
    if is_checkpoint(path):
        return _read_single(path, at, read)
    store = CheckpointStore(path)
    for _ in range(_TRIES):
        before = store.fingerprint()
        problems: list[str] = []
        try:
            for step in candidate_steps(store, at):
                try:
                    result = read(folder := store.find(step), verify(folder))
                except CheckpointDamaged as damage:
                    problems.append(str(damage))
                    if store.fingerprint() != before:
                        break  # It was probably pruned while we read it, so look again.
                    continue
                if problems:
                    warnings.warn(f"{'; '.join(problems)}. Using step {step} instead.", stacklevel=3)
                return result
            remedy = "Restore it from a copy" + ("." if at == "latest" else ", or choose another checkpoint.")
            raise CheckpointError(f"The checkpoint is damaged: {format_list(problems, separator='; ')}. {remedy}")
        except CheckpointError:
            if store.fingerprint() == before:
                raise
    raise CheckpointError(f"{path} replaces its checkpoints faster than they can be read. Keep more of them.")


def _read_single(path: Path, at: int | str, read: Callable[[Path, Manifest], T]) -> T:
    try:
        manifest = verify(path)
        if at not in ("latest", manifest.step, *manifest.labels):
            raise CheckpointError(
                f"{path} is the checkpoint of step {manifest.step}, not {at!r}. Name the run's folder."
            )
        return read(path, manifest)
    except CheckpointDamaged as damage:
        raise CheckpointError(f"The checkpoint is damaged: {damage}. Choose another, or restore it.") from damage


def _parse_at(at: int | str) -> int | str:
    return int(at) if isinstance(at, Integral) or (isinstance(at, str) and at.isdecimal()) else at


def candidate_steps(store: CheckpointStore, at: int | str) -> list[int]:
    """The steps that `at` may mean, in the order in which to try them."""
    run, steps, at = store.folder.parent, store.steps(), _parse_at(at)
    if not steps:
        raise CheckpointError(
            f"{run} holds no checkpoint. Name the folder of a run that has saved, or a checkpoint in it."
        )
    if at == "latest":
        return steps[::-1]
    if isinstance(at, int):
        if at not in steps:
            raise CheckpointError(
                f"{run} has no checkpoint of step {at}. It has: {format_list(steps[::-1], limit=20)}."
            )
        return [at]
    by_step = store.manifests()
    if at == "best":
        best = retention.best_checkpoint(by_step.values())
        if best is None:
            raise CheckpointError(
                f"{run} has no best checkpoint: it was run without best=, or never logged that value. Use 'latest'."
            )
        if unread := [step for step in steps if step not in by_step and store.path(step).exists()]:
            warnings.warn(
                f"{run}: the damaged manifest of step {format_list(unread)} was not considered.", stacklevel=4
            )
        return [best.step]
    labels = {label: step for step, manifest in by_step.items() for label in manifest.labels}
    if at not in labels:
        raise CheckpointError(f"{run} has no checkpoint labelled {at!r}. {suggest(at, ['latest', 'best', *labels])}")
    return [labels[at]]
