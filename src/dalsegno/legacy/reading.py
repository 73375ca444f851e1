"""Opening another project's checkpoint: its states, its true step and its config."""

import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from dalsegno.checkpoint.contents import Checkpoint
from dalsegno.checkpoint.manifest import Damaged
from dalsegno.config import sources
from dalsegno.errors import CheckpointError, ConfigError, listing
from dalsegno.legacy import layouts, naming, pickles, rebuilding
from dalsegno.legacy.layouts import Saved

_STEP_KEYS = ("global_step", "steps", "step", "step_num")
_ACCELERATE_FILE = re.compile(
    r"(?:pytorch_)?((?:model|optimizer|scheduler|scaler|custom_checkpoint)(?:_\d+)?)\.(?:safetensors|bin|pt|pkl)"
)
_VITS_NAMES = {
    "G": {"model": "generator", "optimizer": "optimizer_g"},
    "D": {"model": "discriminator", "optimizer": "optimizer_d"},
    "DUR": {"model": "duration_discriminator", "optimizer": "optimizer_dur"},
    "WD": {"model": "wavlm_discriminator", "optimizer": "optimizer_wd"},
}


def kind_of(state: Any) -> str | None:
    """`module`, `optimizer`, `scheduler` or `object` for what a `load_state_dict` takes; `None` for other values."""
    if not isinstance(state, Mapping) or not state:
        return None
    for kind, keys in [("optimizer", {"param_groups"}), ("scheduler", {"last_epoch"}), ("object", {"growth_factor"})]:
        if keys <= state.keys():
            return kind
    weights = [isinstance(value, Tensor) or str(key).endswith("_extra_state") for key, value in state.items()]
    return "module" if all(weights) and all(isinstance(key, str) for key in state) else None


def load(path: Path, at: int | str, *, paired: bool = True) -> Checkpoint:
    """The checkpoint that `at` means. Only `"latest"` goes back past a damaged one, with a warning."""
    everything = layouts.found(path, paired=paired)
    if not everything:
        raise CheckpointError(f"{path} holds no checkpoint. Name the folder of a run that has saved, or a checkpoint.")
    at = int(at) if isinstance(at, Integral) or (isinstance(at, str) and at.isdecimal()) else at
    numbered = sorted((each for each in everything if each.number is not None), key=lambda each: -(each.number or 0))
    others = sorted((each for each in everything if each.number is None), key=lambda each: each.is_best)
    if at == "best":
        numbered, others = ([each for each in group if each.is_best] for group in (numbered, others))
    elif isinstance(at, int):
        numbered = [each for each in numbered if each.number == at or len(everything) == 1]
    elif at != "latest":
        numbered = others = []
    chosen: Checkpoint | None = None
    problems = []
    # Names tell the order of the numbered ones. The others must be opened to learn their step.
    for saved in [*numbered, *others]:
        if chosen is not None and (saved.number is not None or (isinstance(at, int) and chosen.step == at)):
            continue
        try:
            checkpoint = read(saved)
        except Damaged as damage:
            problems.append(str(damage))
            continue
        if (chosen is None or checkpoint.step > chosen.step) and (isinstance(at, str) or checkpoint.step == at):
            chosen = checkpoint
    if chosen is None and problems:
        raise CheckpointError(f"{listing(problems, separator='; ')}. Restore it from a copy, or name another.")
    if chosen is None:
        names = listing((each.paths[0].name for each in everything[::-1]), limit=12)
        raise CheckpointError(f"{path} has no checkpoint {at!r}. It has: {names}.")
    if problems:
        warnings.warn(f"{'; '.join(problems)}. Using {chosen._path.name} instead.", stacklevel=4)
    return chosen


def read(saved: Saved) -> Checkpoint:
    """One checkpoint's files. Raises `Damaged`."""
    if saved.lacks:
        raise Damaged(f"{saved.paths[0]} is incomplete: {saved.lacks.name} is missing")
    states: dict[str, Any] = {}
    for path in saved.paths:
        states |= _folder(path) if path.is_dir() else _named(path, _file(path))
    states = {name: _unwrapped(state) if kind_of(state) == "module" else state for name, state in states.items()}
    first = saved.paths[0]
    figures = {name: value for name, value in states.items() if "loss" in name and type(value) is float}
    figures = figures if (loss := layouts.loss_in(first)) is None else {"loss": loss}
    return Checkpoint(states, first, _step(saved, states), _config(first, states), figures)


