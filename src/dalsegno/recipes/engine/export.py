"""Writing one model of a checkpoint as a slim file: safetensors, a PyTorch state dict, JSON or a recipe's format."""

import json
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dalsegno import files, held_files, overwrite
from dalsegno.checkpoint import exports, resolve
from dalsegno.checkpoint import manifest as manifests
from dalsegno.checkpoint.loaded import Checkpoint
from dalsegno.config import sources
from dalsegno.config.values import to_plain
from dalsegno.errors import CheckpointError, ConfigError, format_list, os_error_remedy, require_int, suggest
from dalsegno.interop import layouts, state_splitting
from dalsegno.interop.reading import state_kind
from dalsegno.journal import metrics
from dalsegno.recipes.api import registry
from dalsegno.recipes.api.config import PATH_KEYS
from dalsegno.recipes.api.spec import METADATA
from dalsegno.recipes.engine import averaging, configure, export_trained, model_source
from dalsegno.recipes.engine.model_source import ModelSource
from dalsegno.recipes.engine.options import parse_options
from dalsegno.run import loading

_PLAIN_SUFFIXES = (".pt", ".pth", ".json")  # These hold weights alone.
_SUFFIXES = (".safetensors", *_PLAIN_SUFFIXES)
_FOLDER = ""  # In place of an ending.


def export_model(
    path: Path,
    out: Path,
    *,
    name: str | None,
    at: str | None,
    average: int | None,
    options: Mapping[str, str],
    trained: bool = False,
) -> list[str]:
    """Write `out` whole or not at all, and return what to tell the user of it."""
    suffix = _FOLDER if out.is_dir() and not trained else out.suffix.lower()
    at = at or ("latest" if average else loading.default_at(path))
    checkpoint = model_source.load_weights(path, at)
    discriminators = name is not None and name not in _modules_in(checkpoint)
    if discriminators:
        checkpoint = model_source.load_weights(path, at, discriminators=True)
    as_adapter = trained and suffix not in _SUFFIXES
    if as_adapter:
        if out.is_file() or suffix in (".onnx", ".bin"):
            raise ConfigError(f"With --trained, --out is a folder for peft, or ends with {format_list(_SUFFIXES)}.")
        out = out / export_trained.WEIGHTS
    as_folder = suffix == _FOLDER and not trained
    if as_folder:
        _refuse_checkpoint_folder(out, checkpoint)
    else:
        _refuse_checkpoint_file(out, checkpoint)
    try:
        model = None if trained else model_source.find_model(checkpoint, to_export=suffix in _SUFFIXES)
    except (CheckpointError, ConfigError):
        if suffix not in _PLAIN_SUFFIXES:
            raise
        model = None  # Weights alone need no config, so even a model that its recipe cannot use gives them.

    if name is None and model is None:
        name = _default_name(checkpoint)
    state = _state_dict(checkpoint, name)
    which = f"of step {checkpoint.step:,}"
    if average is not None:
        *earlier, _ = steps = averaging.last_steps(path, checkpoint.step, require_int(average, "--average"))
        if earlier:
            others = (model_source.load_weights(path, step, discriminators=discriminators) for step in earlier)
            state = averaging.average_state_dicts(state, (_state_dict(other, name) for other in others))
            which = f"averaged over steps {format_list(steps)}"
    label = name or (registry.get_recipe(model.recipe).weights if model and model.is_native else "generator")
    notes = [f"Using the weights '{label}' {which}" + (", the best." if at == "best" else ".")]
    if model and state.keys() != model.weights.keys():
        model = None  # Another module was named, such as a discriminator.

    record = export_trained.read_record(checkpoint, label) if trained else None
    home = out if as_folder and out.is_dir() else out.parent
    try:
        files.make_folder(home)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=home, ignore_cleanup_errors=True) as scratch:
            draft = Path(scratch) if as_folder else Path(scratch, out.name)
            if record and as_adapter:
                parse_options(None, options, "an export for peft")
                note = export_trained.write_adapter(draft.parent, label, state, record)
            else:
                state = export_trained.without_frozen(state, record) if record else state
                note = _write(draft, suffix, label, state, checkpoint, model, options)
            if note:
                notes.append(note)
            # What belongs beside the model comes first, so that it is there once the model is.
            drafts = sorted(Path(scratch).iterdir(), key=lambda file: (file == draft, file.stat().st_size))
            if as_folder:
                overwrite.refuse_user_files(out / file.name for file in drafts)
            _publish(drafts, out if as_folder else out.parent)
    except OSError as error:
        raise CheckpointError(
            f"{out} cannot be written: {error.strerror or error}. {os_error_remedy(error)}."
        ) from error
    return notes


def _publish(drafts: list[Path], folder: Path) -> None:
    files.make_folder(folder)
    for file in drafts:
        files.fsync(file)
        target = folder / file.name
        with overwrite.keep_user_file(target):
            held_files.replace(file, target)
        overwrite.record_outputs([target])
    files.fsync(folder)


