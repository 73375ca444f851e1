"""Aligning the recordings that have a text and are too long for one clip: which recogniser, and which text."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from dalsegno.audio import decoding
from dalsegno.data import audio_stats, recognition
from dalsegno.data.aligning import cue_times, sentences, transcript
from dalsegno.data.aligning.pauses import Pauses
from dalsegno.data.clips import Clip
from dalsegno.data.lists import folders, subtitles
from dalsegno.errors import ConfigError, DataError

NO_RECOGNIZER = "none"
_CACHE = ".heard"
_MARGIN, _UNTRIMMED_MARGIN = 0.12, 1.0


@dataclasses.dataclass(frozen=True)
class LongText:
    """A long recording's text with its line breaks, the subtitles beside it if any, and its language if known."""

    text: str
    cues: list[subtitles.Cue]
    language: str | None

    @property
    def digest(self) -> str:
        """A hash of the text and the subtitles."""
        return xxhash.xxh3_64_hexdigest(ascii((self.text, self.cues)).encode())


class Aligner:
    """The choice of a recogniser for each long recording, and the recognisers that have been loaded.

    Args:
        recognizer: The CTC model that the user named, or `NO_RECOGNIZER`.
        whisper, language: As the user named them.
    """

    def __init__(self, out: Path, recognizer: str | None, whisper: str | None, language: str | None) -> None:
        self._cache, self._recognizer, self._whisper = out / _CACHE, recognizer, whisper
        self._language = language and language.lower()
        self._models: dict[tuple[str, str | None], recognition.CtcRecognizer | recognition.Whisper | str] = {}

    def read_text(self, clip: Clip) -> LongText:
        """The clip's text, with the line breaks that its file has and a `Clip` lacks."""
        text, cues = clip.text or "", list[subtitles.Cue]()
        is_whole_file = not clip.start and clip.end is None
        transcripts = folders.find_transcripts(clip.path) if is_whole_file else []
        for path in transcripts:
            with contextlib.suppress(DataError):  # The scan has reported it.
                if path.suffix.lower() in subtitles.SUFFIXES:
                    cues = cues or subtitles.read(path)
                if " ".join((written := folders.read_transcript(path)).split()) == clip.text:
                    text = written
        named = clip.language or self._language
        return LongText(text, cues, named.replace("_", "-").partition("-")[0] if named else None)

    def still_applies(self, long_text: LongText, model: str, language: str | None) -> bool:
        """Whether a result from this model and language stands. It does until the user names others."""
        if long_text.language and long_text.language != language and model != NO_RECOGNIZER:
            return False
        if named := self._recognizer or (language != "en" and self._whisper):
            return model == named
        return model != NO_RECOGNIZER

    def load(self, long_text: LongText) -> recognition.CtcRecognizer | recognition.Whisper | str:
        """The recogniser for a text, or why there is none. A model that the user named must load."""
        language = self.language_of(long_text)
        if self._recognizer == NO_RECOGNIZER:
            return "Leave out --recognizer none."
        if not self._recognizer and not language:
            return "Its language is not plainly English: name it, as with --language en or --language de."
        if self._recognizer or language == "en":
            name, language, named = self._recognizer or recognition.DEFAULT_CTC_MODEL, None, self._recognizer
        else:
            name, named = self._whisper or recognition.DEFAULT_WHISPER, self._whisper
        if (name, language) not in self._models:
            try:
                model = recognition.Whisper(name, language) if language else recognition.CtcRecognizer(name)
                if self.language_of(long_text) == "zh":
                    transcript.make_speller("zh", by_sound=bool(language))("一")  # Raises without the mandarin extra.
                self._models[name, language] = model
            except ConfigError as error:
                if named:
                    raise
                self._models[name, language] = str(error)
        return self._models[name, language]

    @staticmethod
    def language_of(long_text: LongText) -> str | None:
        """The language that was named, or else the one that the text plainly has."""
        return long_text.language or transcript.detect_language(long_text.text)

    def align(
        self, clip: Clip, long_text: LongText, envelope: NDArray[np.float32], *, max_seconds: float, trim: bool
    ) -> sentences.SentenceAlignment:
        """Align with the recogniser that `load` gives, or without one by the times of the subtitles."""
        model = self.load(long_text)
        with decoding.open_audio(clip.path) as stream:
            rate = stream.sample_rate
            pauses = Pauses(envelope, audio_stats.frame_length(rate) / rate, _MARGIN if trim else _UNTRIMMED_MARGIN)
            if isinstance(model, str):
                return cue_times.align_cues(long_text.cues, pauses, max_seconds)
            from dalsegno.data.aligning import recognized_spans

            mono = map(decoding.downmix, audio_stats.clip_blocks(clip, stream))
            blocks, language = decoding.resample_blocks(mono, rate, recognition.RATE), self.language_of(long_text) or ""
            if isinstance(model, recognition.Whisper):
                heard: recognized_spans.RecognizedSpans = recognized_spans.WhisperSpans(
                    model, language, blocks, pauses, self._cache
                )
            else:
                heard = recognized_spans.CtcSpans(model, language, blocks, pauses, self._cache)
        return sentences.align_sentences(transcript.Transcript(long_text.text), heard, max_seconds)
