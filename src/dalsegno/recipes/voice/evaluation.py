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
from dalsegno.errors import DataError, format_list
from dalsegno.recipes.common import asr, quality
from dalsegno.recipes.common.metrics import WeightedMean, stoi
from dalsegno.recipes.common.vocoding import MelVocoder
from dalsegno.recipes.voice import inference
from dalsegno.recipes.voice.config import VoiceConfig
from dalsegno.recipes.voice.dataset import speaker_of, split_long_clips
from dalsegno.recipes.voice.features import FeatureExtractor, FrameFeatures
from dalsegno.recipes.voice.mels import aligned_mel
from dalsegno.recipes.voice.model import VoiceModel
from dalsegno.text.frontend import detect_language

_MAX_CLIP_SECONDS = 30
_BASELINES = ("griffin_lim", "recordings")
_TRANSPOSES = {"pitch_down": -5, "pitch": 0, "pitch_up": 5}
_COLUMNS = ("quality", "mel_error", "mel_detail", "stoi", *_TRANSPOSES, "speaker_accuracy", "word_error")


class SpeakerClassifier:
    """A linear discriminant on the mean and spread of a clip's cepstra. It hears neither level nor a single frame."""

    def __init__(self, mel: audio.Mel, clips: Sequence[Clip]) -> None:
        self._to_mel = audio.MelTransform(mel)
        self.names = sorted({speaker_of(clip) for clip in clips})
        embeddings = np.stack([self._embed(clip.load(mel.sample_rate)) for clip in clips])
        labels = np.array([self.names.index(speaker_of(clip)) for clip in clips])
        self._means = np.stack([embeddings[labels == label].mean(0) for label in range(len(self.names))])
        scatter = np.cov((embeddings - self._means[labels]).T)
        shrunk = (scatter + np.diag(embeddings.var(0) + 1e-6)) / 2  # Clips may be few.
        self._precision = np.linalg.inv(shrunk)

    def __call__(self, wave: Tensor) -> str:
        gaps = self._means - self._embed(wave)
        return self.names[int(((gaps @ self._precision) * gaps).sum(1).argmin())]

    def _embed(self, wave: Tensor) -> NDArray[np.float64]:
        log_mel = self._to_mel(wave / wave.std(correction=0).clamp_min(1e-6)) / log_factor(self._to_mel.mel)
        cepstra = scipy.fft.dct(log_mel.T.clamp_min(-5).double().numpy(), norm="ortho")[:, 1:20]
        return np.concatenate([cepstra.mean(0), cepstra.std(0)])


