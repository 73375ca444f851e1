"""What the rules of English normalization are made of, and how they are applied."""

import re
from collections.abc import Callable, Iterable

# A pattern, and the words for its match. Returning the match itself leaves the text as it is.
Rule = tuple[str, Callable[[re.Match[str]], str]]

# fmt: off
# After an abbreviation's full stop, one of these begins a sentence. Another word with a capital may be a name.
SENTENCE_STARTERS = ("A", "After", "All", "Also", "An", "And", "As", "At", "Because", "Before", "But", "By", "Every",
                     "For", "From", "He", "Her", "Here", "His", "How", "However", "I", "If", "In", "It", "Its", "Most",
                     "My", "No", "Not", "Now", "On", "Our", "Please", "She", "So", "Some", "That", "The", "Their",
                     "Then", "There", "These", "They", "This", "Those", "To", "We", "What", "When", "Where", "While",
                     "Why", "With", "Yes", "Yet", "You", "Your")
# fmt: on
NEW_SENTENCE = rf"(?: (?:{'|'.join(SENTENCE_STARTERS)})\b(?!\.)| ?$)"


def any_of(keys: Iterable[str]) -> str:
    """A pattern for any of these strings, which prefers the longest."""
    return "(?:" + "|".join(map(re.escape, sorted(keys, key=len, reverse=True))) + ")"


def text_before(match: re.Match[str], length: int = 40) -> str:
    """The context on the left. Its length is bounded, which keeps the time linear."""
    return match.string[max(match.start() - length, 0) : match.start()]


def text_after(match: re.Match[str], length: int = 40) -> str:
    """The context on the right."""
    return match.string[match.end() : match.end() + length]


def with_full_stop(words: str, *, ends_sentence: bool) -> str:
    """An abbreviation's words, with its full stop if that is the sentence's too."""
    return f"{words}." if ends_sentence else words


def apply(rules: Iterable[Rule], text: str) -> str:
    """Apply each rule in turn. A space parts the new words from a letter or digit beside them."""
    for pattern, expand in rules:

        def expand_with_spaces(match: re.Match[str], expand: Callable[[re.Match[str]], str] = expand) -> str:
            if (words := expand(match)) == match[0]:
                return words
            left = " " if text_before(match, 1).isalnum() and not words.startswith(" ") else ""
            right = " " if text_after(match, 1).isalnum() and not words.endswith(" ") else ""
            return left + words + right

        text = re.sub(pattern, expand_with_spaces, text)
    return text
