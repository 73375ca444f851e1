"""Using a trained codec: for tokens in Python, and for files."""

import tempfile
import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dalsegno import files, warm_start
from dalsegno.audio import decoding, encoding
from dalsegno.data.clips import Clip
from dalsegno.errors import ConfigError, DataError, FileInUse, format_list, require_int
from dalsegno.recipes.codec import bitstream, evaluation
from dalsegno.recipes.codec.config import CodecConfig
from dalsegno.recipes.codec.model import CodecAutoencoder
from dalsegno.recipes.common import outputs

_MAX_AMPLITUDE = 100  # Floats may pass full scale, but 16-bit integers that were only cast to floats pass it by far.
_MAX_SAMPLES = dict.fromkeys((".wav", ".aiff"), 2**31 - 64)  # Their headers count bytes in 32 bits.
_FORMAT_RATES: dict[str, Container[int]] = {
    ".mp3": (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000),
    ".ogg": range(200_001),  # Above that, the Vorbis encoder crashes the process.
}


class Codec:
    """A trained codec, which turns waves into integer tokens and `.dsc` files, and back.

    `kbps` always means the highest of `rates` that is no more than it. The default is the highest.

    Attributes:
        sample_rate: The model's own.
        frame_rate: Tokens a second from each codebook.
        codebook_size: Tokens are below this.
        rates: In kbit/s, with one codebook, two and so on.
    """

    def __init__(
        self, config: CodecConfig, weights: Mapping[str, Any], metadata: Mapping[str, Any], device: torch.device
    ) -> None:
        self.sample_rate, self.rates, self.codebook_size = config.sample_rate, config.rates, config.quantizer.size
        self.frame_rate = config.sample_rate / config.samples_per_token
        model = CodecAutoencoder(config)
        self._config, self._model = config, model
        warm_start(model, weights)
        self._token_format = bitstream.TokenFormat(
            model.fingerprint(), self.sample_rate, model.hop_length, len(self.rates), config.quantizer.bits
        )
        model.to(device).eval()

    def encode(self, wave: Tensor | NDArray[Any], sample_rate: int, *, kbps: float | None = None) -> Tensor:
        """Return a wave's tokens, as int64 `[codebooks, frames]` on the CPU.

        Args:
            wave: Mono float samples, `[samples]`.
            sample_rate: The wave's sample rate in Hz, which need not be the model's.
            kbps: The highest bit rate to use, in kbit/s. The default is the model's highest.
        """
        wave = _to_tensor(wave)
        if wave.ndim != 1 or not len(wave) or not wave.is_floating_point():
            raise DataError(
                f"A codec encodes mono floats [samples] in [-1, 1], not {wave.dtype} {list(wave.shape)}. "
                "dalsegno.audio.load gives those."
            )
        blocks = (_validate_block(block.to("cpu", torch.float32), "The wave") for block in wave.split(decoding.BLOCK))
        rate, codebooks = _validate_rate(sample_rate, "The wave"), self._codebooks_for(kbps)
        return torch.cat(list(self._model.encode_blocks(blocks, rate, codebooks)), 1)

    def decode(
        self, tokens: Tensor | NDArray[Any], sample_rate: int | None = None, *, length: int | None = None
    ) -> Tensor:
        """Return the wave `[samples]` that tokens stand for, on the CPU.

        Args:
            tokens: Integers `[codebooks, frames]`, of all codebooks or of the first few.
            sample_rate: The result's sample rate in Hz. The default is the model's own.
            length: The original's number of samples at that rate. Without it, the wave runs to the last frame's end.
        """
        tokens, max_codebooks = _to_tensor(tokens), len(self.rates)
        is_integer = not (tokens.is_floating_point() or tokens.is_complex() or tokens.dtype == torch.bool)
        if tokens.ndim != 2 or not tokens.numel() or len(tokens) > max_codebooks or not is_integer:
            raise DataError(
                f"This codec decodes integers [codebooks, frames] with 1 to {max_codebooks} codebooks, "
                f"not {tokens.dtype} {list(tokens.shape)}."
            )
        tokens = tokens.long()
        low, high = int(tokens.min()), int(tokens.max())
        if low < 0 or high >= self.codebook_size:
            raise DataError(
                f"This codec's tokens lie from 0 to {self.codebook_size - 1}, not {low if low < 0 else high}."
            )
        rate = self.sample_rate if sample_rate is None else _validate_rate(sample_rate, "The wave")
        covered = -(-tokens.shape[1] * self._model.hop_length * rate // self.sample_rate)
        length = covered if length is None else require_int(length, "length")
        if length > covered:
            raise DataError(f"The tokens cover {covered:,} samples at {rate} Hz, not {length:,}. Check sample_rate.")
        return torch.cat(list(self._model.decode_blocks([tokens], rate, length)))

    def tokens(self, path: files.StrPath, *, kbps: float | None = None) -> Tensor:
        """Return a file's tokens, as `encode` does for a wave.

        Args:
            path: A recording, which need not fit in memory, or a `.dsc` file.
            kbps: The highest bit rate to use, in kbit/s. The default is the model's highest.
        """
        with self._open_coded(Path(path), self._codebooks_for(kbps)) as contents:
            return torch.cat(list(contents.tokens), 1)

    def generate(self, source: files.StrPath, out: files.StrPath, *, kbps: float | None = None) -> list[Path]:
        """Encode or decode files, as `dalsegno generate` does, and return the paths that were written.

        Args:
            source: A recording, a `.dsc` file, or a folder of those.
            out: The file to write, whose ending chooses between `.dsc` and audio. In a folder, each recording is
                encoded and each `.dsc` file is decoded.
            kbps: The highest bit rate to use, in kbit/s. The default is the model's highest.
        """

        def suffix(path: Path) -> str:
            return ".wav" if _is_coded(path) else bitstream.SUFFIX

        max_codebooks = self._codebooks_for(kbps)
        jobs = outputs.pair_with_outputs(Path(source), Path(out), {*decoding.SUFFIXES, bitstream.SUFFIX}, suffix)
        return outputs.convert_all(jobs, lambda path, target: self._convert(path, target, max_codebooks))

    def evaluate(self, clips: Sequence[Clip], *, kbps: float | None = None) -> dict[str, Any]:
        """Encode and decode clips, and return the metrics that `dalsegno evaluate` prints.

        Args:
            clips: The recordings to measure on.
            kbps: The highest bit rate to measure, at which the quality is judged. The default is the model's highest.
        """
        return evaluation.evaluate_codec(
            self._model, self._token_format, self._config, clips, self._codebooks_for(kbps)
        )

    def _codebooks_for(self, kbps: float | None) -> int:
        if not (count := sum(kbps is None or rate <= kbps for rate in self.rates)):
            offered = format_list((f"{rate:g}" for rate in self.rates), limit=32)
            raise ConfigError(f"This codec cannot go as low as {kbps:g} kbit/s. Its rates are {offered}.")
        return count

    def _convert(self, path: Path, target: Path, max_codebooks: int) -> None:
        if not _is_coded(target):
            try:
                encoding.output_format(target)
            except DataError as error:
                raise DataError(f"{error} Or end it in {bitstream.SUFFIX}, for the coded file.") from None
        with self._open_coded(path, max_codebooks) as (rate, samples, count, tokens):
            if _is_coded(target):
                files.make_folder(target.parent)
                with files.atomic_write(target) as draft, draft.open("wb") as file:
                    bitstream.write(
                        file, self._token_format, tokens, codebooks=count, sample_rate=rate, samples=lambda: samples
                    )
            elif samples > _MAX_SAMPLES.get(target.suffix.lower(), samples):
                raise DataError(f"{path} has {samples:,} samples, more than {target} can hold. End that in .flac.")
            elif rate not in _FORMAT_RATES.get(target.suffix.lower(), [rate]):
                raise DataError(f"{path} has a rate of {rate:,} Hz, which {target} cannot have. End that in .flac.")
            else:
                encoding.write_blocks(
                    target, (wave.numpy() for wave in self._model.decode_blocks(tokens, rate, samples)), rate
                )

    @contextmanager
    def _open_coded(self, path: Path, max_codebooks: int) -> Iterator[bitstream.CodedAudio]:
        """The contents of a coded file, or of the one that a recording gives, with at most so many codebooks."""
        try:
            with path.open("rb") if _is_coded(path) else tempfile.TemporaryFile() as file:
                if not _is_coded(path):
                    self._encode_file(path, file, max_codebooks)
                rate, samples, count, tokens = bitstream.read(file, self._token_format, path)
                yield bitstream.CodedAudio(
                    rate, samples, min(count, max_codebooks), (block[:max_codebooks] for block in tokens)
                )
        except FileInUse as cause:
            raise DataError(f"{path} cannot be converted: {cause}") from cause
        except OSError as cause:
            raise DataError(
                f"{path} cannot be converted: {cause}. Check the paths, their permissions and the free space."
            ) from cause

    def _encode_file(self, path: Path, file: BinaryIO, codebooks: int) -> None:
        samples = 0

        def blocks() -> Iterator[Tensor]:
            nonlocal samples
            for block in stream.blocks():
                samples += len(block)
                yield _validate_block(torch.from_numpy(decoding.downmix(block)), path)

        with decoding.open_audio(path) as stream:
            rate = _validate_rate(stream.sample_rate, path)
            if stream.channels > 1:
                warnings.warn(f"{path} has {stream.channels} channels, which are mixed into one.", stacklevel=2)
            tokens = self._model.encode_blocks(blocks(), rate, codebooks)
            bitstream.write(
                file, self._token_format, tokens, codebooks=codebooks, sample_rate=rate, samples=lambda: samples
            )


def _is_coded(path: Path) -> bool:
    return path.suffix.lower() == bitstream.SUFFIX


def _to_tensor(values: Tensor | NDArray[Any]) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    if (array := np.asarray(values)).dtype.kind not in "biufc":
        raise DataError(f"A tensor or an array is needed, not {type(values).__name__}. For a file, use tokens(path).")
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))


def _validate_rate(sample_rate: int, name: object) -> int:
    rates = bitstream.SAMPLE_RATES
    if (rate := require_int(sample_rate, "sample_rate")) not in rates:
        raise DataError(f"{name} has a rate of {rate:,} Hz. Resample it to between {rates[0]:,} and {rates[-1]:,} Hz.")
    return rate


def _validate_block(block: Tensor, name: object) -> Tensor:
    if not (peak := float(block.abs().max())) <= _MAX_AMPLITUDE:
        raise DataError(f"{name} reaches {peak:g}, and full scale is 1. Divide 16-bit samples by 32768; remove NaN.")
    return block
