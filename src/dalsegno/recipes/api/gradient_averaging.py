"""Averaging gradients over the ranks, in buckets that travel while the backward pass goes on.

DDP regroups its buckets after the first step, which changes the order of the sums after a resume. These depend on the
list of parameters alone. No wrapper is involved, so a model may be called through any method, often or in part.
"""

import functools
from contextlib import ExitStack

import torch
import torch.distributed as dist
from torch import Tensor

BUCKET_BYTES = 25 * 2**20  # DDP's default.


class GradientAverager:
    """The buckets of one list of parameters, which must be alike on all ranks."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self._layout = _layout(parameters)
        self._buckets = [_Bucket(group) for group in _group_into_buckets(parameters)]
        self._parameters = [each for bucket in self._buckets for each in bucket.parameters]
        self._waiting: list[int] = []  # For each bucket, how many of its gradients this backward pass has yet to give.
        self._sent: list[dist.Work] = []

    def fits(self, parameters: list[Tensor]) -> bool:
        """Whether it was made for these very parameters."""
        return _layout(parameters) == self._layout

    def backward(self, loss: Tensor) -> None:
        """Backpropagate, and make every gradient the mean over the ranks. One that a rank lacks counts as zero."""
        self._waiting, self._sent = [len(bucket.parameters) for bucket in self._buckets], []
        with ExitStack() as hooks:
            for index, bucket in enumerate(self._buckets):
                hook = functools.partial(self._on_gradient, index)
                for parameter in bucket.parameters:
                    hooks.enter_context(parameter.register_post_accumulate_grad_hook(hook))
            loss.backward(inputs=self._parameters)
        self._sent += [bucket.all_reduce() for bucket in self._buckets[len(self._sent) :]]
        for work in self._sent:
            work.wait()

    def _on_gradient(self, index: int, parameter: Tensor) -> None:
        self._waiting[index] -= 1
        # A full bucket waits for the earlier ones, as all ranks must send in one order.
        while len(self._sent) < len(self._buckets) and self._waiting[len(self._sent)] == 0:
            self._sent.append(self._buckets[len(self._sent)].all_reduce())

    def used_flags(self) -> Tensor:
        """For each parameter, whether any rank had a gradient. It is on the device, so asking waits for nothing."""
        return torch.cat([bucket.used != 0 for bucket in self._buckets])

    def drop_unused(self, used_flags: list[bool]) -> None:
        """Take the zeros from parameters that no rank has used, so that the optimizer leaves them alone."""
        for parameter, is_used in zip(self._parameters, used_flags, strict=True):
            if not is_used:
                parameter.grad = None


class _Bucket:
    """One message: the gradients of some parameters, then for each a number that is zero if it had none."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters = parameters
        sizes = [each.numel() for each in parameters]
        self._flat = parameters[0].new_empty(sum(sizes) + len(sizes))
        *parts, self.used = self._flat.split([*sizes, len(sizes)])
        # Fused optimizers need a gradient with its parameter's strides.
        self._gradients = [
            part.as_strided(each.shape, torch.empty_like(each, device="meta").stride())
            for part, each in zip(parts, parameters, strict=True)
        ]

    @torch.no_grad()
    def all_reduce(self) -> dist.Work:
        """Move the gradients into the message, and start to sum it."""
        self.used.fill_(1)
        targets, sources = [], []
        for index, (parameter, gradient) in enumerate(zip(self.parameters, self._gradients, strict=True)):
            if parameter.grad is None:
                gradient.zero_()
                self.used[index].zero_()
            else:
                targets.append(gradient)
                sources.append(parameter.grad)
            parameter.grad = gradient
        if targets:
            torch._foreach_copy_(targets, sources)
        work: dist.Work = dist.all_reduce(self._flat.div_(dist.get_world_size()), async_op=True)
        return work


def _layout(parameters: list[Tensor]) -> list[tuple[int, torch.Size, torch.dtype]]:
    return [(id(each), each.shape, each.dtype) for each in parameters]


def _group_into_buckets(parameters: list[Tensor]) -> list[list[Tensor]]:
    """Groups of one dtype each. The last parameters come first, as their gradients mostly do."""
    groups: list[list[Tensor]] = []
    unfilled: dict[torch.dtype, tuple[list[Tensor], int]] = {}
    for parameter in reversed(parameters):
        group, size = unfilled.pop(parameter.dtype, ([], 0))
        group.append(parameter)
        size += parameter.nbytes
        if size >= BUCKET_BYTES:
            groups.append(group)
        else:
            unfilled[parameter.dtype] = group, size
    return groups + [group for group, _ in unfilled.values()]
