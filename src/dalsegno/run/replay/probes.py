"""Hooks that watch one pass through a loop's body: its gradients' norms, and where values cease to be finite."""

import functools
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook

from dalsegno.checkpoint import finite, shards
from dalsegno.run.replay.items import tensors_in
from dalsegno.state import unwrap
from dalsegno.state.pending_gradients import parameters_of
from dalsegno.state.tracked import TrackedObject


def name_parameters(objects: Iterable[TrackedObject]) -> dict[Tensor, str]:
    """Every tracked floating-point parameter, with its name in a module or else its position in an optimizer."""
    names: dict[Tensor, str] = {}
    for tracked in objects:
        if tracked.kind == "module":
            for path, parameter in tracked.target.named_parameters():
                names[parameter] = f"{tracked.name}.{unwrap.plain_name(tracked.target, path)}"
        elif tracked.kind == "optimizer":
            for index, parameter in enumerate(parameters_of(tracked.target)):
                names.setdefault(parameter, f"parameter {index} of {tracked.name}")
    return {each: name for each, name in names.items() if not nn.parameter.is_lazy(each) and _is_inexact(each)}


def describe_non_finite(tensor: Tensor) -> str:
    """Such as `NaN and inf`; empty for a finite tensor."""
    values = _plain_values(tensor)
    return "" if values.isfinite().all() else " and ".join(sorted(finite.non_finite_kinds(values)))


@contextmanager
def record_gradient_norms(parameters: dict[Tensor, str]) -> Iterator[dict[str, float]]:
    """The norm of each gradient that `backward` gives in the block: of several the largest, or one that is NaN."""
    norms: dict[str, float] = {}

    def record(name: str, gradient: Tensor) -> None:
        values = _plain_values(gradient).float()
        peak = float(values.abs().max()) if values.numel() else 0.0
        # Squares overflow long before the values do.
        norm = peak * float(torch.linalg.vector_norm(values / peak)) if 0 < peak < math.inf else peak
        if math.isnan(norm) or norm > norms.get(name, -1):
            norms[name] = norm

    with ExitStack() as hooks:
        for parameter, name in parameters.items():
            was_trainable = parameter.requires_grad
            parameter.requires_grad_(True)  # The step may unfreeze it, and a frozen tensor takes no hook.
            hook = functools.partial(record, name)
            if shards.is_sharded(parameter):  # Autograd sees only the gathered copy.
                handle = parameter.register_post_accumulate_grad_hook(lambda each, hook=hook: hook(each.grad))
            else:
                handle = parameter.register_hook(hook)
            hooks.enter_context(handle)
            parameter.requires_grad_(was_trainable)
        yield norms


class NonFiniteProbe:
    """A watch on every module's output and its gradient, tracked or not, except inside compiled code.

    Attributes:
        sentences: Where values first ceased to be finite, on the way forward and on the way back.
        rows: The rows of the first such output that are not finite, if it has one for each item.
    """

    def __init__(self, objects: Iterable[TrackedObject], item_count: int) -> None:
        self.sentences: list[str] = []
        self.rows: list[int] = []
        self._item_count = item_count
        self._names = {
            module: f"{tracked.name}.{unwrap.plain_name(tracked.target, path)}".rstrip(".")
            for tracked in objects
            if tracked.kind == "module"
            for path, module in tracked.target.named_modules()
        }
        self._hooks = ExitStack()
        self._seen_mask = self._seen_output = self._seen_gradient = False
        self._last_finite: str | None = None  # The module whose output has most recently had a finite gradient.

    @contextmanager
    def watching(self, parameters: dict[Tensor, str]) -> Iterator[None]:
        """Watch what runs in the block."""
        with self._hooks:
            self._hooks.enter_context(register_module_forward_hook(self._check_output))
            for parameter, name in parameters.items():
                if parameter.requires_grad:
                    self._add_hook(parameter, functools.partial(self._check_weight_gradient, name))
            yield

    def _add_hook(self, tensor: Tensor, hook: Any) -> None:
        self._hooks.enter_context(tensor.register_hook(hook))

    def _check_output(self, module: nn.Module, inputs: Any, output: Any) -> None:
        if torch.compiler.is_compiling() or self._seen_gradient:  # What follows a broken update says nothing new.
            return
        kind = type(module).__name__
        name = f"{self._names[module]} ({kind})" if module in self._names else f"an untracked {kind}"
        for tensor in filter(_is_inexact, tensors_in(output)):
            if tensor.requires_grad:
                self._add_hook(tensor, functools.partial(self._check_gradient, name))
            if self._seen_output or not (kinds := describe_non_finite(tensor)):
                continue
            if kinds == "-inf" and self._seen_mask:
                continue
            # A mask holds -inf on purpose, so the search goes on after one.
            self._seen_mask, self._seen_output = True, kinds != "-inf"
            was_finite = not any(map(describe_non_finite, filter(_is_inexact, tensors_in(inputs))))
            given = "Its input is finite." if was_finite else "Its input is not finite either."
            self.sentences.append(f"The first output with {kinds} is that of {name}. {given}")
            if tensor.ndim > 1 and len(tensor) == self._item_count and not self.rows:
                self.rows = [row for row, values in enumerate(tensor) if describe_non_finite(values)]

    def _check_gradient(self, name: str, gradient: Tensor | None) -> None:
        if self._seen_gradient or gradient is None:
            return
        if kinds := describe_non_finite(gradient):
            self._seen_gradient = True
            origin = f"It was still finite at the output of {self._last_finite}."
            origin = origin if self._last_finite else "It comes straight from the loss."
            self.sentences.append(f"The first gradient with {kinds} is that of the output of {name}. {origin}")
        else:
            self._last_finite = name

    def _check_weight_gradient(self, name: str, gradient: Tensor) -> None:
        if not self._seen_gradient and (kinds := describe_non_finite(gradient)):
            self._seen_gradient = True
            self.sentences.append(f"The first gradient with {kinds} is that of {name}.")


def _is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _plain_values(tensor: Tensor) -> Tensor:
    """This rank's values, dense and real."""
    values = shards.local_tensor(tensor).detach()
    values = values.coalesce().values() if values.is_sparse else values
    return torch.view_as_real(values.resolve_conj()) if values.is_complex() else values
