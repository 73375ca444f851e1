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

from dalsegno.checkpoint.loaded import Checkpoint
from dalsegno.checkpoint.manifest import CheckpointDamaged
from dalsegno.config import sources
from dalsegno.errors import CheckpointError, ConfigError, format_list
from dalsegno.interop import layouts, naming, pickles, stubs_to_state
from dalsegno.interop.layouts import CheckpointFiles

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


def state_kind(state: Any) -> str | None:
    """`module`, `optimizer`, `scheduler` or `object` for what a `load_state_dict` takes; `None` for other values."""
    if not isinstance(state, Mapping) or not state:
        return None
    for kind, keys in [("optimizer", {"param_groups"}), ("scheduler", {"last_epoch"}), ("object", {"growth_factor"})]:
        if keys <= state.keys():
            return kind
    weights = [isinstance(value, Tensor) or str(key).endswith("_extra_state") for key, value in state.items()]
    return "module" if all(weights) and all(isinstance(key, str) for key in state) else None


def load(path: Path, at: int | str, *, paired: bool = True) -> Checkpoint:
    """The checkpoint that `at` means. Only `"latest"` falls back past a damaged one, with a warning."""
    available = layouts.find_checkpoints(path, paired=paired)
    if not available:
        raise CheckpointError(f"{path} holds no checkpoint. Name the folder of a run that has saved, or a checkpoint.")
    at = int(at) if isinstance(at, Integral) or (isinstance(at, str) and at.isdecimal()) else at
    numbered = sorted((each for each in available if each.number is not None), key=lambda each: -(each.number or 0))
    others = sorted((each for each in available if each.number is None), key=lambda each: each.is_best)
    if at == "best":
        numbered, others = ([each for each in group if each.is_best] for group in (numbered, others))
    elif isinstance(at, int):
        numbered = [each for each in numbered if each.number == at or len(available) == 1]
    elif at != "latest":
        numbered = others = []
    chosen: Checkpoint | None = None
    problems = []
    # Names tell the order of the numbered ones. The others must be opened to learn their step.
    for files in [*numbered, *others]:
        if chosen is not None and (files.number is not None or (isinstance(at, int) and chosen.step == at)):
            continue
        try:
            checkpoint = read(files)
        except CheckpointDamaged as damage:
            problems.append(str(damage))
            continue
        if (chosen is None or checkpoint.step > chosen.step) and (isinstance(at, str) or checkpoint.step == at):
            chosen = checkpoint
    if chosen is None and problems:
        raise CheckpointError(f"{format_list(problems, separator='; ')}. Restore it from a copy, or name another.")
    if chosen is None:
        names = format_list((each.paths[0].name for each in available[::-1]), limit=12)
        raise CheckpointError(f"{path} has no checkpoint {at!r}. It has: {names}.")
    if problems:
        warnings.warn(f"{'; '.join(problems)}. Using {chosen.path.name} instead.", stacklevel=4)
    return chosen


def read(files: CheckpointFiles) -> Checkpoint:
    """One checkpoint's files. Raises `CheckpointDamaged`."""
    if files.missing:
        raise CheckpointDamaged(f"{files.paths[0]} is incomplete: {files.missing.name} is missing")
    states: dict[str, Any] = {}
    for path in files.paths:
        states |= _read_folder(path) if path.is_dir() else _rename_vits_entries(path, _read_file(path))
    states = {
        name: _strip_wrappers(state) if state_kind(state) == "module" else state for name, state in states.items()
    }
    first = files.paths[0]
    metrics = {name: value for name, value in states.items() if "loss" in name and type(value) is float}
    metrics = metrics if (loss := layouts.loss_in_name(first)) is None else {"loss": loss}
    return Checkpoint(states, first, _infer_step(files, states), _read_config(first, states), metrics)


def next_epoch(checkpoint: Checkpoint) -> int:
    """The epoch, counted from 1, in which the original would have resumed."""
    if named := re.search(r"epoch-(\d+)_step", checkpoint.path.name):
        return int(named[1]) + 2
    if "learning_rate" in checkpoint and "optimizer_g" in checkpoint and type(checkpoint.get("iteration")) is int:
        return max(int(checkpoint["iteration"]), 1)
    if type(epoch := checkpoint.get("epoch")) is not int:
        return 1
    try:
        ended = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]["is_last_batch"]
    except (KeyError, TypeError):
        ended = "epochs_since_improvement" in checkpoint
    return max(epoch + 2 if ended else epoch + 1, 1)


