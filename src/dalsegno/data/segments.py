"""Random segments of recordings, read from the disk as they are needed."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dalsegno import parallel
from dalsegno.audio import decoding
from dalsegno.data.clips import Clip, sample_span
from dalsegno.errors import require_int


class Segments(Dataset[Tensor]):
    """A data set of mono waves of one length, each cut from a random position in a clip.

    A clip has one item for each whole segment that fits in it, and at least one, so an epoch is about as long as the
    audio. A clip that is shorter than a segment is padded with silence.

    Args:
        clips: The recordings, as `read` returns them.
        sample_rate: The rate to resample to, in Hz.
        length: The number of samples in a segment.
    """

    def __init__(self, clips: Iterable[Clip], *, sample_rate: int, length: int) -> None:
        self._rate, self._length = require_int(sample_rate, "sample_rate"), require_int(length, "length")
        self._clips = list(clips)
        self._spans = np.array(
            list(parallel.thread_map(lambda clip: sample_span(clip, self._rate), self._clips)), np.int64
        ).reshape(-1, 2)
        self._ends = np.concatenate([[0], np.maximum(self._spans[:, 1] // self._length, 1).cumsum()])

    def __len__(self) -> int:
        return int(self._ends[-1])

    def clip(self, index: int) -> Clip:
        """Return the clip that an item is cut from.

        Args:
            index: The item's index, such as one of `run.indices`.
        """
        return self._clips[self._clip_index(index)]

    def __getitem__(self, index: int) -> Tensor:
        first, count = self._spans[clip_index := self._clip_index(index)].tolist()
        first += int(torch.randint(max(count - self._length, 0) + 1, (), device="cpu"))
        samples = decoding.read_span(Path(self._clips[clip_index].path), first, min(count, self._length), self._rate)
        return torch.from_numpy(np.pad(samples, (0, self._length - len(samples))))

    def _clip_index(self, index: int) -> int:
        return int(np.searchsorted(self._ends, range(len(self))[index], side="right")) - 1
