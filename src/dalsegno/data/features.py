"""A cache of features on disk that cannot go stale."""

import json
import warnings
from collections import defaultdict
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
_HASHED_WHOLE_BYTES = 2**25
_SAMPLES_PER_TENSOR = 256


class FeatureCache:
    """A cache on disk for features that are slow to compute, such as pitch or an encoder's output.

    An entry is found by the samples themselves, the `definition`, and the weights of `compute` if that is a module or a
    module's method. So another recording, rate, setting or model makes another entry. A damaged entry is computed
    again.

    The weights are hashed before every computation, and up to 32 MiB of them before every hit too. A hit on a larger
    model compares a sample of each tensor, which any optimizer step or `EMA.applied` changes.

    Args:
        folder: Where the features are stored. Several processes may share it, and you may delete it.
        compute: A function or module that takes a wave and returns one tensor.
        definition: Plain data or a dataclass with all the settings that decide the result, such as a `Mel`. Put a
            version number in it, and raise that when you change the code of `compute`.
    """

    def __init__(self, folder: StrPath, compute: Callable[[Tensor], Tensor], definition: Any) -> None:
        files.refuse_url(folder)
        self._root, self._compute, self._definition = Path(folder), compute, to_plain(definition)
        self._probe: object = None
        self._warned = False

    def __call__(self, wave: Tensor) -> Tensor:
        """Return `compute(wave)` on the CPU, from the cache if it has been computed before.

        Args:
            wave: The samples to compute the feature of.
        """
        key, weights = _digest(wave), self._weights()
        probe = _probe_weights(weights)
        if probe == self._probe and (stored := _load(self._path_of(key))) is not None:
            return stored
        # Whatever the probe says, nothing is stored under a key that was not taken from all of the weights.
        name = getattr(self._compute, "__qualname__", type(self._compute).__qualname__)
        description = [_VERSION, name, self._definition, {each: _digest(tensor) for each, tensor in weights.items()}]
        self._folder = self._root / xxhash.xxh3_128_hexdigest(json.dumps(description).encode())
        self._probe, path = probe, self._path_of(key)
        if (stored := _load(path)) is not None:
            return stored
        # The generators are forked, so that a hit and a miss leave the caller's random state the same.
        with torch.no_grad(), seeding.fork_rng("feature", key):
            feature = self._compute(wave.clone())
        if not isinstance(feature, Tensor):
            raise DataError(f"A feature must be one tensor, not a {type(feature).__name__}. Use a cache for each.")
        feature = feature.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        self._store(path, feature)
        return feature

    def _weights(self) -> dict[str, Tensor]:
        owner = getattr(self._compute, "__self__", self._compute)
        state = owner.state_dict(keep_vars=True) if isinstance(owner, torch.nn.Module) else {}
        return {name: value for name, value in state.items() if isinstance(value, Tensor)}

    def _path_of(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key}.safetensors"

    def _store(self, path: Path, feature: Tensor) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with files.atomic_write(path, durable=False, concurrent=True) as temp:
                temp.write_bytes(safetensors.torch.save({_digest(feature): feature}))
        except OSError as error:
            if not self._warned:
                self._warned = True
                warnings.warn(
                    f"Features cannot be cached in {self._folder}, and are computed each time: {error}", stacklevel=3
                )


def _probe_weights(weights: dict[str, Tensor]) -> object:
    """A quick sign of whether weights have changed.

    Their values count, because PyTorch's version counters miss fused optimizers and writes through `.data`.
    """
    if sum(tensor.nbytes for tensor in weights.values()) <= _HASHED_WHOLE_BYTES:
        return [_digest(tensor) for tensor in weights.values()]
    samples = defaultdict(list)  # By device, so that each device is waited for once.
    for tensor in weights.values():
        sample = tensor.detach().reshape(-1)[:: tensor.numel() // _SAMPLES_PER_TENSOR | 1]
        samples[tensor.device].append(sample.clone(memory_format=torch.contiguous_format).view(torch.uint8))
    versions = [(tensor.data_ptr(), tensor._version) for tensor in weights.values()]
    return versions, [_digest(torch.cat(parts)) for parts in samples.values()]


def _load(path: Path) -> Tensor | None:
    """A stored feature, if it is there and whole. The tensor's name is its checksum."""
    with suppress(OSError, safetensors.SafetensorError, ValueError):
        ((name, stored),) = safetensors.torch.load(path.read_bytes()).items()
        if name == _digest(stored):
            return stored.clone()
    return None


def _digest(tensor: Tensor) -> str:
    state = xxhash.xxh3_128(f"{tensor.dtype}{list(tensor.shape)}".encode())
    state.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return state.hexdigest()
