"""The exceptions that stand for a user's mistake or a fault outside the program, and help in wording them."""

import difflib
import errno
import os
from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """Base of all dalsegno errors. The message gives the cause and the remedy."""


class ConfigError(Error):
    """A config file, an override or an argument is wrong."""


class CheckpointError(Error):
    """A run's folder or checkpoint cannot be read or written as asked."""


class DataError(Error):
    """A recording, a list or a loader cannot be used."""


class FileInUse(PermissionError):
    """A file cannot be renamed or deleted, most likely because another program has it open. `strerror` names it."""

    def __str__(self) -> str:
        return f"{self.strerror}. {os_error_remedy(self)}, then try again."


def suggest(word: object, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest choice, or else lists them."""
    names = {str(choice).lower(): str(choice) for choice in choices}
    near = difflib.get_close_matches(str(word).lower(), names, n=1)
    if near:
        return f"Did you mean '{names[near[0]]}'?"
    return f"Choose from: {format_list(names.values(), limit=20)}." if names else "There are none."


def format_list(items: Iterable[object], *, limit: int = 8, separator: str = ", ") -> str:
    """The first `limit` items, and how many more there are."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - limit:,} more"] if len(texts) > limit else []
    return separator.join(texts[:limit] + rest)


def os_error_remedy(error: OSError) -> str:
    """The start of a sentence with the remedy for a failed write."""
    if isinstance(error, FileInUse):
        return "Close the program that has it open, such as a viewer, or exclude its folder from virus scans"
    if isinstance(error, PermissionError) and os.name == "nt":  # Opening a file that is in use gives this too.
        return "Close any program that has it open, or fix its permissions"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "Free some space"
    # Some libraries pass on only the system's words.
    return "Free some space or fix the cause" if error.errno is None else "Fix the cause"


def require_int(value: Any, name: str, *, least: int = 1) -> int:
    """`value` as an int; `1e5` counts as one."""
    try:
        if not isinstance(value, bool) and int(value) == value and value >= least:
            return int(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ConfigError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def missing_extra_message(extra: str) -> str:
    """The end of a sentence about something that is not installed, with the remedy."""
    return f'needs the {extra} extra. In dalsegno\'s folder, run: pip install ".[{extra}]"'
