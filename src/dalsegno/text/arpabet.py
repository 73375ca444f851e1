"""The English phones of the CMU dictionary."""

_VOWELS = ("AA", "AE", "AH", "AO", "AW", "AY", "EH", "ER", "EY", "IH", "IY", "OW", "OY", "UH", "UW")
_CONSONANTS = (*"BDFGKLMNPRSTVWYZ", "CH", "DH", "HH", "JH", "NG", "SH", "TH", "ZH")

PHONES = tuple(sorted([*_CONSONANTS, *(vowel + stress for vowel in _VOWELS for stress in ("", "0", "1", "2"))]))
_KNOWN = frozenset(PHONES)


def is_arpabet(text: str) -> bool:
    """Whether it is all phones, with a vowel among them: `S Q L` is letters."""
    words = text.split()
    return _KNOWN.issuperset(words) and any(word[:2] in _VOWELS for word in words)
