"""The kinds of data that a recipe can declare: recordings, motion capture, or files of its own."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from dalsegno.data import audio_checks, file_checks, mocap, synthetic
from dalsegno.data.check_report import Requirements


@dataclasses.dataclass(frozen=True, kw_only=True)
class AudioData:
    """A declaration that a recipe trains on recordings, in any layout that `dalsegno.data.read` takes.

    Attributes:
        sample_rate: A function that takes the recipe's config and returns the model's sample rate.
        text: Whether the recipe needs transcripts. A clip without one is then dropped.
        demo: A function that writes data into a folder and returns the path to read, for training without `--data`. The
            default writes a small corpus of synthetic speech.
    """

    sample_rate: Callable[[Any], int]
    text: bool = False
    demo: Callable[[Path], Path] | None = synthetic.write


@dataclasses.dataclass(frozen=True, kw_only=True)
class MotionData:
    """A declaration that a recipe trains on the BVH files in and below a folder.

    Attributes:
        demo: A function that writes data, as in `AudioData`. Without one, `--data` is required.
    """

    demo: Callable[[Path], Path] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileData:
    """A declaration that a recipe trains on files of its own format. Folders such as `train` and `val` are splits.

    Attributes:
        suffixes: The endings of its files, such as `[".npy"]`.
        seconds: A function that opens a file and returns its length. If it raises, the file is reported and left out.
        demo: A function that writes data, as in `AudioData`. Without one, `--data` is required.
    """

    suffixes: Sequence[str]
    seconds: Callable[[Path], float]
    demo: Callable[[Path], Path] | None = None


def data_requirements(data: AudioData | MotionData | FileData, config: Any) -> Requirements:
    """How `check` reads this kind of data, and what it asks of each clip under a recipe's config."""
    common = {
        "name": f"the {config.recipe} recipe",
        "min_seconds": config.min_seconds,
        "max_seconds": config.max_seconds,
    }
    if isinstance(data, AudioData):
        return Requirements(
            checker=audio_checks.CHECKER, sample_rate=data.sample_rate(config), text=data.text, **common
        )
    if isinstance(data, MotionData):
        return Requirements(checker=mocap.CHECKER, **common)
    return Requirements(checker=file_checks.build_checker(data.suffixes, data.seconds), **common)
