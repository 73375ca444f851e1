"""Float samples to audio files and bytes. No torch."""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from dalsegno import files
from dalsegno.audio.decoding import BLOCK, Samples, libsndfile_path
from dalsegno.errors import DataError, FileInUse

_FORMATS = {
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".aiff": ("AIFF", "PCM_16"),
    ".ogg": ("OGG", "VORBIS"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
}


def output_format(path: Path) -> tuple[str, str]:
    """libsndfile's format and subtype for the path's suffix. An unknown suffix is refused."""
    if path.suffix.lower() not in _FORMATS:
        raise DataError(f"{path}: audio can be written as {', '.join(_FORMATS)}. Give the name one of these endings.")
    return _FORMATS[path.suffix.lower()]


def write(path: Path, samples: Samples, sample_rate: int) -> None:
    """Write `[frames]` or `[frames, channels]` atomically. Samples beyond ±1 are clipped."""
    write_blocks(path, [samples], sample_rate, 1 if samples.ndim == 1 else samples.shape[1])


def write_blocks(path: Path, blocks: Iterable[Samples], sample_rate: int, channels: int = 1) -> None:
    """Like `write`, for a wave that comes in blocks."""
    file_format, subtype = output_format(path)
    try:
        files.make_folder(path.parent)
        with (
            files.atomic_write(path, durable=False) as temp,
            soundfile.SoundFile(libsndfile_path(temp), "w", sample_rate, channels, subtype, format=file_format) as file,
        ):
            for block in blocks:
                data = _to_pcm16(block) if subtype == "PCM_16" else block.clip(-1, 1)
                for start in range(0, len(data), BLOCK):  # The Vorbis encoder overflows its stack on long blocks.
                    file.write(data[start : start + BLOCK])
    except FileInUse as cause:
        raise DataError(f"{path} cannot be written: {cause}") from cause
    except (OSError, soundfile.SoundFileError) as cause:
        raise DataError(f"{path} cannot be written: {cause}. Check the folder and the free space.") from cause


def wav_bytes(samples: Samples, sample_rate: int) -> bytes:
    """The bytes of a 16-bit WAV file. Samples beyond ±1 are clipped."""
    stream = io.BytesIO()
    soundfile.write(stream, _to_pcm16(samples), sample_rate, "PCM_16", format="WAV")
    return stream.getvalue()


def _to_pcm16(samples: Samples) -> NDArray[np.int16]:
    return np.asarray(np.rint(samples.clip(-1, 1) * 32768).clip(max=32767), np.int16)
