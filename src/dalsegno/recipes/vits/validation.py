"""Validating a voice by how it sounds: it speaks a few held-out texts, and judges score the speech."""

import functools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import dalsegno as ds
from dalsegno import files, seeding
from dalsegno.data.clips import Clip
from dalsegno.errors import ConfigError
from dalsegno.recipes import TrainContext
from dalsegno.recipes.common import judges
from dalsegno.recipes.common.validation import validation_clips
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.distances import measure_distances
from dalsegno.recipes.vits.networks.synthesizer import Scales, Synthesizer
from dalsegno.recipes.vits.phonemes import Phonemizer

_MOST_CLIPS, _MOST_SECONDS, _BEST_SECONDS = 8, 30, 4.5
_PLAYED_CLIPS = 4
_REFERENCE_CLIPS = 24
_MOST_FRAMES_PER_TOKEN = 20
# Intelligible voices have a mismatch of about 0.75, and babble in the same voices 0.95 or more.
_INTELLIGIBLE_MISMATCH = 0.85
# More than any judged checkpoint can score, so that the two kinds of score never compete.
UNJUDGED_OFFSET = 10


class _Judges(NamedTuple):
    quality: judges.QualityJudge
    speaker: judges.SpeakerJudge


def judged_error(similarity: float, quality: float) -> float:
    """The distance from a perfect voice, in which 0.1 of similarity weighs as much as 0.75 of quality.

    The larger shortfall dominates, so a voice cannot make up for a broken sound with likeness, nor the reverse.
    """
    return math.hypot((1 - similarity) / 0.4, (5 - quality) / 3)


def babble_penalty(mismatch: float) -> float:
    """0 for speech that follows its text, and up to 2 for speech that does not, which the judges would not notice."""
    return min(max(10 * (mismatch - _INTELLIGIBLE_MISMATCH), 0), 2)


