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

from dalsegno import files
from dalsegno.audio import decoding, encoding
from dalsegno.data.clips import Clip
from dalsegno.errors import ConfigError, DataError, listing, whole_number
from dalsegno.recipes import outputs
from dalsegno.recipes.codec import bitstream, measuring
from dalsegno.recipes.codec.config import CodecConfig
from dalsegno.recipes.codec.model import Autoencoder
from dalsegno.run.warm import warm_start

_LOUDEST = 100  # Floats may pass full scale, but 16-bit integers that were only cast to floats pass it by far.
_LONGEST = dict.fromkeys((".wav", ".aiff"), 2**31 - 64)  # Their headers count bytes in 32 bits.
_RATES: dict[str, Container[int]] = {
    ".mp3": (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000),
    ".ogg": range(200_001),  # Above that, the Vorbis encoder crashes the process.
}


class Codec:
    """Waves to integer tokens and to `.dsc` files, and back.

    `kbps` always means the highest of `rates` that is no more than it. The default is the highest.

    Attributes:
        sample_rate: The model's own.
        frame_rate: Tokens a second from each codebook.
        codebook_size: Tokens are below this.
        rates: In kbit/s, with one codebook, two and so on.
    """

    def __init__(
        self, config: CodecConfig, weights: Mapping[str, Any], conventions: Mapping[str, Any], device: torch.device
    ) -> None:
        self.sample_rate, self.rates, self.codebook_size = config.sample_rate, config.rates, config.quantizer.size
        self.frame_rate = config.sample_rate / config.network.hop_length
        self._config, self._model = config, (model := Autoencoder(config))
        warm_start(model, weights)
        self._layout = bitstream.Layout(
            model.fingerprint(), self.sample_rate, model.hop_length, len(self.rates), config.quantizer.bits
        )
        model.to(device).eval()

    def encode(self, wave: Tensor | NDArray[Any], sample_rate: int, *, kbps: float | None = None) -> Tensor:
        """The tokens for a mono wave `[samples]` at any rate: int64 `[codebooks, frames]`, on the CPU."""
        wave = _tensor(wave)
        if wave.ndim != 1 or not len(wave) or not wave.is_floating_point():
            raise DataError(
                f"A codec encodes mono floats [samples] in [-1, 1], not {wave.dtype} {list(wave.shape)}. "
                "dalsegno.audio.load gives those."
            )
        blocks = (_checked_block(block.to("cpu", torch.float32), "The wave") for block in wave.split(decoding.BLOCK))
        rate, codebooks = _checked_rate(sample_rate, "The wave"), self._codebooks(kbps)
        return torch.cat(list(self._model.tokens(blocks, rate, codebooks)), 1)

    def decode(
        self, tokens: Tensor | NDArray[Any], sample_rate: int | None = None, *, length: int | None = None
    ) -> Tensor:
        """The wave `[samples]` for the tokens of any number of leading codebooks, on the CPU.

        Args:
            sample_rate: Of the result. The default is the model's own.
            length: The original's number of samples at that rate. Without it, the wave runs to the last frame's end.
        """
        tokens, most = _tensor(tokens), len(self.rates)
        whole = not (tokens.is_floating_point() or tokens.is_complex() or tokens.dtype == torch.bool)
        if tokens.ndim != 2 or not tokens.numel() or len(tokens) > most or not whole:
            raise DataError(
                f"This codec decodes integers [codebooks, frames] with 1 to {most} codebooks, "
                f"not {tokens.dtype} {list(tokens.shape)}."
            )
        tokens = tokens.long()
        if (low := int(tokens.min())) < 0 or (high := int(tokens.max())) >= self.codebook_size:
            raise DataError(
                f"This codec's tokens lie from 0 to {self.codebook_size - 1}, not {low if low < 0 else high}."
            )
        rate = self.sample_rate if sample_rate is None else _checked_rate(sample_rate, "The wave")
        covered = -(-tokens.shape[1] * self._model.hop_length * rate // self.sample_rate)
        length = covered if length is None else whole_number(length, "length")
        if length > covered:
            raise DataError(f"The tokens cover {covered:,} samples at {rate} Hz, not {length:,}. Check sample_rate.")
        return torch.cat(list(self._model.waves([tokens], rate, length)))

    def tokens(self, path: files.StrPath, *, kbps: float | None = None) -> Tensor:
        """As `encode`, for a recording that need not fit in memory, or for a `.dsc` file."""
        with self._contents(Path(path), self._codebooks(kbps)) as contents:
            return torch.cat(list(contents.tokens), 1)

    def generate(self, source: files.StrPath, out: files.StrPath, *, kbps: float | None = None) -> list[Path]:
        """Turn a recording or a `.dsc` file into the kind of file that `out` names. Returns what was written.

        If `out` is a folder, each recording is encoded and each `.dsc` file is decoded. A recording is
        replaced only if `out` itself names it, since one with a `.dsc` file's name is likely to be the original.
        """

        def suffix(path: Path) -> str:
            return ".wav" if _is_coded(path) else bitstream.SUFFIX

        def convert(path: Path, target: Path) -> None:
            if target != Path(out) and not _is_coded(target) and target.exists():
                raise DataError(
                    f"{target} exists, and may be the original of {path}. Choose another folder, or remove that file."
                )
            self._convert(path, target, most)

        most = self._codebooks(kbps)
        jobs = outputs.pairs(Path(source), Path(out), {*decoding.SUFFIXES, bitstream.SUFFIX}, suffix)
        return outputs.converted(jobs, convert)

    def evaluate(self, clips: Sequence[Clip]) -> dict[str, Any]:
        """The figures of `dalsegno evaluate`."""
        return measuring.measure(self._model, self._layout, self._config, clips)

    def _codebooks(self, kbps: float | None) -> int:
        if not (count := sum(kbps is None or rate <= kbps for rate in self.rates)):
            offered = listing((f"{rate:g}" for rate in self.rates), limit=32)
            raise ConfigError(f"This codec cannot go as low as {kbps:g} kbit/s. Its rates are {offered}.")
        return count

    def _convert(self, path: Path, target: Path, most: int) -> None:
        if not _is_coded(target):
            try:
                encoding.written_as(target)
            except DataError as error:
                raise DataError(f"{error} Or end it in {bitstream.SUFFIX}, for the coded file.") from None
        with self._contents(path, most) as (rate, samples, count, tokens):
            if _is_coded(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                with files.replacing(target) as draft, draft.open("wb") as file:
                    bitstream.write(
                        file, self._layout, tokens, codebooks=count, sample_rate=rate, samples=lambda: samples
                    )
            elif samples > _LONGEST.get(target.suffix.lower(), samples):
                raise DataError(f"{path} has {samples:,} samples, more than {target} can hold. End that in .flac.")
            elif rate not in _RATES.get(target.suffix.lower(), [rate]):
                raise DataError(f"{path} has a rate of {rate:,} Hz, which {target} cannot have. End that in .flac.")
            else:
                encoding.write_blocks(target, (wave.numpy() for wave in self._model.waves(tokens, rate, samples)), rate)

    @contextmanager
    def _contents(self, path: Path, most: int) -> Iterator[bitstream.Contents]:
        """Of a coded file, or of the one that a recording gives, with at most so many codebooks."""
        try:
            with path.open("rb") if _is_coded(path) else tempfile.TemporaryFile() as file:
                if not _is_coded(path):
                    self._pack(path, file, most)
                rate, samples, count, tokens = bitstream.read(file, self._layout, path)
                yield bitstream.Contents(rate, samples, min(count, most), (block[:most] for block in tokens))
        except OSError as cause:
            raise DataError(
                f"{path} cannot be converted: {cause}. Check the paths, their permissions and the free space."
            ) from cause

    def _pack(self, path: Path, file: BinaryIO, codebooks: int) -> None:
        samples = 0

        def blocks() -> Iterator[Tensor]:
            nonlocal samples
            for block in stream.blocks():
                samples += len(block)
                yield _checked_block(torch.from_numpy(decoding.downmix(block)), path)

        with decoding.opened(path) as stream:
            rate = _checked_rate(stream.sample_rate, path)
            if stream.channels > 1:
                warnings.warn(f"{path} has {stream.channels} channels, which are mixed into one.", stacklevel=2)
            tokens = self._model.tokens(blocks(), rate, codebooks)
            bitstream.write(file, self._layout, tokens, codebooks=codebooks, sample_rate=rate, samples=lambda: samples)


def _is_coded(path: Path) -> bool:
    return path.suffix.lower() == bitstream.SUFFIX


def _tensor(values: Tensor | NDArray[Any]) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    if (array := np.asarray(values)).dtype.kind not in "biufc":
        raise DataError(f"A tensor or an array is needed, not {type(values).__name__}. For a file, use tokens(path).")
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))


def _checked_rate(sample_rate: int, name: object) -> int:
    rates = bitstream.SAMPLE_RATES
    if (rate := whole_number(sample_rate, "sample_rate")) not in rates:
        raise DataError(f"{name} has a rate of {rate:,} Hz. Resample it to between {rates[0]:,} and {rates[-1]:,} Hz.")
    return rate


def _checked_block(block: Tensor, name: object) -> Tensor:
    if not (peak := float(block.abs().max())) <= _LOUDEST:
        raise DataError(f"{name} reaches {peak:g}, and full scale is 1. Divide 16-bit samples by 32768; remove NaN.")
    return block
