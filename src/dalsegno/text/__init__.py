"""From Mandarin or English text to the symbols that a speech model reads. None of it needs torch."""

from dalsegno.text.frontend import Frontend, FrontendOutput
from dalsegno.text.symbols import Symbols

__all__ = ["Frontend", "FrontendOutput", "Symbols"]