class Validator:
    """The validation of a voice in training, which gives the samples to listen to and `sound_error`."""

    def __init__(self, config: VitsConfig, context: TrainContext) -> None:
        self._config, self._context = config, context
        self._phonemizer = Phonemizer(config.phonemes, context.metadata)
        self._speakers: list[str] = context.metadata["speakers"]
        self._references: dict[int, list[Tensor]] = {}

    def validate(self, synthesizer: Synthesizer, step: int) -> dict[str, Any]:
        """What to log for a voice in evaluation mode. Only the held-out texts are scored, never `sentences`."""
        rate, clips = self._config.sample_rate, self._clips
        made = [self._speak(synthesizer, clip.text or "", self._speaker_id(clip)) for clip in clips]
        real = [clip.load(rate) for clip in clips]
        values: dict[str, Any] = self._score(made, real)
        for number, clip in enumerate(clips[:_PLAYED_CLIPS]):
            text = f"{clip.speaker}: {clip.text}" if len(self._speakers) > 1 else clip.text or ""
            values |= self._media(f"{number + 1}", text, made[number], real[number], step)
        for number, text in enumerate(self._config.sentences):
            wave = self._speak(synthesizer, text, number % len(self._speakers))
            values |= self._media(f"sentence_{number + 1}", text, wave, None, step)
        return values

    def _score(self, made: Sequence[Tensor], real: Sequence[Tensor]) -> dict[str, float]:
        rate = self._config.sample_rate
        distances = [measure_distances(ours, theirs, rate) for ours, theirs in zip(made, real, strict=True)]
        mismatch = statistics.fmean(each.mismatch for each in distances)
        if self._judges is None:
            error = UNJUDGED_OFFSET + statistics.fmean(each.spectral for each in distances)
            return {"sound_error": error + babble_penalty(mismatch), "text_mismatch": mismatch}
        quality = self._judges.quality.score(made, rate, hop_seconds=5)
        similarity = statistics.fmean(
            self._similarity(self._judges.speaker, wave, self._speaker_id(clip))
            for wave, clip in zip(made, self._clips, strict=True)
        )
        error = judged_error(similarity, quality) + babble_penalty(mismatch)
        return {"sound_error": error, "similarity": similarity, "quality": quality, "text_mismatch": mismatch}

    def _similarity(self, judge: judges.SpeakerJudge, wave: Tensor, speaker: int) -> float:
        if speaker not in self._references:
            own = [clip for clip in self._context.clips if self._speaker_id(clip) == speaker]
            clips = validation_clips(own or self._clips, _REFERENCE_CLIPS)
            self._references[speaker] = [judge.embed(clip.load(judges.RATE), judges.RATE) for clip in clips]
        return judges.speaker_similarity(judge.embed(wave, self._config.sample_rate), self._references[speaker])

    def _media(self, row: str, text: str, made: Tensor, real: Tensor | None, step: int) -> dict[str, Any]:
        """The report sets names side by side that differ only in their first word."""
        rate = self._config.sample_rate
        values = {f"text_{row}": text, f"sample_{row}": ds.Audio(made, rate)}
        if step == 0 and real is not None:
            values[f"real_{row}"] = ds.Audio(real, rate)
        if step == 0 and self._config.init:
            values[f"base_{row}"] = ds.Audio(made, rate)
        return values

    @torch.no_grad()
    def _speak(self, synthesizer: Synthesizer, text: str, speaker: int) -> Tensor:
        device = next(synthesizer.parameters()).device
        ids = self._phonemizer.clip_ids(text) or self._phonemizer.to_ids([])
        tokens, lengths, speakers = (torch.tensor([each], device=device) for each in (ids, len(ids), speaker))
        embedding, scales = synthesizer.embed_speakers(speakers), Scales(**self._context.metadata["scales"])
        with seeding.fork_rng("vits", "validation", text):
            sample = synthesizer.sample_latents(tokens, lengths, scales, embedding)
        frames = _MOST_FRAMES_PER_TOKEN * len(ids)  # A duration predictor early in its training can ask for minutes.
        sample = sample._replace(latents=sample.latents[..., :frames], mean=sample.mean[..., :frames])
        return synthesizer.decode(sample, embedding)[0].float().cpu()

    def _speaker_id(self, clip: Clip) -> int:
        name = clip.speaker or ""
        return self._speakers.index(name) if name in self._speakers else 0

    @functools.cached_property
    def _clips(self) -> list[Clip]:
        """Held-out clips of about a sentence's length, from the speakers in turn."""
        turns, counts = [], defaultdict[int, int](int)
        for clip in sorted(self._context.held_out, key=lambda clip: abs(math.log(clip.seconds / _BEST_SECONDS))):
            turns.append((counts[self._speaker_id(clip)], clip))
            counts[self._speaker_id(clip)] += 1
        chosen: list[Clip] = []
        for _, clip in sorted(turns, key=lambda turn: turn[0])[:_MOST_CLIPS]:
            if not chosen or sum(each.seconds for each in (*chosen, clip)) <= _MOST_SECONDS:
                chosen.append(clip)
        return chosen

    @functools.cached_property
    def _judges(self) -> _Judges | None:
        """Loaded at the first validation, so by rank 0 alone. The `tiny` preset is for quick trials, and has none."""
        if self._config.preset == "tiny":
            return None
        found = None
        try:
            found = _Judges(judges.QualityJudge(), judges.SpeakerJudge())
        except ConfigError as error:
            self._context.info(
                "The best checkpoint will be chosen by its spectral distance from the recordings, which misses "
                f"many faults of sound. {error}"
            )
        self._announce_change(is_judged=found is not None)
        return found

    def _announce_change(self, *, is_judged: bool) -> None:
        record, kind = self._context.cache / "sound_error.txt", "judges" if is_judged else "spectra"
        if record.is_file() and record.read_bytes() != kind.encode():
            self._context.info(
                "The scoring models are newly installed. sound_error is on another scale from here, and "
                "the best checkpoint is chosen among those that they score."
                if is_judged
                else "The scoring models were removed since the last launch. sound_error is on another scale from "
                "here, and the best checkpoint stays one that they scored. --at latest gives the newest."
            )
        record.parent.mkdir(parents=True, exist_ok=True)
        files.write_text(record, kind)
