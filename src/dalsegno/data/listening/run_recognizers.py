"""Choosing a recogniser for each clip, and running it on those that it has not heard."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from dalsegno import progress
from dalsegno.data import recognition
from dalsegno.data.audio_stats import AudioStats
from dalsegno.data.check_report import CheckedClip
from dalsegno.data.clips import Clip
from dalsegno.data.listening import speaker_outliers, transcripts
from dalsegno.data.listening.cache import RecognitionCache, RecognitionResult
from dalsegno.text.frontend import detect_language

# GPT-SoVITS and MeloTTS lists name these by their countries.
_LANGUAGE_CODES = {"jp": "ja", "kr": "ko", "sp": "es", "cn": "zh", "cmn": "zh", "eng": "en"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ListenOptions:
    """The user's choice of a CTC `recognizer` or a `whisper` model, and of the `language`. Each is for every clip."""

    recognizer: str | None = None
    whisper: str | None = None
    language: str | None = None


def recognize_clips(
    items: Sequence[CheckedClip[AudioStats]], options: ListenOptions, cache: RecognitionCache
) -> list[RecognitionResult]:
    """A result of each clip. No model is loaded if the cache has them all."""
    found: dict[int, RecognitionResult] = {}
    unheard: dict[tuple[str, str], list[int]] = {}
    for index, language in enumerate(choose_languages([item.clip for item in items], options.language)):
        default = recognition.DEFAULT_CTC_MODEL if language == "en" else recognition.DEFAULT_WHISPER
        wanted = (options.recognizer or options.whisper or default, language, items[index].clip.text or "")
        stored = cache.find(items[index])
        if result := next((each for each in stored if (each.model, each.language, each.text) == wanted), None):
            found[index] = result
            if (stored[0].model, stored[0].language) != wanted[:2]:
                cache.add(items[index], result)
        else:
            unheard.setdefault(wanted[:2], []).append(index)
    for (name, language), indices in unheard.items():
        model: recognition.CtcRecognizer | recognition.Whisper
        if options.recognizer or (language == "en" and not options.whisper):
            model = recognition.CtcRecognizer(name)
        else:
            model = recognition.Whisper(name, language or None)
        for index in progress.track_progress(indices, len(indices), "Listening"):
            found[index] = _recognize(model, items[index].clip, language)
            cache.add(items[index], found[index])
    return [found[index] for index in range(len(items))]


def choose_languages(clips: Sequence[Clip], given: str | None) -> list[str]:
    """Each clip's language: as given, as its list says, or by its letters. An empty one is left to Whisper.

    Text in plain Latin letters is English, unless over a tenth of the texts have other letters.
    """
    guesses = [_guess_language(clip.text) if clip.text else None for clip in clips]
    alphabetic = [guess for guess in guesses if guess in ("en", "")]
    usual = "" if alphabetic.count("") > len(alphabetic) / 10 else "en"
    for_no_text = "zh" if guesses.count("zh") > len(alphabetic) else usual
    languages = []
    for clip, guess in zip(clips, guesses, strict=True):
        code = re.split("[-_]", (given or clip.language or "").lower())[0]
        if code:
            languages.append(_LANGUAGE_CODES.get(code, code))
        elif guess is None:
            languages.append(for_no_text)
        elif guess in ("en", ""):
            languages.append(usual)
        else:
            languages.append(guess)
    return languages


def _guess_language(text: str) -> str:
    if re.search("[\u3041-\u30fa]", text):
        return "ja"
    if detect_language(text) == "zh":
        return "zh"
    return "en" if all(each.isascii() for each in text if each.isalpha()) else ""


def _recognize(model: recognition.CtcRecognizer | recognition.Whisper, clip: Clip, language: str) -> RecognitionResult:
    wave = clip.load(recognition.RATE).numpy()
    features = []

    def keep_features(module: object, inputs: object, output: Any) -> None:
        features.append((output[0] if isinstance(output, tuple) else output)[0].cpu().numpy())

    scorer: transcripts.DifferenceScorer
    with model.first_layer.register_forward_hook(keep_features):
        if isinstance(model, recognition.Whisper):
            heard, scorer = model.transcribe_waves([wave])[0], transcripts.score_by_spelling
        else:
            log_probs = model.log_probs(wave)
            heard, scorer = model.decode(log_probs), transcripts.make_ctc_scorer(model, log_probs)
    return RecognitionResult(
        model=model.name,
        language=language,
        text=clip.text or "",
        heard=heard,
        differences=transcripts.find_differences(clip.text, heard, language, scorer) if clip.text else [],
        voice=speaker_outliers.measure_voice(wave, features[0]),
    )
