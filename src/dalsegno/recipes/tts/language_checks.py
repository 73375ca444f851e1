"""Finding the clips of a corpus whose language the front end lacks."""

from collections.abc import Iterator, Sequence

from dalsegno.data.clips import Clip, Problem
from dalsegno.recipes.tts.config import TextConfig
from dalsegno.text import frontend, languages

_IPA_REMEDY = "Add text.language=ipa to the command, for a model that reads phonemes as they are written"
_SAMPLE_CLIPS, _SAMPLE_CHARACTERS = 1000, 200


def find_problems(config: TextConfig, clips: Sequence[Clip]) -> Iterator[Problem]:
    """A clip's language is the one that its list gives, or else the one that the corpus's text shows.

    Another language is an error. It is a warning if the config names a language or adds letters, as a user does who
    means the text to be read all the same.
    """
    if config.language == "ipa":
        return
    labels = [languages.parse_label(clip.language) for clip in clips]
    is_ipa = _guess_language(clips) == "ipa"  # A list's label is then that of the speech.
    guessed = _guess_language([clip for clip, label in zip(clips, labels, strict=True) if label is None])
    is_meant = config.language != "auto" or any(map(str.isalpha, config.symbols))
    reported = set()
    for clip, label in zip(clips, labels, strict=True):
        code = "ipa" if is_ipa else label or guessed
        if code is None or code in ("en", "zh") or (is_meant and code in reported):
            continue
        reported.add(code)
        if code == "ipa":
            cause, remedy = "the corpus's text is IPA, and this recipe takes it for spelling", _IPA_REMEDY
        else:
            subject = "its text is" if label else "the corpus's text seems to be"
            cause = f"{subject} {languages.describe(code)}, and this recipe reads only English and Mandarin"
            remedy = languages.vits_remedy(code)
            if not is_meant:
                remedy += ". To have it read here all the same, set text.language to en or zh"
        yield Problem.for_clip(clip, "other-language", "warning" if is_meant else "error", cause, remedy)


def _guess_language(clips: Sequence[Clip]) -> str | None:
    """What `guess_other_language` makes of an even sample of the texts. One clip alone is too short to tell."""
    sample = clips[:: len(clips) // _SAMPLE_CLIPS + 1]
    return frontend.guess_other_language(". ".join((clip.text or "")[:_SAMPLE_CHARACTERS] for clip in sample))
