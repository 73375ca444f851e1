"""Averaging the weights of a run's last checkpoints."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dalsegno.checkpoint.store import CheckpointStore
from dalsegno.errors import CheckpointError, format_list
from dalsegno.interop import layouts


def last_steps(path: Path, last: int, count: int) -> list[int]:
    """The steps of the last `count` checkpoints up to `last`. Step 0 has learnt nothing, and is left out."""
    saved = CheckpointStore(path).steps() or [each.number or 0 for each in layouts.find_checkpoints(path)]
    steps = sorted({last, *(step for step in saved if 0 < step < last)})
    if len(steps) < count:
        raise CheckpointError(
            f"--average {count} needs that many checkpoints up to step {last:,}, and {path} has {len(steps)}: "
            f"{format_list(steps)}. Name a run's folder, or average fewer."
        )
    return steps[-count:]


def average_state_dicts(newest: Mapping[str, Any], others: Iterable[Mapping[str, Any]]) -> Mapping[str, Any]:
    """The mean of the floating-point tensors. Counters and other whole numbers are the newest's."""
    floats = [key for key, value in newest.items() if isinstance(value, Tensor) and value.is_floating_point()]
    sums, count = {key: newest[key].to(torch.float64, copy=True) for key in floats}, 1
    for other in others:
        if any(key not in other or other[key].shape != sums[key].shape for key in floats):
            raise CheckpointError("The model changed its shape between these checkpoints. Average fewer.")
        count += 1
        for key in floats:
            sums[key] += other[key]
    return OrderedDict(newest) | {key: (total / count).to(newest[key].dtype) for key, total in sums.items()}