def next_epoch(checkpoint: Checkpoint) -> int:
    """The epoch, counted from 1, in which the original would have gone on."""
    if named := re.search(r"epoch-(\d+)_step", checkpoint._path.name):
        return int(named[1]) + 2
    if "learning_rate" in checkpoint and "optimizer_g" in checkpoint and type(checkpoint.get("iteration")) is int:
        return max(int(checkpoint["iteration"]), 1)
    if type(epoch := checkpoint.get("epoch")) is not int:
        return 1
    try:
        ended = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]["is_last_batch"]
    except (KeyError, TypeError):
        ended = "epochs_since_improvement" in checkpoint
    return max(epoch + 1 + bool(ended), 1)


def _file(path: Path) -> dict[Any, Any]:
    try:
        if path.suffix.lower() == ".safetensors":  # Copied, since these tensors are views of the file.
            return {"model": {name: each.clone() for name, each in sorted(safetensors.torch.load_file(path).items())}}
        return rebuilding.rebuilt(pickles.read(path))
    except pickles.Unsupported as reason:
        raise Damaged(f"{path} cannot be opened: {reason}") from None
    except PermissionError as error:
        raise CheckpointError(f"{path} cannot be read: {error.strerror}. Mend that, and try again.") from error
    except Exception as error:  # A damaged pickle can fail in any way.
        if isinstance(error, zipfile.BadZipFile) and "CRC" in str(error):
            raise Damaged(f"{path} does not match its checksum") from error
        if path.stat().st_size < 200 and b"git-lfs" in path.read_bytes():
            raise Damaged(f"{path} is a Git LFS pointer, which 'git lfs pull' replaces with the file") from error
        cause = str(error) if type(error) is ValueError else f"it breaks off at {path.stat().st_size:,} bytes"
        raise Damaged(f"{path} is torn, or no checkpoint: {cause}") from error


def _named(path: Path, entries: dict[Any, Any]) -> dict[str, Any]:
    """The two files of VITS use the same keys."""
    names = _VITS_NAMES.get(path.name.partition("_")[0], {}) if "iteration" in entries else {}
    return {names.get(key, str(key)): value for key, value in entries.items()}


def _folder(folder: Path) -> dict[str, Any]:
    if not layouts.is_accelerate(folder):
        raise Damaged(f"{folder} is incomplete: it holds no model")
    states = {}
    for path in sorted(folder.iterdir()):
        if match := _ACCELERATE_FILE.fullmatch(path.name):
            entries = _file(path)
            states[match[1]] = entries["model"] if list(entries) == ["model"] else entries
    return states


def _unwrapped(state: Mapping[str, Any]) -> Mapping[str, Any]:
    depth = naming.wrapper_depth(state)
    names = {name: naming.unwrapped(name, depth) for name in state}
    if all(old == new for old, new in names.items()):
        return state
    result = OrderedDict((names[name], value) for name, value in state.items())
    versions = getattr(state, "_metadata", {})
    vars(result)["_metadata"] = {naming.unwrapped(name, depth): each for name, each in versions.items()}
    return result


def _step(saved: Saved, states: Mapping[str, Any]) -> int:
    """As the file says, or else its name, or else the count of its optimiser's updates."""
    holders = [states, *(state for name, state in states.items() if name.endswith(rebuilding.WRAPPER))]
    told = [holder.get(key) for holder in holders for key in _STEP_KEYS]
    counts_saves = re.fullmatch(r"checkpoint_\d+", saved.paths[0].name) or "epoch" in saved.paths[0].name
    named = None if counts_saves and "step" not in saved.paths[0].name else saved.number
    updates = [
        entry.get("step")
        for state in states.values()
        if kind_of(state) == "optimizer" and isinstance(state.get("state"), Mapping)
        for entry in state["state"].values()
        if isinstance(entry, Mapping)
    ]
    is_epoch = type(epoch := states.get("epoch")) is int and named in (epoch, epoch + 1)
    ranked: list[list[Any]] = [*([each] for each in told), updates * is_epoch, [named], updates, [0]]
    for candidates in ranked:
        numbers = [each.item() if isinstance(each, Tensor) and each.numel() == 1 else each for each in candidates]
        if steps := [int(each) for each in numbers if type(each) in (int, float) and 0 <= each < 2**53]:
            break
    return max(steps)


def _config(path: Path, states: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(inside := states.get("hyper_parameters"), Mapping):
        return _recordable(inside)  # type: ignore[no-any-return]
    try:
        return sources.read_own(found) if (found := sources.beside(path)) else {}
    except ConfigError as error:
        warnings.warn(f"The config beside {path.name} is left out. {error}", stacklevel=5)
        return {}


def _recordable(value: Any) -> Any:
    """What a config cannot hold becomes text."""
    if isinstance(value, Mapping):
        return {str(key) if isinstance(key, tuple | bytes) else key: _recordable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_recordable(each) for each in value]
    return repr(value) if isinstance(value, bytes | complex) else value
