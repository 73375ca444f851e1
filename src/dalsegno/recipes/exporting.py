"""Writing one model of a checkpoint as a slim file: safetensors, ONNX, a PyTorch state dict or JSON."""

import json
import re
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dalsegno import files
from dalsegno.checkpoint import exports, finding
from dalsegno.checkpoint import manifest as manifests
from dalsegno.checkpoint.contents import Checkpoint
from dalsegno.checkpoint.store import Store
from dalsegno.config import sources
from dalsegno.config.values import to_plain
from dalsegno.errors import CheckpointError, ConfigError, listing, suggest, whole_number
from dalsegno.journal import metrics
from dalsegno.legacy import layouts, parts
from dalsegno.legacy.reading import kind_of
from dalsegno.recipes import configuring, opening, recipe
from dalsegno.run import loading

_SUFFIXES = (".safetensors", ".onnx", ".pt", ".pth", ".json")


def export(path: Path, out: Path, *, name: str | None, at: str | None, average: int | None) -> list[str]:
    """Write `out` whole or not at all, and return what to tell of it."""
    suffix = out.suffix.lower()
    if suffix not in _SUFFIXES:
        raise ConfigError(f"{out}: an export is written as {listing(_SUFFIXES)}. Give --out one of these endings.")
    at = at or ("latest" if average else loading.default_choice(path))
    checkpoint = opening.weights_in(path, at)
    if paired := name is not None and name not in _modules(checkpoint):
        checkpoint = opening.weights_in(path, at, paired=True)
    if out.exists() and (
        out.is_dir() or finding.is_checkpoint(out.parent) or any(map(out.samefile, _kept(checkpoint)))
    ):
        raise CheckpointError(f"{out} is a folder, or belongs to a checkpoint. Choose another name.")
    model = None
    # These forms need no config, so they serve also for a model that a recipe knows and cannot use.
    with suppress(*[CheckpointError] * (suffix in (".pt", ".pth", ".json"))):
        model = opening.as_model(checkpoint)
    name = name or (None if model else _default_name(checkpoint))
    steps = _steps(path, checkpoint.step, whole_number(average, "--average")) if average is not None else []
    state = _state(checkpoint, name)
    if steps[:-1]:
        state = _averaged(state, (_state(opening.weights_in(path, step, paired=paired), name) for step in steps[:-1]))

    label = name or (recipe.named(model.recipe).weights if model and model.ours else "generator")
    which = f"averaged over steps {listing(steps)}" if steps[:-1] else f"of step {checkpoint.step:,}"
    notes = [f"Using the weights '{label}' {which}{', the best' * (at == 'best')}."]
    config, states = (
        checkpoint.config,
        {label: state} | {key: checkpoint[key] for key in checkpoint.keys() & {"conventions"}},
    )
    if model and _fits(state, model.weights):
        label, resolved = recipe.named(model.recipe).weights, configuring.of_checkpoint(model.config, path)
        # Paths on this machine mean nothing to whoever gets the file.
        config = to_plain(resolved) | dict.fromkeys(configuring.PATHS)
        states = {label: state, "conventions": dict(model.conventions)}
    else:
        model = None
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(out) as draft:
            if suffix == ".safetensors":
                exports.write(draft, label, Checkpoint(states, out, checkpoint.step, config, checkpoint.metrics))
            elif suffix == ".onnx":
                if not model or not (write := recipe.named(model.recipe).onnx):
                    raise ConfigError(f"Only a vocoder's generator is exported to ONNX. Write {path} as .safetensors.")
                notes.append(write(resolved, state, draft))
            elif suffix == ".json":
                draft.write_text(json.dumps({key: _listed(each) for key, each in state.items()}), encoding="utf-8")
            else:
                with draft.open("wb") as file:
                    torch.save(_as_published(state) if model and model.recipe == "vocoder" else state, file)
    except OSError as error:
        raise CheckpointError(f"{out} cannot be written: {error.strerror or error}. Mend that first.") from error
    return notes