class VoiceEvaluator:
    """An evaluator of one model, with or without a vocoder and a speech recognizer."""

    def __init__(
        self,
        config: VoiceConfig,
        voice: VoiceModel,
        metadata: Mapping[str, Any],
        vocoder: MelVocoder | None,
        whisper: str | None,
    ) -> None:
        self._config, self._voice, self._vocoder, self._whisper = config, voice, vocoder, whisper
        self._speakers: list[str] = list(metadata["speakers"])
        self._median_f0 = [middle for _, middle, _ in metadata["pitch"]]
        self._to_mel = audio.MelTransform(config.mel)
        self._scores: dict[str, dict[str, WeightedMean]] = defaultdict(lambda: defaultdict(WeightedMean))
        self._recognizers: dict[str, asr.SpeechRecognizer] = {}
        judge = quality.evaluation_judge()
        self._has_judge = judge is not None
        self._rebuilt: dict[str, quality.QualityMeter] = defaultdict(
            lambda: quality.QualityMeter(judge, config.mel.sample_rate)
        )

    def __call__(self, clips: Sequence[Clip], extractor: FeatureExtractor) -> dict[str, Any]:
        """A row for each stage, and above them the figures of what `generate` would write, and of the baselines."""
        parts = split_long_clips(clips, warnings.warn, _MAX_CLIP_SECONDS)
        if self._whisper and not any(part.text for part in parts):
            raise DataError(f"--whisper needs clips of up to {_MAX_CLIP_SECONDS} s with text. Name some with --data.")
        if len(self._speakers) > 1 and (unknown := sorted({*map(speaker_of, parts)} - {*self._speakers})):
            warnings.warn(
                f"{format_list(unknown)}: not in this voice, so rebuilt as {self._speakers[0]}.", stacklevel=2
            )
        targets = [name for name in self._speakers if any(speaker_of(part) == name for part in parts)]
        classifier = SpeakerClassifier(self._config.mel, parts) if len(targets) > 1 else None
        for number, part in enumerate(progress.track_progress(parts, len(parts), "Evaluating")):
            real = part.load(self._config.mel.sample_rate)
            features = extractor(real)
            own = self._speakers.index(speaker_of(part)) if speaker_of(part) in self._speakers else 0
            waves = self._score_reconstruction(real, features, own)
            self._score_quality(real, waves)
            if classifier:
                others = [name for name in targets if name != speaker_of(part)]
                waves = self._score_conversion(real, features, own, others[number % len(others)], classifier)
            if self._whisper and part.text:
                self._score_recognition(self._whisper, part.text, {"real": real, **waves})
        real_errors = self._scores.pop("real", {}).get("word_error")
        qualities = {name: meter.finish() for name, meter in self._rebuilt.items()}
        baselines = {name: {"quality": qualities.pop(name, None)} for name in _BASELINES}
        for stage, score in qualities.items():
            self._scores[stage]["quality"].add(score)
        rows = [{"stage": stage} | {key: row[key].value for key in _COLUMNS} for stage, row in self._scores.items()]
        final = rows[-1] if self._vocoder else rows[0]
        return {
            "clips": len(clips),
            "seconds": round(sum(part.seconds for part in parts), 2),
            **{key: final[key] for key in _COLUMNS},
            "word_error_real": real_errors and real_errors.value,
            **baselines,
            "stages": rows,
        }

    def _score_quality(self, real: Tensor, waves: Mapping[str, Tensor]) -> None:
        """The trivial way to rebuild a clip is Griffin-Lim on its own mel."""
        if self._has_judge:
            trivial = audio.griffin_lim(self._to_mel(real), self._config.mel)[: len(real)]
            for name, wave in {**waves, "griffin_lim": trivial, "recordings": real}.items():
                self._rebuilt[name].add(wave)

    def _score_reconstruction(self, real: Tensor, features: FrameFeatures, speaker: int) -> dict[str, Tensor]:
        mel, frames, limits = self._config.mel, len(features.f0), self._config.pitch.model_dump()
        target = aligned_mel(self._to_mel, real, frames)
        waves = self._synthesize_stages(features, speaker, len(real))
        mels = {stage: aligned_mel(self._to_mel, wave, frames) for stage, wave in waves.items()}
        if self._voice.refiner:
            coarse = mels["synthesiser"]
            mels = {"synthesiser": coarse, "refiner": inference.refine(self._voice, coarse, features, speaker)} | mels
        for stage, output in mels.items():
            self._scores[stage]["mel_error"].add((output - target).abs().mean().item() / log_factor(mel), frames)
            if change := target.diff().abs().sum().item():
                self._scores[stage]["mel_detail"].add(output.diff().abs().sum().item() / change, change)
        for stage, wave in waves.items():
            self._scores[stage]["stoi"].add(stoi(real, wave, mel.sample_rate))
        voiced = features.voiced > 0
        if not voiced.any():
            return waves
        for key, semitones in _TRANSPOSES.items():
            requested = features.transpose(semitones)
            transposed = self._synthesize_stages(requested, speaker, len(real)) if semitones else waves
            for stage, wave in transposed.items():
                heard = audio.pitch(wave, mel.sample_rate, mel.hop_length, **limits)
                right = heard.voiced & (1200 * (heard.hertz / requested.f0).log2().abs() <= 50)
                self._scores[stage][key].add(right[voiced].float().mean().item(), int(voiced.sum()))
        return waves

    def _score_conversion(
        self, real: Tensor, features: FrameFeatures, own: int, target: str, classifier: SpeakerClassifier
    ) -> dict[str, Tensor]:
        speaker = self._speakers.index(target)
        features = features.transpose(12 * math.log2(self._median_f0[speaker] / self._median_f0[own]))
        waves = self._synthesize_stages(features, speaker, len(real))
        for stage, wave in waves.items():
            self._scores[stage]["speaker_accuracy"].add(classifier(wave) == target)
        return waves

    def _score_recognition(self, model: str, text: str, waves: Mapping[str, Tensor]) -> None:
        language = detect_language(text)
        if language not in self._recognizers:
            device = str(next(self._voice.parameters()).device)
            self._recognizers[language] = asr.SpeechRecognizer(language, model, device=device)
        heard = self._recognizers[language].transcribe(list(waves.values()), self._config.mel.sample_rate)
        for stage, each in zip(waves, heard, strict=True):
            errors = asr.count_word_edits(text, each, language)
            self._scores[stage]["word_error"].add(errors.rate, errors.words)

    def _synthesize_stages(self, features: FrameFeatures, speaker: int, length: int) -> dict[str, Tensor]:
        waves = {"synthesiser": inference.synthesize(self._voice, features, speaker)[:length]}
        if self._vocoder:
            coarse = aligned_mel(self._to_mel, waves["synthesiser"], len(features.f0))
            waves["synthesiser+vocoder"] = self._vocoder.synthesise(coarse)[:length]
            if self._voice.refiner:
                refined = inference.refine(self._voice, coarse, features, speaker)
                waves["refiner+vocoder"] = self._vocoder.synthesise(refined)[:length]
        return waves
