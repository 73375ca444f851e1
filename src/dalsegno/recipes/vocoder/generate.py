"""Using a trained vocoder: on recordings, on stored spectrograms, and measuring it."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dalsegno import audio, warm_start
from dalsegno.audio import decoding, encoding
from dalsegno.audio.mel import log_factor
from dalsegno.data.clips import Clip
from dalsegno.errors import DataError
from dalsegno.recipes.common import outputs, quality, streams, validation
from dalsegno.recipes.common.metrics import WeightedMean, stoi
from dalsegno.recipes.vocoder import model
from dalsegno.recipes.vocoder.config import VocoderConfig
from dalsegno.recipes.vocoder.mel_files import read_mel_blocks
from dalsegno.recipes.vocoder.recordings import covering_mel, covering_mel_blocks, read_wave_blocks


class Vocoder:
    """A trained vocoder, which turns log-mel spectrograms into sound.

    Attributes:
        mel: The settings of the spectrograms that it takes, with its sample rate.
    """

    def __init__(
        self, config: VocoderConfig, weights: Mapping[str, Any], metadata: Mapping[str, Any], device: torch.device
    ) -> None:
        self.mel = config.mel
        self._to_mel = audio.MelTransform(config.mel)
        self._generator = model.build_generator(config)
        warm_start(self._generator, weights)
        self._generator.to(device).eval()

    def synthesise(self, log_mel: Tensor) -> Tensor:
        """Return the wave for a spectrogram of any length, on the CPU.

        Args:
            log_mel: A log-mel `[n_mels, frames]` with the settings of `mel`.
        """
        if log_mel.ndim != 2 or len(log_mel) != self.mel.n_mels or not log_mel.numel():
            raise DataError(f"This vocoder takes a log-mel of [{self.mel.n_mels}, frames], not {list(log_mel.shape)}.")
        return model.synthesize(self._generator, log_mel.float())

    def synthesize(self, log_mel: Tensor) -> Tensor:
        """Do the same as `synthesise`.

        Args:
            log_mel: A log-mel `[n_mels, frames]` with the settings of `mel`.
        """
        return self.synthesise(log_mel)

    def generate(self, source: str, out: Path) -> list[Path]:
        """Synthesize audio files, as `dalsegno generate` does, and return the paths that were written.

        Args:
            source: A recording to rebuild from its spectrogram, a `.npy` file with a log-mel, or a folder of those.
            out: The audio file or the folder to write.
        """

        def convert(path: Path, target: Path) -> None:
            encoding.output_format(target)
            if path.suffix.lower() == ".npy":
                wave = model.synthesize_blocks(self._generator, read_mel_blocks(path, self._to_mel))
            else:
                real, length = read_wave_blocks(path, self.mel.sample_rate)
                log_mel = covering_mel_blocks(self._to_mel, real)
                wave = streams.truncate(model.synthesize_blocks(self._generator, log_mel), length)
            encoding.write_blocks(target, _to_samples(wave, target), self.mel.sample_rate)

        return outputs.convert_all(
            outputs.pair_with_outputs(Path(source), Path(out), {*decoding.SUFFIXES, ".npy"}, ".wav"), convert
        )

    def evaluate(self, clips: Sequence[Clip]) -> dict[str, Any]:
        """Return the predicted quality, STOI and the mean absolute error of natural-log mels, beside Griffin-Lim's.

        Args:
            clips: The recordings to measure on.
        """
        judge = quality.evaluation_judge()
        meters = {
            name: quality.QualityMeter(judge, self.mel.sample_rate) for name in ("model", "griffin_lim", "recordings")
        }
        scores = {name: (WeightedMean(), WeightedMean()) for name in ("model", "griffin_lim")}
        seconds, chunks = 0.0, 0
        for real in validation.load_in_chunks(clips, self.mel.sample_rate):
            target = covering_mel(self._to_mel, real)
            seconds, chunks = seconds + len(real) / self.mel.sample_rate, chunks + 1
            waves = model.synthesize(self._generator, target), audio.griffin_lim(target, self.mel)
            meters["recordings"].add(real)
            for (name, (intelligibility, error)), wave in zip(scores.items(), waves, strict=True):
                wave = wave[: len(real)].clamp(-1, 1)  # As it would be saved.
                meters[name].add(wave)
                intelligibility.add(stoi(real, wave, self.mel.sample_rate))
                difference = (covering_mel(self._to_mel, wave) - target).abs().mean().item() / log_factor(self.mel)
                error.add(difference, target.shape[-1])
        if unscored := chunks - int(scores["model"][0].weight):
            warnings.warn(
                f"STOI leaves out {unscored} of {chunks} clips, which hold under 0.4 s of sound.", stacklevel=2
            )
        metrics = {name: {"quality": meter.finish()} for name, meter in meters.items()}
        for name, (intelligibility, error) in scores.items():
            metrics[name] |= {"stoi": intelligibility.value, "mel_error": error.value}
        return {"clips": len(clips), "seconds": round(seconds, 2), **metrics.pop("model"), **metrics}


def _to_samples(wave: Iterable[Tensor], target: Path) -> Iterator[decoding.Samples]:
    for block in wave:
        if block.isnan().any():
            raise DataError(f"{target}: the wave holds NaN, so it was not written. Check the model that made it.")
        yield block.numpy()
