"""Reading a corpus's text before training: what is wrong with it, and what the model must remember of it."""

import statistics
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from dalsegno import progress
from dalsegno.data.clips import Clip, Problem
from dalsegno.errors import DataError, listing
from dalsegno.recipes import opening
from dalsegno.recipes.recipe import Setup
from dalsegno.recipes.tts.config import TTSConfig
from dalsegno.recipes.tts.conventions import Conventions
from dalsegno.text import Frontend, Symbols, characters, frontend, symbols

_MANDARIN_SHARE = 0.1  # A Mandarin model has symbols for English too, so it suits a mixed corpus.
_RARE = 3
_NEEDED = {"en": string.ascii_lowercase, "zh": string.ascii_lowercase + "12345"}


def frontend_of(config: TTSConfig, language: str) -> Frontend:
    """The one that both training and synthesis use."""
    return Frontend(language, sandhi=config.text.sandhi, lexicon=config.text.lexicon)


def audit(config: TTSConfig, clips: Sequence[Clip]) -> Iterator[Problem]:
    """Text that cannot be read is an error. Symbols that training would hardly see, or never, are warnings."""
    if not (clips := [clip for clip in clips if clip.text]):
        return
    language = _language(config, clips)
    read, table = frontend_of(config, language), _table(config)
    users: dict[str, list[Clip]] = {}
    for clip in progress.counted(clips, len(clips), "Reading text"):
        try:
            reading = read(clip.text or "")
        except DataError as error:
            cause, _, remedy = str(error).rstrip(".").rpartition(". ")
            yield Problem.of(clip, "unreadable-text", "error", cause[:1].lower() + cause[1:], remedy)
            continue
        if unknown := table.unknown(reading):
            remedy = "Correct the text, give its pronunciation in text.lexicon, or add the character to text.symbols"
            if language == "en" and characters.has_hanzi(reading.text):
                remedy = "The corpus is taken as English: remove the clip, or set text.language=zh"
            yield Problem.of(clip, "unknown-symbol", "error", f"there is no symbol for {listing(unknown)}", remedy)
        elif not any(map(str.isalnum, reading.pronunciation)):
            yield Problem.of(clip, "missing-text", "error", "its text has nothing to say", "Add a transcript")
        else:
            for name in {name for _, name in symbols.split(reading.pronunciation)}:
                users.setdefault(name, []).append(clip)
    trained = {name: [clip for clip in found if clip.split in (None, "train")] for name, found in users.items()}
    remedy = "Add recordings of such text, or expect the model to say it badly"
    for name in sorted(name for name, found in trained.items() if len(found) < _RARE and name[-1].isalnum()):
        cause = f"its symbol {name!r} is in {len(trained[name]) or 'none'} of the training clips"
        yield Problem.of(users[name][0], "rare-symbol", "warning", cause, remedy)
    spelt = any(name in users for name in string.ascii_lowercase)
    if spelt and (absent := [name for name in _NEEDED[language] if name not in users]):
        cause = f"no pronunciation has {listing(map(repr, absent), limit=31)}"
        yield Problem(clips[0].source or clips[0].path.parent, "symbol-coverage", "warning", cause, remedy)


def survey(config: TTSConfig, setup: Setup) -> dict[str, object]:
    """The `Conventions` of the training clips, with what the model of `--init` had learnt already."""
    language = _language(config, [*setup.clips, *setup.held_out])
    read = frontend_of(config, language)
    said = [read(clip.text or "").pronunciation for clip in setup.clips]
    names = [[name for _, name in symbols.split(each)] for each in said]
    heard, table = {name for each in names for name in each}, _table(config)
    if config.init:
        heard |= set(Conventions.of(opening.opened(Path(config.init), wanted="tts").conventions).heard)
    speakers = Counter(clip.speaker or "" for clip in setup.clips)
    found = Conventions(
        language=language,
        symbols=list(table.names),
        heard=[name for name in table.names if name in heard],
        speakers=sorted(speakers, key=lambda name: (-speakers[name], name)),
        longest=max(map(len, said)),
        seconds_per_symbol=statistics.median(
            clip.seconds / len(each) for clip, each in zip(setup.clips, names, strict=True)
        ),
        closes=sum(each[-1] in characters.PUNCTUATION for each in said) > len(said) / 2,
    )
    voices = f" Speakers: {listing(name or '(unnamed)' for name in found.speakers)}." * (len(speakers) > 1)
    setup.tell(
        f"The text is {'Mandarin' if language == 'zh' else 'English'}, as in '{said[0][:60]}', "
        f"and uses {len(found.heard)} symbols.{voices}"
    )
    return found.stored()


def _language(config: TTSConfig, clips: Sequence[Clip]) -> str:
    if config.text.language != "auto":
        return config.text.language
    mandarin = sum(frontend.language_of(clip.text or "") == "zh" for clip in clips)
    return "zh" if mandarin >= _MANDARIN_SHARE * len(clips) else "en"


def _table(config: TTSConfig) -> Symbols:
    return Symbols(dict.fromkeys([*symbols.STANDARD, *config.text.symbols]))
