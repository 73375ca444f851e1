"""`text`."""

import json as jsonlib
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from dalsegno.cli.tables import strip_control_characters
from dalsegno.terminal import echo


def text(
    text: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    language: str | None = None,
    lexicon: Path | None = None,
    no_sandhi: bool = False,
    json: bool = False,
) -> None:
    """Show how the tts recipe will pronounce a text.

    Args:
        text: A text in Mandarin, pinyin or English. Braces give a pronunciation, as in {hang2} or {行=hang2}.
        language: The text's language: zh, en or ipa. The default is Mandarin if it has any Chinese characters or is
            pinyin, and otherwise English.
        lexicon: A file with a word and its pronunciation on each line.
        no_sandhi: Give each syllable its dictionary tone, without the changes that its neighbours cause in speech.
        json: Print the result as JSON.
    """
    import warnings

    from dalsegno.errors import DataError, format_list
    from dalsegno.text import Frontend, Symbols, frontend, languages, symbols

    if language is None and (other := frontend.guess_other_language(text[: frontend.MAX_CHARACTERS])):
        if other == "ipa":
            raise DataError("The text is IPA. Add --language ipa.")
        raise DataError(
            f"The text seems to be {languages.describe(other)}, and this front end reads only English and Mandarin. "
            f"{languages.vits_remedy(other)}. To read the text here all the same, add --language en or zh."
        )
    reading = Frontend(language, sandhi=not no_sandhi, lexicon=lexicon)(text)
    if unknown := Symbols(symbols.names_for(reading.language)).unknown(reading):
        warnings.warn(f"A model has no symbol for {format_list(unknown)}, and would refuse this text.", stacklevel=1)
    shown = {name: getattr(reading, name) for name in ("language", "normalized", "pronunciation")}
    if json:
        echo(jsonlib.dumps(shown | {"unknown": unknown}, indent=2, ensure_ascii=False))
    else:
        echo(*(f"{name:<15}{strip_control_characters(value)}" for name, value in shown.items()), sep="\n")
