"""DDP and `torch.compile` wrappers: keeping them out of stored names, and making DDP exact and safe to evaluate."""

import gc
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


def _wrapped_child(module: nn.Module | None) -> str | None:
    """The name of the child that `module` wraps, if it is a wrapper."""
    if isinstance(module, DistributedDataParallel | nn.DataParallel):
        return "module"
    return "_orig_mod" if module is not None and "_orig_mod" in module._modules else None


def plain_name(root: nn.Module, name: str) -> str:
    """A name from `root`'s state dict, as it would be with no wrapper anywhere."""
    if "module" not in name and "_orig_mod" not in name:
        return name
    node: nn.Module | None = root
    kept = []
    for part in name.split("."):
        if part != _wrapped_child(node):
            kept.append(part)
        node = node._modules.get(part) if node is not None else None
    return ".".join(kept)


def _wrapped_name(root: nn.Module, name: str) -> str:
    node: nn.Module | None = root
    parts = []
    for part in [*filter(None, name.split(".")), None]:
        while node is not None and (inner := _wrapped_child(node)):
            parts.append(inner)
            node = node._modules[inner]
        if part is not None:
            parts.append(part)
            node = node._modules.get(part) if node is not None else None
    return ".".join(parts)


def _rename_keys(root: nn.Module, state: Mapping[str, Any], rename: Callable[[nn.Module, str], str]) -> Any:
    if not any(map(_wrapped_child, root.modules())):
        return state
    result: Any = OrderedDict((rename(root, name), value) for name, value in state.items())
    result._metadata = OrderedDict(
        (rename(root, name), value) for name, value in getattr(state, "_metadata", {}).items()
    )
    return result


def state_dict(module: nn.Module, **options: Any) -> Any:
    """A module's state under plain names."""
    return _rename_keys(module, module.state_dict(**options), plain_name)


def load_state_dict(module: nn.Module, state: Mapping[str, Any]) -> None:
    """Load state that has plain names, whatever wraps the module or its parts now."""
    module.load_state_dict(_rename_keys(module, state, _wrapped_name))


def find_ddp_wrappers(modules: Iterable[nn.Module]) -> list[DistributedDataParallel]:
    """The DDP wrappers inside these modules or around them: scripts often track the bare model.

    They are in the order of the modules.
    """
    parts = {part: place for place, part in enumerate(part for module in modules for part in module.modules())}
    live = [each for each in gc.get_objects() if issubclass(type(each), DistributedDataParallel)]
    found = [each for each in live if hasattr(each, "reducer") and not parts.keys().isdisjoint(each.modules())]
    return sorted(found, key=lambda each: min(parts[part] for part in each.modules() if part in parts))


@contextmanager
def no_buffer_sync(wrappers: Iterable[DistributedDataParallel]) -> Iterator[None]:
    """Keep DDP from broadcasting buffers in a block, which would hang if only one rank enters it.

    A pass without gradients also makes DDP skip its next broadcast, which a resume would not; that is undone.
    """
    was_syncing = {wrapper: wrapper.require_forward_param_sync for wrapper in wrappers}
    try:
        for wrapper in was_syncing:
            wrapper.require_forward_param_sync = False
        yield
    finally:
        for wrapper, required in was_syncing.items():
            wrapper.require_forward_param_sync = required


def make_ddp_exact(wrapper: DistributedDataParallel) -> None:
    """Make DDP's averaging independent of how gradients are grouped into buckets.

    DDP regroups them after its first step, and a gradient's place in its bucket decides the order in which
    the ranks' values are added. So the first step after a resume would differ in the last bit. Two values
    add up alike in either order, and DDP that looks for unused parameters never regroups, unless its graph is static.
    On CUDA without deterministic algorithms nothing is exact, so the hook would only cost time.
    """
    regroups = wrapper.static_graph or not wrapper.find_unused_parameters
    never_exact = wrapper.device_type == "cuda" and not torch.are_deterministic_algorithms_enabled()
    if regroups and not never_exact and wrapper.process_group.size() > 2 and not wrapper._comm_hooks:
        wrapper.register_comm_hook(wrapper.process_group, _all_reduce_per_parameter)


# DDP inspects these annotations, and accepts only its own or none.
def _all_reduce_per_parameter(group: Any, bucket) -> torch.futures.Future[Tensor]:  # type: ignore[no-untyped-def]
    buffer: Tensor = bucket.buffer().div_(group.size())
    if buffer.is_sparse:  # It has a bucket to itself.
        return dist.all_reduce(buffer, group=group, async_op=True).get_future().then(lambda done: done.value()[0])  # type: ignore[no-any-return]
    pieces = buffer.split(
        [
            weight.numel() * (2 if weight.is_complex() and not buffer.is_complex() else 1)
            for weight in bucket.parameters()
        ]
    )
    sums = [dist.all_reduce(piece, group=group, async_op=True).get_future() for piece in pieces]

    def return_buffer(done: Any) -> Tensor:
        for each in done.value():
            each.wait()  # Raises a failure, and on CUDA orders this stream after the collective.
        return buffer

    if buffer.is_cuda:  # NCCL runs collectives in order, so the last one stands for all.
        return sums[-1].then(lambda _: buffer)  # type: ignore[no-any-return]
    return torch.futures.collect_all(sums).then(return_buffer)
