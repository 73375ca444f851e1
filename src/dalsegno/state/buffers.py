"""Non-persistent buffers, which no state dict holds, so that a resume is exact only while they do not change."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torch import Tensor, nn

from dalsegno.checkpoint import shards
from dalsegno.state import unwrap
from dalsegno.state.fingerprints import digest
from dalsegno.state.tracked import TrackedObject

_ALWAYS_HASHED_BYTES = 2**18  # A version counter misses writes through `.data`, but a large table is slow to hash.


class _Buffer(NamedTuple):
    """A buffer's place, and its identity and digest when the loop began."""

    module: nn.Module
    key: str
    stamp: tuple[int, int] | None
    digest: str


class NonPersistentBuffers:
    """The non-persistent buffers of the tracked modules, as they were when the loop began."""

    def __init__(self, objects: Iterable[TrackedObject]) -> None:
        self._buffers = {
            name: _Buffer(module, key, _stamp(getattr(module, key)), _digest(getattr(module, key)))
            for name, module, key in list_non_persistent(objects)
        }
        self._changed: list[str] = []

    def find_changed(self) -> list[str]:
        """The names of those that have been seen with other values, now or at an earlier call."""
        found = []
        for name, buffer in self._buffers.items():
            tensor = getattr(buffer.module, buffer.key, None)
            is_small = tensor is None or tensor.numel() * tensor.element_size() <= _ALWAYS_HASHED_BYTES
            if (is_small or _stamp(tensor) != buffer.stamp) and _digest(tensor) != buffer.digest:
                found.append(name)
        for name in found:
            del self._buffers[name]
        self._changed += found
        return list(self._changed)


def list_non_persistent(objects: Iterable[TrackedObject]) -> Iterator[tuple[str, nn.Module, str]]:
    """Each such buffer's dotted name, its module, and its key there."""
    for tracked in objects:
        if tracked.kind == "module":
            for path, module in tracked.target.named_modules():
                for key in sorted(vars(module).get("_non_persistent_buffers_set", ())):
                    if key in module._buffers:
                        name = unwrap.plain_name(tracked.target, f"{path}.{key}".lstrip("."))
                        yield f"{tracked.name}.{name}", module, key


def _stamp(tensor: Tensor | None) -> tuple[int, int] | None:
    return None if tensor is None else (id(tensor), 0 if tensor.is_inference() else tensor._version)


def _digest(tensor: Tensor | None) -> str:
    if tensor is None or tensor.is_meta or nn.parameter.is_lazy(tensor):
        return ""
    return digest(shards.local_tensor(tensor))