def _write(
    path: Path,
    suffix: str,
    label: str,
    state: Mapping[str, Any],
    checkpoint: Checkpoint,
    model: ModelSource | None,
    typed_options: Mapping[str, str],
) -> str | None:
    """Write `state` in the format of this ending. `model` is the recipe's model, if these are its weights."""
    exporters = registry.get_recipe(model.recipe).exporters if model else {}
    if suffix not in exporters and suffix not in _SUFFIXES:
        owner = f"A {model.recipe} model" if model else f"The module '{label}'"
        endings = format_list(dict.fromkeys([*_SUFFIXES, *filter(None, exporters)]))
        wanted = path.name if suffix else "a folder"
        or_folder = " For a folder, give it none, or make the folder first." if _FOLDER in exporters else ""
        raise ConfigError(
            f"{owner} is exported as {endings}, not as {wanted}. Give --out one of these extensions.{or_folder}"
        )
    options = parse_options(exporters.get(suffix), typed_options, f"an export to {suffix or 'a folder'}")
    if model and suffix in exporters:
        config = configure.validate_stored_config(model.config, checkpoint.path)
        return exporters[suffix](config, state, model.metadata, path, **options)
    if suffix == ".safetensors":
        _write_safetensors(path, label, state, checkpoint, model)
    elif suffix == ".json":
        path.write_text(json.dumps({key: _to_json(value) for key, value in state.items()}), encoding="utf-8")
    else:
        with path.open("wb") as file:
            torch.save(state, file)
    return None


def _write_safetensors(
    path: Path, label: str, state: Mapping[str, Any], checkpoint: Checkpoint, model: ModelSource | None
) -> None:
    config: Mapping[str, Any] = checkpoint.config
    states: dict[str, Any] = {label: state}
    if model:
        label = registry.get_recipe(model.recipe).weights
        states = {label: state, METADATA: dict(model.metadata)}
        # Paths on this machine, and its owner's W&B project, mean nothing to whoever gets the file.
        config = to_plain(configure.validate_stored_config(model.config, checkpoint.path))
        config = {**config, **dict.fromkeys((*PATH_KEYS, "wandb"))}
    elif METADATA in checkpoint:
        states[METADATA] = checkpoint[METADATA]
    exports.write(path, label, Checkpoint(states, path, checkpoint.step, config, checkpoint.metrics))


def _refuse_checkpoint_file(out: Path, checkpoint: Checkpoint) -> None:
    """An export must not replace its source, that one's config, or the other checkpoints of its run."""
    if not out.exists():
        return
    source = checkpoint.path
    protected = [source, *filter(None, [sources.find_config_near(source)])]
    if not resolve.is_checkpoint(source):
        with suppress(CheckpointError):
            for saved in [*layouts.find_checkpoints(source), *layouts.find_checkpoints(source.parent)]:
                for each in saved.paths:
                    protected += [each, *each.glob("*")]
    if out.is_dir() or resolve.is_checkpoint(out.parent) or any(map(out.samefile, protected)):
        raise CheckpointError(f"{out} is a folder, or belongs to a checkpoint. Choose another name.")


def _refuse_checkpoint_folder(out: Path, checkpoint: Checkpoint) -> None:
    """A folder's files must not land among those of its source, a run or a checkpoint."""
    if out.is_file():
        raise CheckpointError(f"{out} is a file, and a name without an extension means a folder. Choose another name.")
    source = checkpoint.path
    if out.is_dir() and (loading.is_native(out) or (source.is_dir() and out.samefile(source))):
        raise CheckpointError(f"{out} is a folder that holds a run or the model itself. Choose another name.")


def _modules_in(checkpoint: Checkpoint) -> dict[str, Any]:
    objects, _ = state_splitting.split_states(checkpoint)
    return {name: state for name, state in objects.items() if state_kind(state) == "module"}


def _default_name(checkpoint: Checkpoint) -> str:
    """The only EMA, or else the only module. Among several, the one named `generator`."""
    names = list(_modules_in(checkpoint))
    entries = manifests.read(checkpoint.path).files if resolve.is_checkpoint(checkpoint.path) else {}
    for kind in ("ema", "module"):
        found = [name for name in names if (entries[name].kind if entries else "module") == kind]
        if len(found) == 1:
            return found[0]
        if "generator" in found:
            return "generator"
    raise ConfigError(f"{checkpoint.path} holds {format_list(names) or 'no module'}. Choose one with --name.")


def _state_dict(checkpoint: Checkpoint, name: str | None) -> Mapping[str, Any]:
    if name is None and (model := model_source.find_model(checkpoint)):
        return model.weights
    if name not in (modules := _modules_in(checkpoint)):
        raise ConfigError(f"{checkpoint.path} has no weights named '{name}'. {suggest(name, modules)}")
    state: Mapping[str, Any] = modules[name]
    return state


def _to_json(value: Any) -> Any:
    """Strict JSON, as in `metrics.jsonl`."""
    if isinstance(value, Tensor):
        value = torch.view_as_real(value) if value.is_complex() else value
        return value.tolist() if value.isfinite().all() else _to_json(value.tolist())
    if isinstance(value, list):
        return [_to_json(each) for each in value]
    return metrics.to_json_number(value) if isinstance(value, float) else to_plain(value)
