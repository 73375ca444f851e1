"""Using a trained vocoder: on recordings, on stored spectrograms, and measuring it."""

import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dalsegno import audio
from dalsegno.audio import decoding, encoding
from dalsegno.audio.mel import log_factor
from dalsegno.data.clips import Clip
from dalsegno.errors import DataError
from dalsegno.recipes import excerpts, outputs
from dalsegno.recipes.scores import Mean, stoi
from dalsegno.recipes.vocoder import model
from dalsegno.recipes.vocoder.config import VocoderConfig
from dalsegno.run.warm import warm_start


def mel_of(transform: audio.MelTransform, wave: Tensor) -> Tensor:
    """A spectrogram whose frames cover the whole wave, also its last, incomplete hop."""
    if transform.mel.padding == "same":
        wave = functional.pad(wave, (0, -len(wave) % transform.mel.hop_length))
    result: Tensor = transform(wave.to(transform.window.device))
    return result


class Vocoder:
    """A generator with its mel definition."""

    def __init__(
        self, config: VocoderConfig, weights: Mapping[str, Any], conventions: Mapping[str, Any], device: torch.device
    ) -> None:
        self.mel = config.mel
        self._to_mel = audio.MelTransform(config.mel)
        self._generator = model.build_generator(config)
        warm_start(self._generator, weights)
        self._generator.to(device).eval()

    def synthesise(self, log_mel: Tensor) -> Tensor:
        """The wave for a log-mel `[n_mels, frames]` of the definition `mel`, on the CPU, in bounded memory."""
        if log_mel.ndim != 2 or len(log_mel) != self.mel.n_mels or not log_mel.numel():
            raise DataError(f"This vocoder takes a log-mel of [{self.mel.n_mels}, frames], not {list(log_mel.shape)}.")
        return model.synthesise(self._generator, log_mel.float())

    def generate(self, source: str, out: Path) -> list[Path]:
        """Resynthesise a recording, voice a `.npy` log-mel, or do so for each file in a folder."""

        def convert(path: Path, target: Path) -> None:
            encoding.written_as(target)
            if path.suffix.lower() == ".npy":
                wave = self.synthesise(self._stored_mel(path))
            else:
                real, _ = audio.load(path, self.mel.sample_rate)
                wave = self.synthesise(mel_of(self._to_mel, real))[: len(real)]
            audio.save(target, wave, self.mel.sample_rate)

        return outputs.converted(outputs.pairs(Path(source), Path(out), {*decoding.SUFFIXES, ".npy"}, ".wav"), convert)

    def evaluate(self, clips: Sequence[Clip]) -> dict[str, Any]:
        """STOI, averaged over clips, and the mean absolute error of natural-log mels; both also for Griffin-Lim."""
        scores = {name: (Mean(), Mean()) for name in ("model", "griffin_lim")}
        seconds, pieces = 0.0, 0
        for real in excerpts.pieces(clips, self.mel.sample_rate):
            target = mel_of(self._to_mel, real)
            seconds, pieces = seconds + len(real) / self.mel.sample_rate, pieces + 1
            waves = model.synthesise(self._generator, target), audio.griffin_lim(target, self.mel)
            for (intelligibility, error), wave in zip(scores.values(), waves, strict=True):
                wave = wave[: len(real)].clamp(-1, 1)  # As it would be saved.
                intelligibility.add(stoi(real, wave, self.mel.sample_rate))
                difference = (mel_of(self._to_mel, wave) - target).abs().mean().item() / log_factor(self.mel)
                error.add(difference, target.shape[-1])
        if unscored := pieces - int(scores["model"][0].weight):
            warnings.warn(
                f"STOI leaves out {unscored} of {pieces} clips, which hold under 0.4 s of sound.", stacklevel=2
            )
        figures = {name: {"stoi": pair[0].value, "mel_error": pair[1].value} for name, pair in scores.items()}
        return {"clips": len(clips), "seconds": round(seconds, 2), **figures.pop("model"), **figures}

    def _stored_mel(self, path: Path) -> Tensor:
        try:
            array = np.lib.format.open_memmap(path, "r")  # It refuses pickles, and shapes that the file cannot hold.
        except Exception as error:  # NumPy's header parser lets several kinds through.
            raise DataError(f"{path} is not a NumPy array of numbers ({error}). Write it with numpy.save.") from error
        bands, shape = self.mel.n_mels, list(array.shape)
        values = array[0] if array.ndim == 3 and len(array) == 1 else array
        if values.ndim != 2 or bands not in values.shape or not values.size or values.dtype.kind != "f":
            raise DataError(
                f"{path} is {array.dtype} {shape}, and this vocoder takes floats of shape [{bands}, frames]."
            )
        log_mel = torch.from_numpy(np.array(values if len(values) == bands else values.T, np.float32))
        if not log_mel.isfinite().all():
            raise DataError(
                f"{path} holds NaN or infinity. Clamp the mel to at least {self.mel.floor} before its logarithm."
            )
        low, high = (
            math.log(level) * log_factor(self.mel) for level in (self.mel.floor, self.mel.n_fft**self.mel.power)
        )
        least, most = log_mel.min().item(), log_mel.max().item()
        if least < low - (high - low) / 4 or most > high or least >= 0:
            warnings.warn(
                f"{path} has values from {least:.3g} to {most:.3g}, and this vocoder's {self.mel.log} mels lie from "
                f"{low:.3g} to {high:.3g}. Check its definition against 'mel' in the run's config.yaml.",
                stacklevel=2,
            )
        return log_mel
