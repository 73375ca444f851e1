"""A cache of features on disk that cannot go stale."""

import json
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import xxhash
from torch import Tensor

from dalsegno import files, seeding
from dalsegno.config.values import to_plain
from dalsegno.errors import DataError
from dalsegno.files import StrPath

_VERSION = 1


class FeatureCache:
    """`cache(wave)` is `compute(wave)`, computed once. Processes may share the folder, and you may delete it.

    An entry's key is the samples themselves, the `definition`, and the weights of `compute` if it is a module. So
    another recording, rate, setting or model is another entry. A damaged entry is computed again.

    Args:
        definition: Plain data or a dataclass with all that decides the result, such as a `Mel`. Put a version in
            it, and raise that when you change the code of `compute`.
    """

    def __init__(self, folder: StrPath, compute: Callable[[Tensor], Tensor], definition: Any) -> None:
        self._root, self._compute, self._definition = Path(folder), compute, to_plain(definition)
        self._versions: list[tuple[int, int]] | None = None
        self._warned = False

    def _place(self) -> Path:
        """The folder for this definition. Weights are hashed again whenever one has been changed or replaced."""
        weights = self._compute.state_dict(keep_vars=True) if isinstance(self._compute, torch.nn.Module) else {}
        if (versions := [(tensor.data_ptr(), tensor._version) for tensor in weights.values()]) != self._versions:
            name = getattr(self._compute, "__qualname__", type(self._compute).__qualname__)
            described = [_VERSION, name, self._definition, {key: _digest(tensor) for key, tensor in weights.items()}]
            self._folder = self._root / xxhash.xxh3_128_hexdigest(json.dumps(described).encode())
            self._versions = versions
        return self._folder

    def __call__(self, wave: Tensor) -> Tensor:
        key = _digest(wave)
        path = self._place() / key[:2] / f"{key}.safetensors"
        with suppress(OSError, safetensors.SafetensorError, ValueError):
            # The tensor's name is its checksum.
            ((name, stored),) = safetensors.torch.load(path.read_bytes()).items()
            if name == _digest(stored):
                return stored.clone()
        # On a stream of its own, so that a hit and a miss leave the caller's alike.
        with torch.no_grad(), seeding.apart("feature", key):
            feature = self._compute(wave.clone())
        if not isinstance(feature, Tensor):
            raise DataError(f"A feature must be one tensor, not a {type(feature).__name__}. Use a cache for each.")
        feature = feature.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        self._store(path, feature)
        return feature

    def _store(self, path: Path, feature: Tensor) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with files.replacing(path, durable=False, contested=True) as draft:
                draft.write_bytes(safetensors.torch.save({_digest(feature): feature}))
        except OSError as error:
            if not self._warned:
                self._warned = True
                warnings.warn(
                    f"Features cannot be cached in {self._folder}, and are computed each time: {error}", stacklevel=3
                )


def _digest(tensor: Tensor) -> str:
    state = xxhash.xxh3_128(f"{tensor.dtype}{list(tensor.shape)}".encode())
    state.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return state.hexdigest()
