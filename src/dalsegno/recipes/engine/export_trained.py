"""`export --trained`: a module's trained part alone, as a state dict or as the folder that peft loads."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch

from dalsegno.checkpoint import manifest as manifests
from dalsegno.checkpoint import resolve
from dalsegno.checkpoint.loaded import Checkpoint
from dalsegno.errors import ConfigError, format_list
from dalsegno.run import resume
from dalsegno.state import trained_parts

WEIGHTS = "adapter_model.safetensors"
_CONFIG = "adapter_config.json"


def read_record(checkpoint: Checkpoint, name: str) -> dict[str, Any]:
    """What the checkpoint says of this module's frozen parameters and adapters."""
    states = {}
    if resolve.is_checkpoint(checkpoint.path):
        manifest = manifests.read(checkpoint.path)
        states = resume.read_states(checkpoint.path, manifest, lambda name, kind: name == trained_parts.NAME)
    if (record := states.get(trained_parts.NAME, {}).get(name)) is None:
        raise ConfigError(
            f"{checkpoint.path} records no frozen parameter of '{name}', so all of it counts as trained. Leave out "
            "--trained."
        )
    return dict(record)


def without_frozen(state: Mapping[str, Any], record: Mapping[str, Any]) -> dict[str, Any]:
    """The trained parameters, and all buffers."""
    frozen = set(record["frozen"])
    return {key: value for key, value in state.items() if key not in frozen}


def write_adapter(folder: Path, name: str, state: Mapping[str, Any], record: Mapping[str, Any]) -> str | None:
    """Write peft's two files, and return a note of what they cannot hold."""
    adapters = record["adapters"]
    if len(adapters) != 1:
        found = f"has several peft adapters ({format_list(adapters)})" if adapters else "has no peft adapter to export"
        raise ConfigError(f"'{name}' {found}. To write its trained part as a state dict, end --out with .safetensors.")
    (adapter,) = adapters.values()
    tensors = {key: state[own].clone().contiguous() for key, own in adapter["keys"].items()}
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(tensors, {"format": "pt"}))
    (folder / _CONFIG).write_text(json.dumps(adapter["config"], indent=2) + "\n", encoding="ascii")
    if rest := without_frozen(state, record).keys() - adapter["keys"].values():
        return (
            f"peft's format leaves out {format_list(sorted(rest), limit=3)}, which are not frozen weights. If training "
            "has changed them, name their modules in modules_to_save, or export to a .safetensors file."
        )
    return None
