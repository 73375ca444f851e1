"""A copy in memory of all that a step changes, so that the step can be run again."""

from collections.abc import Mapping

from torch import Tensor

from dalsegno.checkpoint import serialization
from dalsegno.state.buffers import list_non_persistent
from dalsegno.state.implicit import ImplicitState
from dalsegno.state.pending_gradients import parameters_of
from dalsegno.state.tracked import KINDS_THAT_COPY, TrackedObject


class StateSnapshot:
    """The tracked objects between two steps, with their gradients, flags and buffers. It is kept on the CPU.

    Attributes:
        restorable: No state is sharded, which one rank could not put back on its own.
    """

    def __init__(self, objects: Mapping[str, TrackedObject], implicit: ImplicitState) -> None:
        self._implicit, self._flags = implicit, implicit.flags.read()
        states = {each: each.encode_state().state for each in objects.values()}
        self.restorable = not any(any(serialization.find_nodes(each.tree, "$sharded")) for each in states.values())
        if not self.restorable:
            return
        self._states = {
            tracked: state._replace(tensors={key: each.to("cpu", copy=True) for key, each in state.tensors.items()})
            for tracked, state in states.items()
        }
        self._buffers = [
            (module, key, _clone(getattr(module, key))) for _, module, key in list_non_persistent(objects.values())
        ]
        parameters = [each for module in states if module.kind == "module" for each in module.target.parameters()]
        parameters += [each for owner in states if owner.kind == "optimizer" for each in parameters_of(owner.target)]
        self._gradients = {parameter: _clone(parameter.grad) for parameter in dict.fromkeys(parameters)}

    def restore(self) -> None:
        """Put everything back."""
        for tracked, state in self._states.items():
            tracked.restore(serialization.decode(*state, to_devices=tracked.kind not in KINDS_THAT_COPY))
        for module, key, buffer in self._buffers:
            setattr(module, key, _clone(buffer))
        for parameter, gradient in self._gradients.items():
            parameter.grad = _clone(gradient)
        self._implicit.flags.write(self._flags)


def _clone(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.detach().clone()
