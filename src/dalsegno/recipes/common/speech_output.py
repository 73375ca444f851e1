"""What the text-to-speech recipes share: reading the text, pauses between sentences, and writing the speech."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from dalsegno import files
from dalsegno.audio import encoding
from dalsegno.errors import ConfigError, DataError, format_list
from dalsegno.recipes.common import outputs
from dalsegno.text import frontend

_MAX_BYTES = 4 * frontend.MAX_CHARACTERS
_MIN_SPEED, _MAX_SPEED = 0.25, 4
_MAX_PAUSE = 10


def check_timing(speed: float, pause: float) -> None:
    """Refuse a `speed` (a factor) or a `pause` (in seconds) that is out of range."""
    if not _MIN_SPEED <= speed <= _MAX_SPEED:
        raise ConfigError(f"speed cannot be {speed}. Give a factor from {_MIN_SPEED} to {_MAX_SPEED}; 1 is as trained.")
    if not 0 <= pause <= _MAX_PAUSE:
        raise ConfigError(f"pause cannot be {pause}. Give seconds, from 0 to {_MAX_PAUSE}.")


def add_pauses(waves: Iterable[Tensor], pauses: Sequence[float], sample_rate: int) -> Iterator[Tensor]:
    """Each wave as it comes, turned down if it passes full scale, with the silence that follows it.

    Args:
        pauses: The seconds between each wave and the next, so one fewer than there are waves.
    """
    for wave, seconds in zip(waves, [*pauses, 0], strict=True):
        yield functional.pad(wave / wave.abs().max().clamp_min(1), (0, round(seconds * sample_rate)))


def speak_to_files(source: str, out: Path, stream: Callable[[str], Iterable[Tensor]], sample_rate: int) -> list[Path]:
    """Write the speech for the input of `generate`, a sentence at a time, and return the files.

    Args:
        source: A text, `-` for standard input, a `.txt` file, or a folder of those.
        stream: Gives a text's waves, on the CPU. It should raise `DataError` for a bad text when it is called, and
            synthesize only when it is iterated: then every text is checked before anything is written.
    """
    if source.lower().endswith(".txt") or (os.path.isdir(source) and not out.suffix):
        jobs, problems = [], []
        for path, target in outputs.pair_with_outputs(Path(source), out, {".txt"}, ".wav"):
            text = files.read_text(path, max_bytes=_MAX_BYTES, error=DataError)
            try:
                jobs.append((stream(text), target))
            except DataError as error:
                problems.append(f"{path}: {error}")
        if problems:
            raise DataError(format_list(problems, limit=20, separator="\n"))
    elif os.path.isfile(source) and Path(source).suffix:
        raise DataError(f"{source} is a file, and only .txt files are read. Save its text as one.")
    else:
        if os.path.isdir(source):
            warnings.warn(f"Speaking the name {source!r}. For that folder's files, --out is a folder.", stacklevel=3)
        target = outputs.single_output(out, "speech.wav")
        jobs = [(stream(_read_standard_input() if source == "-" else source), target)]

    def write(waves: Iterable[Tensor], target: Path) -> None:
        encoding.write_blocks(target, (wave.to(torch.float32).numpy() for wave in waves), sample_rate)

    return outputs.convert_all(jobs, write)


def _read_standard_input() -> str:
    data = sys.stdin.buffer.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise DataError(f"Standard input is over the limit of {files.format_size(_MAX_BYTES)}. Split the text.")
    return files.decode_text(data, "Standard input", error=DataError)
