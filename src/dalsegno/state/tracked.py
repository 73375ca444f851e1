"""One tracked object: encoding its state for a checkpoint, and restoring it."""

import warnings
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from torch import Size, Tensor, nn

from dalsegno import files
from dalsegno.checkpoint import finite, serialization, shards, tensorfile
from dalsegno.checkpoint.manifest import ManifestEntry
from dalsegno.checkpoint.rank_files import ObjectState
from dalsegno.errors import CheckpointError
from dalsegno.state import hyperparameters, unwrap
from dalsegno.state.adapters import make_adapter
from dalsegno.state.ema import averaged_module
from dalsegno.state.warm_start import StateDictMismatch, warm_start

# These copy stored tensors to wherever their own are; the other kinds keep the tensors that they are given.
KINDS_THAT_COPY = ("module", "ema", "optimizer")
_NOTHING: frozenset[str] = frozenset()
_MASK_VALUES = frozenset({"-inf"})


class TrackedObject:
    """An object that `run.track` was given, with the means to save and restore it.

    Attributes:
        initial_settings: An optimiser's or scheduler's settings as the script made them.
    """

    def __init__(self, name: str, target: Any) -> None:
        self.name, self.target = name, target
        self.kind, self.get_state, self._set_state = make_adapter(name, target)
        self.initial_settings: Any = None
        if self.kind == "optimizer":
            self.initial_settings = hyperparameters.optimizer_settings(target)
        elif self.kind == "scheduler":
            self.initial_settings = hyperparameters.scheduler_settings(target)
        state = serialization.encode(self.get_state(), name)  # Refuses now what could not be saved later.
        tensors = state.tensors
        if self.kind == "dict":  # Only its weights are ever checked.
            tensors = {key: tensors[key] for key in _keys_of_weights(state)}
        self._initial_non_finite = {
            key: found for key, tensor in tensors.items() if (found := finite.non_finite_kinds(tensor))
        }

    def encode_state(self) -> ObjectState:
        """The state as it is now, ready for the saver to copy."""
        state = serialization.encode(self.get_state(), self.name)
        module = averaged_module(self.target) if self.kind == "ema" else self.target
        weights: set[str] = set()
        frozen: set[str] = set()
        count = None
        if isinstance(module, nn.Module):
            named = _named_parameters(module)
            weights = set(named)
            frozen = {key for key, weight in named.items() if not weight.requires_grad}
            distinct = {id(weight): weight for weight in named.values()}
            count = sum(weight.numel() for weight in distinct.values() if not nn.parameter.is_lazy(weight))
        elif self.kind == "dict":
            weights = _keys_of_weights(state)

        def tolerated(key: str) -> frozenset[str]:
            initial = self._initial_non_finite.get(key, _NOTHING)
            if self.kind == "optimizer":
                return _NOTHING
            if key in weights:
                return initial & _MASK_VALUES
            return finite.ALL_KINDS if self.kind in ("dict", "scheduler") else initial | _MASK_VALUES

        return ObjectState(
            ManifestEntry(file=files.safe_name(self.name) + tensorfile.SUFFIX, kind=self.kind, parameters=count),
            state,
            tolerated,
            frozen,
        )

    def restore(self, state: Any, *, imported: bool = False, weights: Mapping[Size, Tensor] | None = None) -> None:
        """Load stored state, or say why it does not fit."""
        try:
            if self.kind == "module":
                # These may be views of the file. Loading copies weights, but a hook may keep any other as it is.
                for key in state.keys() - _named_parameters(self.target).keys():
                    if isinstance(state[key], Tensor):
                        state[key] = state[key].clone()
            if imported and self.kind == "module":
                self._check_parameter_order(list(state), warm_start(self.target, state).renamed)
            else:
                self._set_state(shards.reshard(state, self._sharding_template(), weights))
        except (RuntimeError, ValueError, KeyError, TypeError, AttributeError, CheckpointError) as error:
            cause = error.summary if isinstance(error, StateDictMismatch) else str(error)
            raise CheckpointError(
                f"'{self.name}' does not fit its state in the checkpoint: {' '.join(cause.split())[:600]} "
                "Build it as it was built then, or train in a new folder."
            ) from error

    def _check_parameter_order(self, stored: list[str], sources: Mapping[str, str]) -> None:
        if stored == sorted(stored):  # As from safetensors, which keeps no order.
            return
        positions = {name: position for position, name in enumerate(stored)}
        names = [unwrap.plain_name(self.target, name) for name, _ in self.target.named_parameters()]
        found = [(positions[source], name) for name in names if (source := sources.get(name, name)) in positions]
        for (position, name), (next_position, _) in pairwise(found):
            if position > next_position:
                warnings.warn(
                    f"'{self.name}' lists its parameters in another order than the imported model did, from {name} on. "
                    "An optimiser's state goes by position: give it the parameters in the old order.",
                    stacklevel=6,
                )
                return

    def _sharding_template(self) -> Any:
        """What stored tensors are to be sharded like. An optimiser has no state yet, so its weights stand for that."""
        if self.kind != "optimizer":
            return self.get_state()
        return {"state": [weight for group in self.target.param_groups for weight in group["params"]]}


def _keys_of_weights(state: serialization.EncodedState) -> set[str]:
    return {node["$tensor"] for node in serialization.find_nodes(state.tree, "$tensor") if node.get("grad")}


def _named_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    return {unwrap.plain_name(module, key): each for key, each in module.named_parameters(remove_duplicate=False)}
