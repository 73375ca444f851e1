"""Using a trained Tacotron: speaking text, and measuring how well it does."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import dalsegno as ds
from dalsegno import audio, files, progress, seeding
from dalsegno.audio import encoding
from dalsegno.data.clips import Clip
from dalsegno.errors import ConfigError, DataError, listing, suggest
from dalsegno.recipes import outputs, recognition
from dalsegno.recipes.tts import faults, model
from dalsegno.recipes.tts.config import TTSConfig
from dalsegno.recipes.tts.conventions import Conventions
from dalsegno.recipes.tts.script import Phrase, Script
from dalsegno.recipes.voicing import Vocoder, voicer
from dalsegno.text import frontend
from dalsegno.text import lexicon as lexicons

_FAULTS = ("skipped_words", "repeated_words", "stop_failures")
_WORST = 10


class Synthesiser:
    """A Tacotron with its front end, its `mel` definition and the names of its `speakers`."""

    def __init__(
        self, config: TTSConfig, weights: Mapping[str, Any], conventions: Mapping[str, Any], device: torch.device
    ) -> None:
        self._config, self._conventions = config, Conventions.of(conventions)
        self.mel, self.speakers = config.mel, [name for name in self._conventions.speakers if name]
        self._model = model.build(config, self._conventions)
        ds.warm_start(self._model, weights)
        self._model.to(device).eval()
        self._script = Script(config, self._conventions)

    def speak(self, text: str, *, speaker: str | None = None, vocoder: Vocoder | None = None, seed: int = 0) -> Tensor:
        """The wave for a text of any length, on the CPU. It warns of a sentence at which the decoder never stopped."""
        voice, row = voicer(self.mel, vocoder), self._row(speaker)
        return self._performed(self._phrases(self._script, text), row, voice, seed)

    def generate(
        self,
        source: str,
        out: Path,
        *,
        speaker: str | None = None,
        vocoder: Vocoder | None = None,
        seed: int = 0,
        lexicon: Path | None = None,
    ) -> list[Path]:
        """Speak `source`, or the `.txt` file that it names, or each of those in the folder that it names."""
        voice, row = voicer(self.mel, vocoder), self._row(speaker)
        script = Script(self._config, self._conventions, lexicons.read(lexicon)) if lexicon else self._script
        jobs, problems = [], []
        if source.lower().endswith(".txt") or (os.path.isdir(source) and not out.suffix):
            for path, target in outputs.pairs(Path(source), out, {".txt"}, ".wav"):
                text = files.read_text(path, max_bytes=4 * frontend.MAX_CHARACTERS, error=DataError)
                try:
                    jobs.append((self._phrases(script, text), target))
                except DataError as error:
                    problems.append(f"{path}: {error}")
        elif os.path.isfile(source) and Path(source).suffix:
            raise DataError(f"{source} is a file, and only .txt files are read. Save its text as one.")
        else:
            if os.path.isdir(source):
                warnings.warn(
                    f"Speaking the name {source!r}. For that folder's files, --out is a folder.", stacklevel=2
                )
            jobs.append((self._phrases(script, source), out if out.suffix and not out.is_dir() else out / "speech.wav"))
        if problems:
            raise DataError(listing(problems, limit=20, separator="\n"))
        for phrases, target in jobs:
            encoding.written_as(target)
            audio.save(target, self._performed(phrases, row, voice, seed), self.mel.sample_rate)
        return [target for _, target in jobs]

    def evaluate(
        self, clips: Sequence[Clip], *, vocoder: Vocoder | None = None, whisper: str | None = None
    ) -> dict[str, Any]:
        """Speak each clip's text. Under `real` is the recogniser's error on the clips' own mels, voiced alike."""
        voice, to_mel, rate = voicer(self.mel, vocoder), audio.MelTransform(self.mel), self.mel.sample_rate
        known, scripts = self._conventions, []
        for clip in clips:
            try:
                scripts.append(self._script.phrases(clip.text or "")[0])
            except DataError as error:
                raise DataError(f"{clip.path}: its text does not suit this model. {error}") from error
        if len(known.speakers) > 1 and (strangers := {clip.speaker or "" for clip in clips} - set(known.speakers)):
            names = listing(map(repr, sorted(strangers)))
            warnings.warn(f"Speakers whom the model lacks get its first voice: {names}.", stacklevel=2)
        recogniser, counts = self._recogniser(whisper), Counter[str]()
        made, real, faulty = recognition.Errors(), recognition.Errors(), []
        for clip, phrases in progress.counted(zip(clips, scripts, strict=True), len(clips), "Evaluating"):
            speeches = self._spoken(phrases, known.row(clip.speaker), 0)
            found, errors, heard = self._faults(phrases, speeches), recognition.Errors(), None
            if recogniser:
                waves = self._joined(phrases, speeches, voice), voice(to_mel(clip.load(rate)))
                heard, of_real = recogniser.transcribe(waves, rate)
                errors = recognition.compare(clip.text or "", heard, known.language)
                real_errors = recognition.compare(clip.text or "", of_real, known.language)
                made, real = made + errors, real + real_errors
                counts.update(misheard=int(errors.rate > 0), real_misheard=int(real_errors.rate > 0))
            counts.update(found)
            if any(found[name] for name in _FAULTS) or errors.rate:
                row = {"text": clip.text, "heard": heard} | {name: found[name] for name in _FAULTS}
                faulty.append(((found["stop_failures"], errors.rate, sum(found[name] for name in _FAULTS)), row))
        figures: dict[str, Any] = {"clips": len(clips), **{name: counts[name] for name in ("words", *_FAULTS)}}
        figures["word_error"] = round(made.rate, 4) if recogniser else None
        if recogniser:
            figures["misheard_clips"] = counts["misheard"]
            figures["edits"] = {name: getattr(made, name) for name in ("substituted", "deleted", "inserted")}
            figures["real"] = {"word_error": round(real.rate, 4), "misheard_clips": counts["real_misheard"]}
        return figures | {"worst": [row for _, row in sorted(faulty, key=lambda each: each[0], reverse=True)[:_WORST]]}

    def _faults(self, phrases: Sequence[Phrase], speeches: Sequence[model.Speech]) -> Counter[str]:
        step_seconds = self._model.frames_per_step * self.mel.hop_length / self.mel.sample_rate
        found = Counter(stop_failures=int(not all(speech.stopped for speech in speeches)))
        for phrase, speech in zip(phrases, speeches, strict=True):
            symbols = [self._conventions.symbols[number] for number in phrase.ids]
            found.update(faults.count(speech.attention, symbols, step_seconds)._asdict())
        return found

    def _recogniser(self, name: str | None) -> recognition.Recogniser | None:
        if name == "none":
            return None
        try:
            return recognition.Recogniser(self._conventions.language, name or recognition.DEFAULT_MODEL)
        except ConfigError as error:
            if name:
                raise
            warnings.warn(f"There is no word error. {error}", stacklevel=3)
            return None

    def _row(self, speaker: str | None) -> int:
        names = self._conventions.speakers
        if speaker is None:
            if len(names) > 1:
                warnings.warn(f"Speaking as {names[0]!r}. --speaker chooses: {listing(self.speakers)}.", stacklevel=3)
            return 0
        if speaker not in names:
            remedy = (
                suggest(speaker, self.speakers) if self.speakers else "Its data named none, so leave out --speaker."
            )
            raise ConfigError(f"The model has no speaker named '{speaker}'. {remedy}")
        return names.index(speaker)

    def _phrases(self, script: Script, text: str) -> list[Phrase]:
        phrases, untrained = script.phrases(text)
        if untrained:
            warnings.warn(f"The model never trained on {listing(untrained)}, and will say that badly.", stacklevel=3)
        return phrases

    def _performed(self, phrases: Sequence[Phrase], row: int, voice: Callable[[Tensor], Tensor], seed: int) -> Tensor:
        speeches = self._spoken(phrases, row, seed)
        if endless := [
            each.pronunciation for each, speech in zip(phrases, speeches, strict=True) if not speech.stopped
        ]:
            warnings.warn(
                f"The decoder did not stop by itself, and was cut off, in {len(endless)} of {len(phrases)} phrases: "
                f"{listing(map(repr, endless), limit=3)}. Train for longer, or try another --seed.",
                stacklevel=3,
            )
        return self._joined(phrases, speeches, voice)

    def _spoken(self, phrases: Sequence[Phrase], row: int, seed: int) -> list[model.Speech]:
        speeches = []
        for phrase in phrases:
            with seeding.apart("tts", seed):  # So a sentence sounds the same whatever stands before it.
                speeches.append(model.say(self._model, phrase.ids, row, self._config, self._conventions))
        return speeches

    def _joined(
        self, phrases: Sequence[Phrase], speeches: Sequence[model.Speech], voice: Callable[[Tensor], Tensor]
    ) -> Tensor:
        parts = []
        for phrase, speech in zip(phrases, speeches, strict=True):
            parts += [voice(speech.mel), torch.zeros(round(phrase.pause * self.mel.sample_rate))]
        wave = torch.cat(parts[:-1])
        return wave / wave.abs().max().clamp_min(1)