def _kept(checkpoint: Checkpoint) -> list[Path]:
    """The files that an export must not replace: the source, its config, and the other checkpoints of its run."""
    source = checkpoint._path
    kept = [source, *filter(None, [sources.beside(source)])]
    if not finding.is_checkpoint(source):
        with suppress(CheckpointError):
            all_saved = [*layouts.found(source), *layouts.found(source.parent)]
            kept += [file for saved in all_saved for each in saved.paths for file in (each, *each.glob("*"))]
    return kept


def _as_published(state: Mapping[str, Any]) -> dict[str, Any]:
    """With weight norm's old spelling, which both of PyTorch's versions of it load."""
    pattern = re.compile(r"parametrizations\.weight\.original([01])$")
    return {pattern.sub(lambda match: f"weight_{'gv'[int(match[1])]}", key): value for key, value in state.items()}


def _modules(checkpoint: Checkpoint) -> dict[str, Any]:
    return {name: state for name, state in parts.divided(checkpoint)[0].items() if kind_of(state) == "module"}


def _default_name(checkpoint: Checkpoint) -> str:
    """The only average, or else the only module."""
    names = list(_modules(checkpoint))
    entries = manifests.read(checkpoint._path).files if finding.is_checkpoint(checkpoint._path) else {}
    for kind in ("ema", "module"):
        found = [name for name in names if (entries[name].kind if entries else "module") == kind]
        if len(found) == 1 or (found := [name for name in found if name == "generator"]):
            return found[0]
    raise ConfigError(f"{checkpoint._path} holds {listing(names) or 'no module'}. Choose one with --name.")


def _state(checkpoint: Checkpoint, name: str | None) -> Mapping[str, Any]:
    if name is None and (model := opening.as_model(checkpoint)):
        return model.weights
    if name not in (modules := _modules(checkpoint)):
        raise ConfigError(f"{checkpoint._path} has no weights named '{name}'. {suggest(name, modules)}")
    state: Mapping[str, Any] = modules[name]
    return state


def _fits(state: Mapping[str, Any], model: Mapping[str, Any]) -> bool:
    return state.keys() == model.keys()


def _steps(path: Path, last: int, count: int) -> list[int]:
    """The last `count` up to `last`. Step 0 has learnt nothing."""
    saved = Store(path).steps() or [each.number or 0 for each in layouts.found(path)]
    steps = sorted({last, *(step for step in saved if 0 < step < last)})
    if len(steps) < count:
        raise CheckpointError(
            f"--average {count} needs that many checkpoints up to step {last:,}, and {path} has {len(steps)}: "
            f"{listing(steps)}. Name a run's folder, or average fewer."
        )
    return steps[-count:]


def _averaged(newest: Mapping[str, Any], others: Any) -> Mapping[str, Any]:
    """Counters and other whole numbers are the newest's."""
    floats = [key for key, value in newest.items() if isinstance(value, Tensor) and value.is_floating_point()]
    sums, count = {key: newest[key].to(torch.float64, copy=True) for key in floats}, 1
    for other in others:
        if any(key not in other or other[key].shape != sums[key].shape for key in floats):
            raise CheckpointError("The model changed its shape between these checkpoints. Average fewer.")
        count += 1
        for key in floats:
            sums[key] += other[key]
    return OrderedDict(newest) | {key: (total / count).to(newest[key].dtype) for key, total in sums.items()}


def _listed(value: Any) -> Any:
    """Strict JSON, as in `metrics.jsonl`."""
    if isinstance(value, Tensor):
        value = torch.view_as_real(value) if value.is_complex() else value
        return value.tolist() if value.isfinite().all() else _listed(value.tolist())
    if isinstance(value, list):
        return [_listed(each) for each in value]
    return metrics.stored(value) if isinstance(value, float) else to_plain(value)
