"""Using a trained Tacotron: speaking text, and measuring how well it does."""

import functools
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import dalsegno as ds
from dalsegno import audio, progress, seeding
from dalsegno.data.clips import Clip
from dalsegno.errors import ConfigError, DataError, format_list, suggest
from dalsegno.recipes.common import asr, quality, speech_output
from dalsegno.recipes.common.vocoding import MelVocoder, load_vocoder, mel_to_wave
from dalsegno.recipes.tts import model
from dalsegno.recipes.tts.alignment_errors import count_alignment_errors
from dalsegno.recipes.tts.config import TTSConfig
from dalsegno.recipes.tts.metadata import TTSMetadata
from dalsegno.recipes.tts.phrasing import Phrase, Phraser
from dalsegno.text import lexicon as lexicons

_PAUSE = 0.35
_ERROR_NAMES = ("skipped_words", "repeated_words", "stop_failures")
_WORST_COUNT = 10

_ToWave = Callable[[Tensor], Tensor]


class TextToSpeech:
    """A trained Tacotron with its front end, its `mel` definition and the names of its `speakers`."""

    def __init__(
        self, config: TTSConfig, weights: Mapping[str, Any], metadata: Mapping[str, Any], device: torch.device
    ) -> None:
        self._config, self._metadata, self._device = config, TTSMetadata.from_dict(metadata), device
        self.mel, self.speakers = config.mel, [name for name in self._metadata.speakers if name]
        self._model = model.build_tacotron(config, self._metadata)
        ds.warm_start(self._model, weights)
        self._model.to(device).eval()
        self._phraser = Phraser(config, self._metadata)

    def speak(
        self,
        text: str,
        *,
        speaker: str | None = None,
        vocoder: MelVocoder | None = None,
        seed: int = 0,
        speed: float = 1,
        pause: float = _PAUSE,
    ) -> Tensor:
        """Return the whole wave for a text, on the CPU.

        Args:
            text: What to say. It may have any length.
            speaker: The name of the speaker, if the model has several.
            vocoder: A loaded vocoder, which turns the mels into sound. Without one, Griffin-Lim does.
            seed: The seed of the decoder's dropout, which varies the delivery.
            speed: The speaking rate, from 0.25 to 4. The pitch stays the same.
            pause: The seconds of silence between sentences.
        """
        return torch.cat(list(self.stream(text, speaker=speaker, vocoder=vocoder, seed=seed, speed=speed, pause=pause)))

    def stream(
        self,
        text: str,
        *,
        speaker: str | None = None,
        vocoder: MelVocoder | None = None,
        seed: int = 0,
        speed: float = 1,
        pause: float = _PAUSE,
    ) -> Iterator[Tensor]:
        """Yield the wave of `speak` a phrase at a time. The text is checked at once, and each phrase made on demand.

        Args:
            text: What to say. It may have any length.
            speaker: The name of the speaker, if the model has several.
            vocoder: A loaded vocoder, which turns the mels into sound. Without one, Griffin-Lim does.
            seed: The seed of the decoder's dropout, which varies the delivery.
            speed: The speaking rate, from 0.25 to 4. The pitch stays the same.
            pause: The seconds of silence between sentences.
        """
        to_wave = mel_to_wave(self.mel, vocoder)
        return self._stream(self._phraser, self._speaker_id(speaker), to_wave, seed, speed, pause, text)

    def generate(
        self,
        source: str,
        out: Path,
        *,
        speaker: str | None = None,
        vocoder: Path | MelVocoder | None = None,
        seed: int = 0,
        lexicon: Path | None = None,
        speed: float = 1,
        pause: float = _PAUSE,
    ) -> list[Path]:
        """Speak into audio files, as `dalsegno generate` does, and return the paths that were written.

        Args:
            source: A text, `-` for standard input, a `.txt` file, or a folder of those.
            out: The audio file or the folder to write.
            speaker: The name of the speaker, if the model has several.
            vocoder: The model that turns mels into sound. Without one, Griffin-Lim does.
            seed: The seed of the decoder's dropout, which varies the delivery.
            lexicon: A file of words and their pronunciations, which take precedence over the model's own.
            speed: The speaking rate, from 0.25 to 4. The pitch stays the same.
            pause: The seconds of silence between sentences.
        """
        to_wave = mel_to_wave(self.mel, load_vocoder(vocoder, self._device))
        phraser = Phraser(self._config, self._metadata, lexicons.read(lexicon)) if lexicon else self._phraser
        stream = functools.partial(self._stream, phraser, self._speaker_id(speaker), to_wave, seed, speed, pause)
        return speech_output.speak_to_files(source, out, stream, self.mel.sample_rate)

    def evaluate(
        self, clips: Sequence[Clip], *, vocoder: Path | MelVocoder | None = None, whisper: str | None = None
    ) -> dict[str, Any]:
        """Speak each clip's text, and return the metrics that `dalsegno evaluate` prints.

        Under `real` is the recognizer's error on the clips' own mels, vocoded alike. Beside the predicted `quality`
        stand that of the `recordings`, and that of `griffin_lim` on their own mels.

        Args:
            clips: The transcribed recordings to measure on.
            vocoder: The model that turns mels into sound. Without one, Griffin-Lim does.
            whisper: The speech recognizer, by its Hugging Face name or folder, or none.
        """
        to_wave = mel_to_wave(self.mel, load_vocoder(vocoder, self._device))
        to_mel, rate, metadata = audio.MelTransform(self.mel), self.mel.sample_rate, self._metadata
        texts = self._split_transcripts(clips)
        recognizer, counts = self._load_recognizer(whisper), Counter[str]()
        judge = quality.evaluation_judge()
        meters = {name: quality.QualityMeter(judge, rate) for name in ("model", "griffin_lim", "recordings")}
        total_edits, total_real_edits, ranked = asr.EditCounts(), asr.EditCounts(), []
        for clip, phrases in progress.track_progress(zip(clips, texts, strict=True), len(clips), "Evaluating"):
            syntheses = [self._synthesize(phrase, metadata.speaker_id(clip.speaker), 0) for phrase in phrases]
            errors, edits, heard = self._count_errors(phrases, syntheses), asr.EditCounts(), None
            if judge or recognizer:
                wave, real = torch.cat(list(self._vocode(phrases, syntheses, to_wave, 1, _PAUSE))), clip.load(rate)
            if judge:
                meters["model"].add(wave)
                meters["griffin_lim"].add(audio.griffin_lim(to_mel(real), self.mel))
                meters["recordings"].add(real)
            if recognizer:
                heard, heard_real = recognizer.transcribe([wave, to_wave(to_mel(real))], rate)
                edits = asr.count_word_edits(clip.text or "", heard, metadata.language)
                real_edits = asr.count_word_edits(clip.text or "", heard_real, metadata.language)
                total_edits += edits
                total_real_edits += real_edits
                counts.update(misheard=int(edits.rate > 0), real_misheard=int(real_edits.rate > 0))
            counts.update(errors)
            severity = (errors["stop_failures"], edits.rate, sum(errors[name] for name in _ERROR_NAMES))
            if any(severity):
                row = {"text": clip.text, "heard": heard} | {name: errors[name] for name in _ERROR_NAMES}
                ranked.append((severity, row))
        metrics: dict[str, Any] = {"clips": len(clips), **{name: counts[name] for name in ("words", *_ERROR_NAMES)}}
        metrics["word_error"] = round(total_edits.rate, 4) if recognizer else None
        if recognizer:
            metrics["misheard_clips"] = counts["misheard"]
            metrics["edits"] = {name: getattr(total_edits, name) for name in ("substituted", "deleted", "inserted")}
            metrics["real"] = {"word_error": round(total_real_edits.rate, 4), "misheard_clips": counts["real_misheard"]}
        metrics["quality"] = meters.pop("model").finish()
        metrics |= {name: {"quality": meter.finish()} for name, meter in meters.items()}
        ranked.sort(key=lambda each: each[0], reverse=True)
        return metrics | {"worst": [row for _, row in ranked[:_WORST_COUNT]]}

    def _split_transcripts(self, clips: Sequence[Clip]) -> list[list[Phrase]]:
        texts = []
        for clip in clips:
            try:
                texts.append(self._phraser.split(clip.text or "").phrases)
            except DataError as error:
                raise DataError(f"{clip.path}: its text does not suit this model. {error}") from error
        speakers = self._metadata.speakers
        if len(speakers) > 1 and (unknown := {clip.speaker or "" for clip in clips} - set(speakers)):
            names = format_list(map(repr, sorted(unknown)))
            warnings.warn(f"Speakers whom the model lacks get its first voice: {names}.", stacklevel=3)
        return texts

    def _count_errors(self, phrases: Sequence[Phrase], syntheses: Sequence[model.Synthesis]) -> Counter[str]:
        step_seconds = self._model.frames_per_step * self.mel.hop_length / self.mel.sample_rate
        errors = Counter(stop_failures=int(not all(each.stopped for each in syntheses)))
        for phrase, synthesis in zip(phrases, syntheses, strict=True):
            symbols = [self._metadata.symbols[number] for number in phrase.ids]
            errors.update(count_alignment_errors(synthesis.attention, symbols, step_seconds)._asdict())
        return errors

    def _load_recognizer(self, name: str | None) -> asr.SpeechRecognizer | None:
        if name == "none":
            return None
        try:
            if self._metadata.language == "ipa":
                raise ConfigError("The texts are IPA, and cannot be compared with the words that a recognizer writes.")
            return asr.SpeechRecognizer(self._metadata.language, name or asr.DEFAULT_MODEL, device=str(self._device))
        except ConfigError as error:
            if name:
                raise
            warnings.warn(f"There is no word error. {error}", stacklevel=3)
            return None

    def _speaker_id(self, speaker: str | None) -> int:
        names = self._metadata.speakers
        if speaker is None:
            if len(names) > 1:
                warnings.warn(
                    f"Speaking as {names[0]!r}. --speaker chooses: {format_list(self.speakers)}.", stacklevel=3
                )
            return 0
        if speaker not in names:
            remedy = (
                suggest(speaker, self.speakers) if self.speakers else "Its data named none, so leave out --speaker."
            )
            raise ConfigError(f"The model has no speaker named '{speaker}'. {remedy}")
        return names.index(speaker)

    def _stream(
        self, phraser: Phraser, speaker_id: int, to_wave: _ToWave, seed: int, speed: float, pause: float, text: str
    ) -> Iterator[Tensor]:
        speech_output.check_timing(speed, pause)
        phrases, untrained, skipped = phraser.split(text, skip_signs=True)
        if skipped:
            warnings.warn(f"Skipping {format_list(skipped)}, which the model cannot say.", stacklevel=3)
        if untrained:
            warnings.warn(
                f"The model never trained on {format_list(untrained)}, and will say that badly.", stacklevel=3
            )
        return self._vocode(phrases, self._synthesize_all(phrases, speaker_id, seed), to_wave, speed, pause)

    def _synthesize(self, phrase: Phrase, speaker_id: int, seed: int) -> model.Synthesis:
        with seeding.fork_rng("tts", seed):  # So a sentence sounds the same whatever stands before it.
            return model.synthesize_mel(self._model, phrase.ids, speaker_id, self._config, self._metadata)

    def _synthesize_all(self, phrases: Sequence[Phrase], speaker_id: int, seed: int) -> Iterator[model.Synthesis]:
        """Each phrase on demand. After the last, it warns of those at which the decoder never stopped."""
        cut_off = []
        for phrase in phrases:
            synthesis = self._synthesize(phrase, speaker_id, seed)
            if not synthesis.stopped:
                cut_off.append(phrase.pronunciation)
            yield synthesis
        if cut_off:
            warnings.warn(
                f"The decoder did not stop by itself, and was cut off, in {len(cut_off)} of {len(phrases)} phrases: "
                f"{format_list(map(repr, cut_off), limit=3)}. Train for longer, or try another --seed.",
                stacklevel=1,
            )

    def _vocode(
        self,
        phrases: Sequence[Phrase],
        syntheses: Iterable[model.Synthesis],
        to_wave: _ToWave,
        speed: float,
        pause: float,
    ) -> Iterator[Tensor]:
        waves = (to_wave(_change_speed(each.mel, speed)) for each in syntheses)
        pauses = [phrase.pause_after(pause, speed) for phrase in phrases[:-1]]
        return speech_output.add_pauses(waves, pauses, self.mel.sample_rate)


def _change_speed(log_mel: Tensor, speed: float) -> Tensor:
    """Resample `[n_mels, frames]` in time. Tacotron has no durations to scale."""
    if speed == 1:
        return log_mel
    frames = max(round(log_mel.shape[1] / speed), 1)
    stretched: Tensor = functional.interpolate(log_mel[None], size=frames, mode="linear")
    return stretched[0]
