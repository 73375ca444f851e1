"""Training on tar shards: a map-style data set over them, and a sampler that shuffles with few of them open."""

import bisect
import glob
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, Sampler

from dalsegno import tars
from dalsegno.data import reading
from dalsegno.errors import ConfigError, DataError, require_int
from dalsegno.files import StrPath

_INDEXES_IN_MEMORY = 64


class TarShards(Dataset[Any]):
    """A map-style data set of the samples in uncompressed tar files, laid out as for WebDataset.

    A sample is the neighbouring files that share a name up to its first dot. An item is a dict with that name under
    `"__key__"`, and each file's bytes under its extension. Shuffle it with a `ShardSampler`.

    Args:
        source: A tar file, a folder of them, a pattern with `*`, or a list of tar files.
        transform: A function from that dict to the item, such as one that decodes the audio.
    """

    def __init__(
        self, source: StrPath | Iterable[StrPath], transform: Callable[[dict[str, Any]], Any] | None = None
    ) -> None:
        self._paths, self._transform = _find_shards(source), transform
        self._starts = [0, *itertools.accumulate(map(tars.count_samples, self._paths))]
        self._samples: dict[int, list[list[tars.Member]]] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        shard = bisect.bisect_right(self._starts, index) - 1
        members = self._list_samples(shard)[index - self._starts[shard]]
        sample: dict[str, Any] = {"__key__": tars.split_name(members[0].name)[0]}
        for member, content in zip(members, tars.read_members(self._paths[shard], members), strict=True):
            sample[tars.split_name(member.name)[1]] = content
        return self._transform(sample) if self._transform else sample

    def _list_samples(self, shard: int) -> list[list[tars.Member]]:
        samples = self._samples.pop(shard, None) or list(tars.group_samples(tars.list_members(self._paths[shard])))
        self._samples[shard] = samples
        if len(self._samples) > _INDEXES_IN_MEMORY:
            del self._samples[next(iter(self._samples))]
        return samples


class ShardSampler(Sampler[int]):
    """A `sampler` for a `DataLoader` that shuffles `TarShards` while it reads from only a few files at a time.

    It shuffles the shards, and then all the samples of `window` shards together. Every epoch has each sample once. It
    draws from torch's global generator, which `run.steps` seeds for each epoch, and a resumed run goes straight to its
    position.

    Args:
        shards: The data set to sample from.
        window: How many shards are mixed at a time.
    """

    def __init__(self, shards: TarShards, window: int = 8) -> None:
        if not isinstance(shards, TarShards):
            raise ConfigError(f"ShardSampler takes the TarShards itself, not a {type(shards).__name__}.")
        self._starts, self._window = np.array(shards._starts), require_int(window, "window")
        if self._window > _INDEXES_IN_MEMORY:
            raise ConfigError(f"window is at most {_INDEXES_IN_MEMORY}, not {window}. Lower it.")

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __iter__(self) -> Iterator[int]:
        return self._iterate_from(0)

    def _iterate_from(self, skipped: int) -> Iterator[int]:
        """An epoch without its first `skipped` samples."""
        seed = int(torch.randint(2**62, (), device="cpu"))

        def permute(count: int, number: int) -> Any:
            generator = torch.Generator().manual_seed(seed + number)
            return torch.randperm(count, generator=generator, device="cpu").numpy()

        sizes = np.diff(self._starts)
        windows = np.array_split(permute(len(sizes), 0), -(-len(sizes) // self._window))
        for number, shards in enumerate(windows, 1):
            count = int(sizes[shards].sum())
            if skipped < count:
                indices = np.concatenate([np.arange(self._starts[each], self._starts[each + 1]) for each in shards])
                yield from indices[permute(count, number)[skipped:]].tolist()
            skipped = max(skipped - count, 0)


def _find_shards(source: StrPath | Iterable[StrPath]) -> list[Path]:
    if not isinstance(source, str | os.PathLike):
        paths = [Path(each).expanduser() for each in source]
    elif (path := Path(source).expanduser()).is_dir():
        if (path / reading.PREPARED).is_file():
            raise DataError(
                f"{path} holds the held-out clips too. Name one split of data that was prepared with --shards, such as "
                f"{path / reading.SHARDS / 'train'}."
            )
        paths = [each for each in path.iterdir() if each.suffix.lower() == tars.SUFFIX and each.name[0] != "."]
        paths.sort(key=lambda each: each.name)
    else:
        paths = [path] if path.exists() else list(map(Path, sorted(glob.glob(str(path)))))
    if not paths:
        raise DataError(
            f"{source} has no .tar file. Name a local folder of uncompressed tar files, or a pattern with * for them."
        )
    return [each.absolute() for each in paths]
