"""What a voice cannot speak without, beside its weights, and what is wrong with the text that it is to learn from.

The metadata is plain data with these keys:

    version: Of this layout.
    phoneme_id_map: Each phoneme with its list of ids, as in Piper's .onnx.json.
    vowel_clusters: The runs of phonemes that count as one, likewise.
    speakers: The names in the order of their ids. `""` is a speaker without a name.
    scales: The defaults for speaking: `noise`, `length` and `duration_noise`.
    sample_rate: The one that the weights were trained at, or `None` if there are none yet.
    base: The `name`, `licence` (where to read it) and `language` of the published voice behind this one, or `None`.
"""

import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from dalsegno import progress, shell
from dalsegno.data.clips import Clip, Problem
from dalsegno.errors import CheckpointError, ConfigError, DataError, format_list
from dalsegno.recipes import TrainContext
from dalsegno.recipes.vits import espeak
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.networks.synthesizer import Scales
from dalsegno.recipes.vits.phonemes import BLANK, END, START, Phonemizer
from dalsegno.recipes.vits.sentences import SIGNS

_VERSION = 1
_ADAPTED_NOISE = 0.5  # The filter is fitted to the average frame, and suits those that stay near it.
_TEXT_SYMBOLS = f"{BLANK}{START}{END} !'(),-.:;?{string.ascii_letters}"


def build_metadata(phoneme_id_map: Mapping[str, Sequence[int]], **values: Any) -> dict[str, Any]:
    """The metadata with these values, and the defaults for the others."""
    defaults = {"vowel_clusters": [], "speakers": [""], "scales": Scales()._asdict(), "base": None}
    id_map = {phoneme: list(ids) for phoneme, ids in phoneme_id_map.items()}
    return {"version": _VERSION, "phoneme_id_map": id_map, "sample_rate": None, **defaults, **values}


def require_known_version(metadata: Mapping[str, Any]) -> None:
    """Refuse metadata that this version cannot read."""
    if metadata.get("version") != _VERSION:
        raise CheckpointError("This voice's phoneme ids are missing, or were stored by a later dalsegno. Upgrade.")


def licence_notice(metadata: Mapping[str, Any]) -> str | None:
    """The sentence that points to the licence of the published voice behind this one."""
    if not (base := metadata["base"]):
        return None
    return f"This voice derives from {base['name']}, whose licence applies to it: see {base['licence']}"


def fit_metadata(config: VitsConfig, context: TrainContext) -> dict[str, Any]:
    """The metadata of the voice of `--init`, if any, with the data's speakers and its further phonemes."""
    if context.init:
        require_known_version(context.init.metadata)
        metadata = dict(context.init.metadata)
        if config.method == "adapt":
            metadata["scales"] = metadata["scales"] | {"noise": min(metadata["scales"]["noise"], _ADAPTED_NOISE)}
    elif config.method == "adapt":
        raise ConfigError(
            "The default preset fine-tunes a published voice. Name one, as in --init en_US-ljspeech-medium. "
            "To train from scratch, which takes days on a GPU, use --preset base."
        )
    else:
        metadata = build_metadata(default_id_map(config.phonemes.type))
    _check_sample_rate(config, metadata["sample_rate"], context.info)
    metadata["sample_rate"] = config.sample_rate
    phonemizer = Phonemizer(config.phonemes, metadata)
    read = [phonemizer.phonemes(clip.text or "") for clip in (*context.clips, *context.held_out)]
    new = sorted(phonemizer.unknown_phonemes([sentence for sentences in read for sentence in sentences]))
    metadata["phoneme_id_map"] = _add_phonemes(metadata["phoneme_id_map"], new, config.model.symbols)
    counts = Counter(clip.speaker or "" for clip in context.clips)
    metadata["speakers"] = sorted(counts, key=lambda name: (-counts[name], name))

    example = " ".join("".join(sentence) for sentence in read[0])[:60]
    lines = [f"The text is read as its own characters, as in '{example}'."]
    if config.phonemes.type == "espeak":
        language = config.phonemes.language
        lines = [f"The text is read as '{language}', as in /{example}/. For another language, set phonemes.language."]
    if new and context.init:
        outcome = "is learnt from the data alone" if config.method == "full" else "only --preset base learns in full"
        lines.append(f"The base voice has no {format_list(map(repr, new))}, which {outcome}.")
    if len(counts) > 1:
        lines.append(f"Speakers: {format_list(name or '(unnamed)' for name in metadata['speakers'])}.")
    if notice := licence_notice(metadata):
        lines.append(notice)
    if config.data:
        lines.append("You need each speaker's consent, to train on their recordings and to share the voice.")
    context.info("\n".join(lines))
    return metadata


