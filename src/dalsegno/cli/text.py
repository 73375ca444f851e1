"""`text`."""

import json as jsonlib
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from dalsegno.cli.tables import printable


def text(
    text: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    language: Literal["zh", "en"] | None = None,
    lexicon: Path | None = None,
    no_sandhi: bool = False,
    json: bool = False,
) -> None:
    """Show how a text will be pronounced.

    Parameters
    ----------
    text
        Mandarin, pinyin or English. {hang2} or {行=hang2} gives a pronunciation.
    language
        The default is Mandarin if the text has any hanzi or is pinyin.
    lexicon
        A file with a word and its pronunciation on each line.
    no_sandhi
        Give dictionary tones.
    json
        Print JSON.
    """
    import warnings

    from dalsegno.errors import listing
    from dalsegno.text import Frontend, Symbols

    reading = Frontend(language, sandhi=not no_sandhi, lexicon=lexicon)(text)
    if unknown := Symbols().unknown(reading):
        warnings.warn(f"A model has no symbol for {listing(unknown)}, and would refuse this text.", stacklevel=1)
    shown = {name: getattr(reading, name) for name in ("language", "normalized", "pronunciation")}
    if json:
        print(jsonlib.dumps(shown | {"unknown": unknown}, indent=2, ensure_ascii=False))
    else:
        print(*(f"{name:<15}{printable(value)}" for name, value in shown.items()), sep="\n")
