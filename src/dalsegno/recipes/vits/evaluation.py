"""Measuring a voice beside the voice that it started from and the recordings that it is to sound like."""

import dataclasses
import functools
import statistics
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

import dalsegno as ds
from dalsegno import progress
from dalsegno.data.clips import Clip
from dalsegno.errors import ConfigError, DataError, format_list, require_int
from dalsegno.recipes.common import asr, judges
from dalsegno.recipes.vits.word_error import Transcriber, WordComparer, whisper_language

if TYPE_CHECKING:
    from dalsegno.recipes.vits.generate import VitsVoice

T = TypeVar("T")
# Gives the wave for a clip, and its sample rate.
Source = Callable[[Clip], tuple[Tensor, int]]

_WORST = 5


@dataclasses.dataclass
class _Measurements:
    """What the judges found of one source: a value for each clip, but in `qualities` for each pair of clips."""

    seconds: float = 0
    heard: list[str] = dataclasses.field(default_factory=list)
    edits: list[asr.EditCounts] = dataclasses.field(default_factory=list)
    embeddings: list[Tensor] = dataclasses.field(default_factory=list)
    qualities: list[float] = dataclasses.field(default_factory=list)


class _Panel:
    """The recogniser and the two judges. One that is not installed is `None`, after a warning."""

    def __init__(self, voice: "VitsVoice", recognizer: str | None, device: str) -> None:
        phonemes = voice.config.phonemes
        self._comparer = WordComparer(phonemes)

        def load_transcriber() -> Transcriber:
            self._comparer.count_edits("一", "一")  # Fails now, and not after minutes, if Mandarin's extra is missing.
            return Transcriber(whisper_language(phonemes), recognizer, device)

        self.transcriber: Transcriber | None = None
        if recognizer is None:
            self.transcriber = _load_or_warn(load_transcriber, "There is no word error.")
        elif recognizer != "none":
            self.transcriber = load_transcriber()
        self._judges = _load_or_warn(
            lambda: (judges.QualityJudge(), judges.SpeakerJudge()), "There is no similarity or quality."
        )

    def measure(self, source: Source, clips: Sequence[Clip], title: str) -> _Measurements:
        """Only two waves are held at a time. They are joined for the quality judge, since it hears 7.68 s at once."""
        found, pair = _Measurements(), []
        for number, clip in progress.track_progress(enumerate(clips, 1), len(clips), title):
            wave, rate = source(clip)
            found.seconds += len(wave) / rate
            if self.transcriber:
                found.heard.append(self.transcriber.transcribe(wave, rate))
                found.edits.append(self._comparer.count_edits(clip.text or "", found.heard[-1]))
            if self._judges:
                quality, speaker = self._judges
                found.embeddings.append(speaker.embed(wave, rate))
                pair.append(wave)
                if len(pair) == 2 or number == len(clips):
                    found.qualities.append(quality.score(pair, rate))
                    pair = []
        return found


