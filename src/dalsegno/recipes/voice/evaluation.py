"""Measuring a voice: how each stage rebuilds a clip, follows a pitch, and turns one speaker into another."""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import NDArray
from torch import Tensor

from dalsegno import audio, progress
from dalsegno.audio.mel import log_factor
from dalsegno.data.clips import Clip
from dalsegno.errors import DataError, listing
from dalsegno.recipes import recognition
from dalsegno.recipes.scores import Mean, stoi
from dalsegno.recipes.voice import rendering
from dalsegno.recipes.voice.config import VoiceConfig
from dalsegno.recipes.voice.dataset import pieces, speaker_of
from dalsegno.recipes.voice.features import Analyser, Features
from dalsegno.recipes.voice.model import Voice
from dalsegno.recipes.voicing import Vocoder
from dalsegno.text.frontend import language_of

_PIECE_SECONDS = 30
_TRANSPOSES = {"pitch_down": -5, "pitch": 0, "pitch_up": 5}
_COLUMNS = ("mel_error", "mel_detail", "stoi", *_TRANSPOSES, "speaker_accuracy", "word_error")


class SpeakerClassifier:
    """A linear discriminant on the mean and spread of a clip's cepstra. It hears neither level nor a single frame."""

    def __init__(self, mel: audio.Mel, clips: Sequence[Clip]) -> None:
        self._to_mel = audio.MelTransform(mel)
        self.names = sorted({speaker_of(clip) for clip in clips})
        points = np.stack([self._point(clip.load(mel.sample_rate)) for clip in clips])
        labels = np.array([self.names.index(speaker_of(clip)) for clip in clips])
        self._means = np.stack([points[labels == label].mean(0) for label in range(len(self.names))])
        scatter = np.cov((points - self._means[labels]).T)
        self._precision = np.linalg.inv((scatter + np.diag(points.var(0) + 1e-6)) / 2)  # Shrunk, as clips may be few.

    def __call__(self, wave: Tensor) -> str:
        gaps = self._means - self._point(wave)
        return self.names[int(((gaps @ self._precision) * gaps).sum(1).argmin())]

    def _point(self, wave: Tensor) -> NDArray[np.float64]:
        bands = self._to_mel(wave / wave.std(correction=0).clamp_min(1e-6)) / log_factor(self._to_mel.mel)
        cepstra = scipy.fft.dct(bands.T.clamp_min(-5).double().numpy(), norm="ortho")[:, 1:20]
        return np.concatenate([cepstra.mean(0), cepstra.std(0)])


