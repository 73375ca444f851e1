"""DDP and `torch.compile` wrappers: keeping them out of stored names, and making DDP exact and safe to evaluate."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


def _inner(module: nn.Module | None) -> str | None:
    """The name of the child that `module` wraps, if it is a wrapper."""
    if isinstance(module, DistributedDataParallel | nn.DataParallel):
        return "module"
    return "_orig_mod" if module is not None and "_orig_mod" in module._modules else None


def plain_name(root: nn.Module, name: str) -> str:
    """A name from `root`'s state dict, as it would be with no wrapper anywhere."""
    node: nn.Module | None = root
    kept = []
    for part in name.split("."):
        if part != _inner(node):
            kept.append(part)
        node = node._modules.get(part) if node is not None else None
    return ".".join(kept)


def _wrapped_name(root: nn.Module, name: str) -> str:
    node: nn.Module | None = root
    parts = []
    for part in [*filter(None, name.split(".")), None]:
        while node is not None and (inner := _inner(node)):
            parts.append(inner)
            node = node._modules[inner]
        if part is not None:
            parts.append(part)
            node = node._modules.get(part) if node is not None else None
    return ".".join(parts)


def _renamed(root: nn.Module, state: Mapping[str, Any], rename: Callable[[nn.Module, str], str]) -> Any:
    if not any(map(_inner, root.modules())):
        return state
    result: Any = OrderedDict((rename(root, name), value) for name, value in state.items())
    result._metadata = OrderedDict(
        (rename(root, name), value) for name, value in getattr(state, "_metadata", {}).items()
    )
    return result


def state_dict(module: nn.Module, **options: Any) -> Any:
    """A module's state under plain names."""
    return _renamed(module, module.state_dict(**options), plain_name)


def load_state_dict(module: nn.Module, state: Mapping[str, Any]) -> None:
    """Load state that has plain names, whatever wraps the module or its parts now."""
    module.load_state_dict(_renamed(module, state, _wrapped_name))


@contextmanager
def unsynchronised(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Keep DDP from broadcasting buffers in a block, which would hang if only one rank enters it.

    A pass without gradients also makes DDP skip its next broadcast, which a resume would not; that is undone.
    """
    found = {part: part.require_forward_param_sync for part in modules if isinstance(part, DistributedDataParallel)}
    try:
        for part in found:
            part.require_forward_param_sync = False
        yield
    finally:
        for part, required in found.items():
            part.require_forward_param_sync = required


def make_exact(module: nn.Module) -> None:
    """Make DDP's averaging independent of how gradients are grouped into buckets.

    DDP regroups them after its first step, and a gradient's place in its bucket decides the order in which
    the ranks' values are added. So the first step after a resume would differ in the last bit. Two values
    add up alike in either order, and DDP that looks for unused parameters never regroups.
    """
    for part in module.modules():
        if not isinstance(part, DistributedDataParallel) or part.find_unused_parameters:
            continue
        if part.process_group.size() > 2 and not part._comm_hooks:
            part.register_comm_hook(part.process_group, _average_each)


# DDP inspects these annotations, and accepts only its own or none.
def _average_each(group: Any, bucket) -> torch.futures.Future[Tensor]:  # type: ignore[no-untyped-def]
    buffer: Tensor = bucket.buffer().div_(group.size())
    pieces = buffer.split([gradient.numel() for gradient in bucket.gradients()])
    sums = [dist.all_reduce(piece, group=group, async_op=True).get_future() for piece in pieces]

    def whole(done: Any) -> Tensor:
        for each in done.value():
            each.wait()  # Raises a failure, and on CUDA orders this stream after the collective.
        return buffer

    if buffer.is_cuda:  # NCCL runs collectives in order, so the last one stands for all.
        return sums[-1].then(lambda _: buffer)  # type: ignore[no-any-return]
    return torch.futures.collect_all(sums).then(whole)