def evaluate_voice(
    voice: "VitsVoice",
    clips: Sequence[Clip],
    *,
    likeness: float | None,
    recognizer: str | None,
    max_clips: int,
    is_adapted: bool,
    device: str,
) -> dict[str, Any]:
    """The figures of `dalsegno evaluate`. Its options are those of `VitsVoice.evaluate`."""
    count = min(require_int(max_clips, "--max-clips"), len(clips))
    if not clips or not all(clip.text for clip in clips):
        raise DataError("A voice is evaluated on clips with transcripts. Give at least one, and a text for each.")
    figures: dict[str, Any] = {"clips": count}
    if count < len(clips):
        warnings.warn(f"Evaluating {count} of the {len(clips):,} clips. --max-clips takes more.", stacklevel=3)
        clips = [clips[number * len(clips) // count] for number in range(count)]
    names = voice.metadata["speakers"]
    if len(names) > 1 and (strangers := {clip.speaker or "" for clip in clips} - set(names)):
        listed = format_list(map(repr, sorted(strangers)))
        warnings.warn(f"Speakers whom the voice lacks are spoken as {names[0]!r}: {listed}.", stacklevel=3)

    panel = _Panel(voice, recognizer, device)
    sources: dict[str, Source] = {"this voice": functools.partial(_speak, voice, likeness)}
    if base := _find_base(voice, is_adapted=is_adapted):
        sources["base voice"] = base
    sources["recordings"] = lambda clip: (clip.load(judges.RATE), judges.RATE)
    found = {name: panel.measure(source, clips, name.capitalize()) for name, source in sources.items()}
    similarities = {
        name: _similarities(each.embeddings, found["recordings"].embeddings, clips) for name, each in found.items()
    }
    if panel.transcriber:
        figures |= {
            "words": sum(each.words for each in found["recordings"].edits),
            "recognizer": panel.transcriber.name,
        }
    figures["scores"] = [_score_row(name, each, similarities[name]) for name, each in found.items()]
    if len(speakers := sorted({clip.speaker or "" for clip in clips})) > 1 and found["recordings"].embeddings:
        figures["similarity_by_speaker"] = [_speaker_row(name, clips, similarities) for name in speakers]
    if misheard := _misheard_rows(clips, found["this voice"]):
        figures["most_misheard"] = misheard
    return figures


def _speak(voice: "VitsVoice", likeness: float | None, clip: Clip) -> tuple[Tensor, int]:
    names = voice.metadata["speakers"]
    speaker = (clip.speaker or "") if (clip.speaker or "") in names else names[0]
    return voice.speak(clip.text or "", speaker=speaker, likeness=likeness), voice.sample_rate


def _find_base(voice: "VitsVoice", *, is_adapted: bool) -> Source | None:
    """An adapted voice holds its base. Any other has only the name that `--init` was given."""
    if is_adapted:
        return functools.partial(_speak, voice, 0.0)
    if not voice.config.init:
        return None
    try:
        return functools.partial(_speak, ds.recipes.load(voice.config.init, recipe="vits"), None)
    except ds.Error as error:
        warnings.warn(f"The base voice is left out, since it cannot be opened any more. {error}", stacklevel=4)
        return None


def _similarities(embeddings: Sequence[Tensor], real: Sequence[Tensor], clips: Sequence[Clip]) -> list[float | None]:
    """Each clip against its speaker's other recordings, so that no recording is compared with itself.

    A speaker with only one recording has no others, and gets `None`.
    """
    if not real:
        return []
    totals: dict[str | None, Tensor] = {}
    for clip, embedding in zip(clips, real, strict=True):
        totals[clip.speaker] = totals.get(clip.speaker, torch.zeros(())) + embedding
    others = (totals[clip.speaker] - own for clip, own in zip(clips, real, strict=True))
    return [
        judges.speaker_similarity(embedding, [rest]) if rest.any() else None
        for embedding, rest in zip(embeddings, others, strict=True)
    ]


def _score_row(name: str, found: _Measurements, similarities: Sequence[float | None]) -> dict[str, Any]:
    return {
        "speech": name,
        "word_error": round(sum(found.edits, asr.EditCounts()).rate, 4) if found.edits else None,
        "similarity": _rounded_mean(similarities, 3),
        "quality": _rounded_mean(found.qualities, 2),
        "seconds": round(found.seconds, 1),
    }


def _speaker_row(speaker: str, clips: Sequence[Clip], similarities: dict[str, list[float | None]]) -> dict[str, Any]:
    own = [number for number, clip in enumerate(clips) if (clip.speaker or "") == speaker]
    means = {name: _rounded_mean([values[number] for number in own], 3) for name, values in similarities.items()}
    return {"speaker": speaker, "clips": len(own), **means}


def _misheard_rows(clips: Sequence[Clip], found: _Measurements) -> list[dict[str, Any]]:
    wrong = [number for number, edits in enumerate(found.edits) if edits.rate]
    wrong.sort(key=lambda number: found.edits[number].rate, reverse=True)
    return [{"text": clips[number].text, "heard": found.heard[number]} for number in wrong[:_WORST]]


def _rounded_mean(values: Sequence[float | None], digits: int) -> float | None:
    known = [value for value in values if value is not None]
    return round(statistics.fmean(known), digits) if known else None


def _load_or_warn(load: Callable[[], T], consequence: str) -> T | None:
    try:
        return load()
    except ConfigError as error:
        warnings.warn(f"{consequence} {error}", stacklevel=5)
        return None