class Evaluation:
    """The figures of one model, with or without a vocoder and a recogniser."""

    def __init__(
        self,
        config: VoiceConfig,
        voice: Voice,
        conventions: Mapping[str, Any],
        vocoder: Vocoder | None,
        whisper: str | None,
    ) -> None:
        self._config, self._voice, self._vocoder, self._whisper = config, voice, vocoder, whisper
        self._speakers: list[str] = list(conventions["speakers"])
        self._middles = [middle for _, middle, _ in conventions["pitch"]]
        self._to_mel = audio.MelTransform(config.mel)
        self._scores: dict[str, dict[str, Mean]] = defaultdict(lambda: defaultdict(Mean))
        self._recognisers: dict[str, recognition.Recogniser] = {}

    def __call__(self, clips: Sequence[Clip], analyse: Analyser) -> dict[str, Any]:
        """A row for each stage, and above them the figures of what `generate` would write."""
        parts = pieces(clips, warnings.warn, _PIECE_SECONDS)
        if self._whisper and not any(part.text for part in parts):
            raise DataError(f"--whisper needs clips of up to {_PIECE_SECONDS} s with text. Name some with --data.")
        if len(self._speakers) > 1 and (strangers := sorted({*map(speaker_of, parts)} - {*self._speakers})):
            warnings.warn(f"{listing(strangers)}: not in this voice, so rebuilt as {self._speakers[0]}.", stacklevel=2)
        targets = [name for name in self._speakers if any(speaker_of(part) == name for part in parts)]
        judge = SpeakerClassifier(self._config.mel, parts) if len(targets) > 1 else None
        for number, part in enumerate(progress.counted(parts, len(parts), "Evaluating")):
            real = part.load(self._config.mel.sample_rate)
            features = analyse(real)
            own = self._speakers.index(speaker_of(part)) if speaker_of(part) in self._speakers else 0
            waves = self._rebuilt(real, features, own)
            if judge:
                others = [name for name in targets if name != speaker_of(part)]
                waves = self._converted(real, features, own, others[number % len(others)], judge)
            if self._whisper and part.text:
                self._recognised(self._whisper, part.text, {"real": real, **waves})
        real_errors = self._scores.pop("real", {}).get("word_error")
        rows = [{"stage": stage} | {key: row[key].value for key in _COLUMNS} for stage, row in self._scores.items()]
        final = rows[-1] if self._vocoder else rows[0]
        return {
            "clips": len(clips),
            "seconds": round(sum(part.seconds for part in parts), 2),
            **{key: final[key] for key in _COLUMNS},
            "word_error_real": real_errors and real_errors.value,
            "stages": rows,
        }

    def _rebuilt(self, real: Tensor, features: Features, speaker: int) -> dict[str, Tensor]:
        mel, frames, limits = self._config.mel, len(features.hertz), self._config.pitch.model_dump()
        target = rendering.mel_of(self._to_mel, real, frames)
        waves = self._waves(features, speaker, len(real))
        mels = {stage: rendering.mel_of(self._to_mel, wave, frames) for stage, wave in waves.items()}
        if self._voice.refiner:
            rough = mels["synthesiser"]
            mels = {"synthesiser": rough, "refiner": rendering.refine(self._voice, rough, features, speaker)} | mels
        for stage, made in mels.items():
            self._scores[stage]["mel_error"].add((made - target).abs().mean().item() / log_factor(mel), frames)
            if change := target.diff().abs().sum().item():
                self._scores[stage]["mel_detail"].add(made.diff().abs().sum().item() / change, change)
        for stage, wave in waves.items():
            self._scores[stage]["stoi"].add(stoi(real, wave, mel.sample_rate))
        for key, semitones in _TRANSPOSES.items() if (voiced := features.voiced > 0).any() else ():
            asked = features.transposed(semitones)
            for stage, wave in (self._waves(asked, speaker, len(real)) if semitones else waves).items():
                heard = audio.pitch(wave, mel.sample_rate, mel.hop_length, **limits)
                right = heard.voiced & (1200 * (heard.hertz / asked.hertz).log2().abs() <= 50)
                self._scores[stage][key].add(right[voiced].float().mean().item(), int(voiced.sum()))
        return waves

    def _converted(
        self, real: Tensor, features: Features, own: int, target: str, judge: SpeakerClassifier
    ) -> dict[str, Tensor]:
        speaker = self._speakers.index(target)
        features = features.transposed(12 * math.log2(self._middles[speaker] / self._middles[own]))
        waves = self._waves(features, speaker, len(real))
        for stage, wave in waves.items():
            self._scores[stage]["speaker_accuracy"].add(judge(wave) == target)
        return waves

    def _recognised(self, model: str, text: str, waves: Mapping[str, Tensor]) -> None:
        language = language_of(text)
        if language not in self._recognisers:
            self._recognisers[language] = recognition.Recogniser(language, model)
        heard = self._recognisers[language].transcribe(list(waves.values()), self._config.mel.sample_rate)
        for stage, each in zip(waves, heard, strict=True):
            errors = recognition.compare(text, each, language)
            self._scores[stage]["word_error"].add(errors.rate, errors.words)

    def _waves(self, features: Features, speaker: int, length: int) -> dict[str, Tensor]:
        waves = {"synthesiser": rendering.synthesise(self._voice, features, speaker)[:length]}
        if self._vocoder:
            rough = rendering.mel_of(self._to_mel, waves["synthesiser"], len(features.hertz))
            waves["synthesiser+vocoder"] = self._vocoder.synthesise(rough)[:length]
            if self._voice.refiner:
                refined = rendering.refine(self._voice, rough, features, speaker)
                waves["refiner+vocoder"] = self._vocoder.synthesise(refined)[:length]
        return waves