def _read_file(path: Path) -> dict[Any, Any]:
    try:
        if path.suffix.lower() == ".safetensors":  # Copied, since these tensors are views of the file.
            return {"model": {name: each.clone() for name, each in sorted(safetensors.torch.load_file(path).items())}}
        return stubs_to_state.build_state(pickles.read(path))
    except pickles.UnsupportedFile as reason:
        raise CheckpointDamaged(f"{path} cannot be opened: {reason}") from None
    except PermissionError as error:
        raise CheckpointError(f"{path} cannot be read: {error.strerror}. Fix that, and try again.") from error
    except Exception as error:  # A damaged pickle can fail in any way.
        if isinstance(error, zipfile.BadZipFile) and "CRC" in str(error):
            raise CheckpointDamaged(f"{path} does not match its checksum") from error
        if path.stat().st_size < 200 and b"git-lfs" in path.read_bytes():
            raise CheckpointDamaged(
                f"{path} is a Git LFS pointer, which 'git lfs pull' replaces with the file"
            ) from error
        cause = str(error) if type(error) is ValueError else f"it breaks off at {path.stat().st_size:,} bytes"
        raise CheckpointDamaged(f"{path} is torn, or no checkpoint: {cause}") from error


def _rename_vits_entries(path: Path, entries: dict[Any, Any]) -> dict[str, Any]:
    """Give the entries distinct names, since the two files of VITS use the same keys."""
    names = _VITS_NAMES.get(path.name.partition("_")[0], {}) if "iteration" in entries else {}
    return {names.get(key, str(key)): value for key, value in entries.items()}


def _read_folder(folder: Path) -> dict[str, Any]:
    if not layouts.is_accelerate(folder):
        raise CheckpointDamaged(f"{folder} is incomplete: it holds no model")
    states = {}
    for path in sorted(folder.iterdir()):
        if match := _ACCELERATE_FILE.fullmatch(path.name):
            entries = _read_file(path)
            states[match[1]] = entries["model"] if list(entries) == ["model"] else entries
    return states


def _strip_wrappers(state: Mapping[str, Any]) -> Mapping[str, Any]:
    depth = naming.wrapper_depth(state)
    names = {name: naming.strip_wrappers(name, depth) for name in state}
    if all(old == new for old, new in names.items()):
        return state
    result = OrderedDict((names[name], value) for name, value in state.items())
    versions = getattr(state, "_metadata", {})
    vars(result)["_metadata"] = {naming.strip_wrappers(name, depth): each for name, each in versions.items()}
    return result


def _infer_step(files: CheckpointFiles, states: Mapping[str, Any]) -> int:
    """The step as the file says, or else its name, or else the count of its optimiser's updates."""
    holders = [states, *(state for name, state in states.items() if name.endswith(stubs_to_state.WRAPPER))]
    recorded = [holder.get(key) for holder in holders for key in _STEP_KEYS]
    counts_saves = re.fullmatch(r"checkpoint_\d+", files.paths[0].name) or "epoch" in files.paths[0].name
    named = None if counts_saves and "step" not in files.paths[0].name else files.number
    updates = [
        entry.get("step")
        for state in states.values()
        if state_kind(state) == "optimizer" and isinstance(state.get("state"), Mapping)
        for entry in state["state"].values()
        if isinstance(entry, Mapping)
    ]
    is_epoch = type(epoch := states.get("epoch")) is int and named in (epoch, epoch + 1)
    ranked: list[list[Any]] = [[each] for each in recorded]
    if is_epoch:  # The number in the name counts epochs, so the optimiser knows better.
        ranked.append(updates)
    ranked += [[named], updates, [0]]
    for candidates in ranked:
        numbers = [each.item() if isinstance(each, Tensor) and each.numel() == 1 else each for each in candidates]
        if steps := [int(each) for each in numbers if type(each) in (int, float) and 0 <= each < 2**53]:
            break
    return max(steps)


def _read_config(path: Path, states: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(inside := states.get("hyper_parameters"), Mapping):
        return _to_config_value(inside)  # type: ignore[no-any-return]
    try:
        return sources.read_without_bases(config_path) if (config_path := sources.find_config_near(path)) else {}
    except ConfigError as error:
        warnings.warn(f"The config beside {path.name} is left out. {error}", stacklevel=5)
        return {}


def _to_config_value(value: Any) -> Any:
    """What a config cannot hold becomes text."""
    if isinstance(value, Mapping):
        return {
            str(key) if isinstance(key, tuple | bytes) else key: _to_config_value(each) for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [_to_config_value(each) for each in value]
    return repr(value) if isinstance(value, bytes | complex) else value
