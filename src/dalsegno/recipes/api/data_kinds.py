"""The kinds of data that a recipe can declare: recordings, motion capture, or files of its own."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from dalsegno.data import audio_checks, file_checks, mocap, synthetic
from dalsegno.data.check_report import Requirements


@dataclasses.dataclass(frozen=True, kw_only=True)
class AudioData:
    """Recordings, in any layout that `dalsegno.data.read` takes.

    Attributes:
        sample_rate: Gives the model's sample rate for a config.
        text: Whether a clip without a transcript is dropped.
        demo: Writes the data that is used without `--data` into a folder, and returns the path to read. The default
            is a small synthetic corpus.
    """

    sample_rate: Callable[[Any], int]
    text: bool = False
    demo: Callable[[Path], Path] | None = synthetic.write


@dataclasses.dataclass(frozen=True, kw_only=True)
class MotionData:
    """BVH files, in and below a folder. `demo` is as in `AudioData`; without one, `--data` is required."""

    demo: Callable[[Path], Path] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileData:
    """Files of a recipe's own format, in and below a folder. Folders such as `train` and `val` are splits.

    Attributes:
        suffixes: The endings of its files, such as `".npy"`.
        seconds: Opens a file and returns its length. If it raises, the file is reported and left out.
        demo: As in `AudioData`. Without one, `--data` is required.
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