def check_clips(config: VitsConfig, clips: Sequence[Clip]) -> Iterator[Problem]:
    """The errors are text in another language than the voice's, and text that is unreadable or has nothing to say."""
    phonemizer, is_espeak = Phonemizer(config.phonemes, {}), config.phonemes.type == "espeak"
    phonemizer.phonemes("")  # So that a wrong phonemes.language is not blamed on the clips.
    clips = [clip for clip in clips if clip.text]
    for clip in progress.track_progress(clips, len(clips), "Reading text"):
        text = phonemizer.lexicon.apply(clip.text or "")
        if is_espeak and (problem := _language_problem(clip, text, config.phonemes.language)):
            yield problem
            if problem.severity == "error":
                continue
        try:
            sentences = phonemizer.read(text)
        except DataError as error:
            cause, _, remedy = str(error).rstrip(".").rpartition(". ")
            yield Problem.for_clip(clip, "unreadable-text", "error", cause, remedy)
            continue
        if not any(phoneme.isalnum() for sentence in sentences for phoneme in sentence):
            yield Problem.for_clip(clip, "missing-text", "error", "its text has nothing to say", "Add a transcript")
        elif is_espeak and (sign := SIGNS.search(text)):
            cause = f"its text has {sign[0]!r}, which is read by its name"
            yield Problem.for_clip(clip, "spoken-sign", "warning", cause, "Write what the speaker says there")


def default_id_map(phoneme_type: str) -> dict[str, list[int]]:
    """The ids of a voice that starts from nothing. Those of espeak-ng's phonemes are the ones of Piper's voices."""
    if phoneme_type == "text":
        return {symbol: [number] for number, symbol in enumerate(_TEXT_SYMBOLS)}
    return espeak.default_id_map()


def _check_sample_rate(config: VitsConfig, base_rate: int | None, info: Callable[[str], None]) -> None:
    """At another rate a voice sounds like a tape at the wrong speed, and only full training can change its decoder."""
    if base_rate in (None, config.sample_rate):
        return
    cause = f"The voice of --init speaks at {base_rate:,} Hz, and sample_rate={config.sample_rate} would detune it."
    if config.method == "adapt":
        raise ConfigError(f"{cause} Remove sample_rate: your recordings are resampled as they are read.")
    info(f"Warning: {cause} Training has to undo that, so it takes longer than without sample_rate.")


def _add_phonemes(id_map: Mapping[str, Sequence[int]], new: Iterable[str], rows: int) -> dict[str, list[int]]:
    """Give each new phoneme the lowest id that is free."""
    extended = {phoneme: list(ids) for phoneme, ids in id_map.items()}
    used, number = {number for ids in id_map.values() for number in ids}, 0
    for phoneme in new:
        while number in used:
            number += 1
        extended[phoneme] = [number]
        used.add(number)
    if max(used) >= rows:
        raise ConfigError(
            f"The text needs {max(used) + 1} phoneme ids, and the model has {rows}. Set model.symbols={max(used) + 1}, "
            f"and with --init also {shell.quote('init_skip=[enc_p.emb]')}."
        )
    return extended


def _language_problem(clip: Clip, text: str, language: str) -> Problem | None:
    family = (espeak.find_language(language) or language).partition("-")[0]
    contrast = f"and the voice reads text as '{language}'"
    if clip.language:
        listed, cause = espeak.find_language(clip.language), f"its language is '{clip.language}', {contrast}"
        if listed is None:
            return Problem.for_clip(clip, "other-language", "warning", cause, "If those differ, set phonemes.language")
        if listed.partition("-")[0] != family:
            remedy = f"Set phonemes.language={listed}, or remove the clip"
            return Problem.for_clip(clip, "other-language", "error", cause, remedy)
    elif family == "en":
        is_latin = [unicodedata.name(each, "").startswith("LATIN") for each in text if each.isalpha()]
        if 2 * sum(is_latin) < len(is_latin):
            cause, remedy = f"its text is not in Latin letters, {contrast}", "Set phonemes.language, or remove the clip"
            return Problem.for_clip(clip, "other-language", "error", cause, remedy)
    return None
