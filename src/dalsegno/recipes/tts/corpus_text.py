"""Reading a corpus's text before training: what is wrong with it, and what the model must remember of it."""

import statistics
import string
from collections import Counter
from collections.abc import Iterator, Sequence

from dalsegno import progress
from dalsegno.data.clips import Clip, Problem
from dalsegno.errors import DataError, format_list
from dalsegno.recipes import TrainContext
from dalsegno.recipes.tts import language_checks
from dalsegno.recipes.tts.config import TTSConfig
from dalsegno.recipes.tts.metadata import TTSMetadata
from dalsegno.text import Frontend, Symbols, characters, frontend, languages, symbols

_MANDARIN_SHARE = 0.1  # A Mandarin model has symbols for English too, so it suits a mixed corpus.
_MIN_CLIPS_PER_SYMBOL = 3
_MIN_MINUTES = 120
_EXPECTED_SYMBOLS = {"en": string.ascii_lowercase, "zh": string.ascii_lowercase + "12345", "ipa": ""}


def build_frontend(config: TTSConfig, language: str) -> Frontend:
    """The front end that both training and synthesis use."""
    return Frontend(language, sandhi=config.text.sandhi, lexicon=config.text.lexicon)


def check_clips(config: TTSConfig, clips: Sequence[Clip]) -> Iterator[Problem]:
    """Text that cannot be read is an error. Symbols that training would hardly see, or never, are warnings."""
    clips = [clip for clip in clips if clip.text]
    problems = list(language_checks.find_problems(config.text, clips))
    yield from problems
    dropped = {problem.clip for problem in problems if problem.severity == "error"}
    clips = [clip for clip in clips if clip not in dropped]
    if not clips:
        return
    language = _choose_language(config, clips)
    pronounce, table = build_frontend(config, language), _symbol_table(config, language)
    clips_by_symbol: dict[str, list[Clip]] = {}
    for clip in progress.track_progress(clips, len(clips), "Reading text"):
        try:
            reading = pronounce(clip.text or "")
        except DataError as error:
            cause, _, remedy = str(error).rstrip(".").rpartition(". ")
            yield Problem.for_clip(clip, "unreadable-text", "error", cause[:1].lower() + cause[1:], remedy)
            continue
        if unknown := table.unknown(reading):
            remedy = "Correct the text, give its pronunciation in text.lexicon, or add the character to text.symbols"
            if language == "en" and characters.has_hanzi(reading.text):
                remedy = "The corpus is taken as English: remove the clip, or set text.language=zh"
            yield Problem.for_clip(
                clip, "unknown-symbol", "error", f"there is no symbol for {format_list(unknown)}", remedy
            )
        elif not any(map(str.isalnum, reading.pronunciation)):
            yield Problem.for_clip(clip, "missing-text", "error", "its text has nothing to say", "Add a transcript")
        else:
            for name in {name for _, name in symbols.split(reading.pronunciation)}:
                clips_by_symbol.setdefault(name, []).append(clip)
    trained = {
        name: [clip for clip in found if clip.split in (None, "train")] for name, found in clips_by_symbol.items()
    }
    remedy = "Add recordings of such text, or expect the model to say it badly"
    rare = [name for name, found in trained.items() if len(found) < _MIN_CLIPS_PER_SYMBOL and name[-1].isalnum()]
    for name in sorted(rare):
        cause = f"its symbol {name!r} is in {len(trained[name]) or 'none'} of the training clips"
        yield Problem.for_clip(clips_by_symbol[name][0], "rare-symbol", "warning", cause, remedy)
    has_letters = any(name in clips_by_symbol for name in string.ascii_lowercase)
    if has_letters and (absent := [name for name in _EXPECTED_SYMBOLS[language] if name not in clips_by_symbol]):
        cause = f"no pronunciation has {format_list(map(repr, absent), limit=31)}"
        yield Problem(clips[0].source or clips[0].path.parent, "symbol-coverage", "warning", cause, remedy)


def fit_metadata(config: TTSConfig, context: TrainContext) -> dict[str, object]:
    """The `TTSMetadata` of the training clips, with what the model of `--init` had learnt already."""
    language = _choose_language(config, [*context.clips, *context.held_out])
    pronounce = build_frontend(config, language)
    pronunciations = [pronounce(clip.text or "").pronunciation for clip in context.clips]
    names = [[name for _, name in symbols.split(each)] for each in pronunciations]
    heard, table = {name for each in names for name in each}, _symbol_table(config, language)
    if context.init:
        heard |= set(TTSMetadata.from_dict(context.init.metadata).heard)
    speakers = Counter(clip.speaker or "" for clip in context.clips)
    found = TTSMetadata(
        language=language,
        symbols=list(table.names),
        heard=[name for name in table.names if name in heard],
        speakers=sorted(speakers, key=lambda name: (-speakers[name], name)),
        longest=max(map(len, pronunciations)),
        seconds_per_symbol=statistics.median(
            clip.seconds / len(each) for clip, each in zip(context.clips, names, strict=True)
        ),
        closes=sum(each[-1] in characters.PUNCTUATION for each in pronunciations) > len(pronunciations) / 2,
    )
    notice = (
        f"The text is {languages.describe(language)}, as in '{pronunciations[0][:60]}', "
        f"and uses {len(found.heard)} symbols."
    )
    if len(speakers) > 1:
        notice += f" Speakers: {format_list(name or '(unnamed)' for name in found.speakers)}."
    context.info(notice)
    minutes = sum(clip.seconds for clip in context.clips) / 60
    if config.data and not context.init and minutes < _MIN_MINUTES:
        context.info(
            f"Warning: {minutes:.1f} minutes of speech are too little for this recipe to learn to read new text, "
            "which takes hours. It will only say words like those in the data. For a voice that reads any text, "
            "fine-tune a published one: dalsegno train vits --init en_US-ljspeech-medium --data DATA --out RUN"
        )
    return found.to_dict()


def _choose_language(config: TTSConfig, clips: Sequence[Clip]) -> str:
    if config.text.language != "auto":
        return config.text.language
    mandarin = sum(frontend.detect_language(clip.text or "") == "zh" for clip in clips)
    return "zh" if mandarin >= _MANDARIN_SHARE * len(clips) else "en"


def _symbol_table(config: TTSConfig, language: str) -> Symbols:
    return Symbols(dict.fromkeys([*symbols.names_for(language), *config.text.symbols]))
