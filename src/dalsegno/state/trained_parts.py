"""What a checkpoint records so that the trained part of a mostly frozen module can be exported alone."""

import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from torch import nn

from dalsegno.checkpoint.rank_files import ObjectState
from dalsegno.state import unwrap
from dalsegno.state.ema import averaged_module
from dalsegno.state.tracked import TrackedObject

NAME = "_trained"
_PEFT_PREFIX = "base_model.model."


class TrainedParts:
    """For each tracked module, the parameters that have been frozen throughout the run, and its peft adapters."""

    def __init__(self, stored: Mapping[str, Any] | None = None, saved: Iterable[str] = ()) -> None:
        """`stored` is the `to_state` of the checkpoint that the run resumes from, and `saved` names its objects."""
        self._frozen: dict[str, set[str]] = {name: set() for name in saved}
        self._frozen |= {name: set(each["frozen"]) for name, each in (stored or {}).items()}
        self._adapters: dict[str, dict[str, Any]] = {}

    def begin_loop(self, objects: Mapping[str, TrackedObject]) -> None:
        """Look at the modules as a stage begins. A script may have added an adapter since the last."""
        for name, tracked in objects.items():
            module = averaged_module(tracked.target) if tracked.kind == "ema" else tracked.target
            if isinstance(module, nn.Module):
                self._adapters[name] = _describe_adapters(module)
                self._note_frozen(name, tracked.encode_state())

    def to_state(self, states: Mapping[str, ObjectState]) -> dict[str, Any]:
        """What to store beside these states. It is empty if nothing is frozen."""
        for name in states.keys() & self._adapters.keys():
            self._note_frozen(name, states[name])
        return {
            name: {"frozen": sorted(frozen), "adapters": self._adapters.get(name, {})}
            for name, frozen in sorted(self._frozen.items())
            if name in states and (frozen or self._adapters.get(name))
        }

    def _note_frozen(self, name: str, state: ObjectState) -> None:
        self._frozen[name] = self._frozen.get(name, set(state.frozen)).intersection(state.frozen)


def _describe_adapters(module: nn.Module) -> dict[str, Any]:
    """Each peft adapter's `config`, and its `keys`: for each name in peft's file, that in the module's state dict."""
    peft = sys.modules.get("peft")
    owners = ((path, each) for path, each in module.named_modules() if peft and _has_adapters(each))
    if peft is None or (found := next(owners, None)) is None:
        return {}
    path, owner = found
    state = owner.state_dict(keep_vars=True)
    state = {key: value.detach() if hasattr(value, "detach") else value for key, value in state.items()}
    names = {id(value): unwrap.plain_name(module, f"{path}.{key}".lstrip(".")) for key, value in state.items()}
    adapters = {}
    for name, config in owner.peft_config.items():
        with suppress(Exception):  # An unusual kind of adapter must not stop the training. The export refuses it.
            saved = peft.get_peft_model_state_dict(owner, dict(state), name, save_embedding_layers=False)
            prefix = "" if isinstance(owner, peft.PeftModel) else _PEFT_PREFIX
            fields = json.dumps(config.to_dict() | {"inference_mode": True}, default=sorted, sort_keys=True)
            keys = {prefix + key: names[id(value)] for key, value in saved.items()}
            adapters[name] = {"config": json.loads(fields), "keys": dict(sorted(keys.items()))}
    return adapters


def _has_adapters(module: nn.Module) -> bool:
    """By its own attributes, since a wrapper such as `torch.compile`'s passes on those of what it wraps."""
    is_declared = "peft_config" in vars(module) or hasattr(type(module), "peft_config")
    return is_declared and isinstance(module.peft_config, dict)
