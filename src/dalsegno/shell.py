"""Quoting the commands that messages suggest, so that they can be pasted into the user's shell."""

import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress

import psutil

# PowerShell splits a word such as `-a.b`, and Git Bash drops bare backslashes.
_PLAIN = re.compile(r"-[\w-]*|(?!-)[\w./:=+-]+")
# Between double quotes, PowerShell or cmd still acts on these, and no way of writing them suits both.
_SHELLS_DIFFER = re.compile(r'[$`"\u201c-\u201e]|%.+%')


def quote(word: str | os.PathLike[str]) -> str:
    """One word of a command. On Windows it suits both cmd and PowerShell, or else the one that started this process."""
    text = os.fspath(word)
    if os.name != "nt":
        return shlex.quote(text)
    return quote_for_windows(text, in_cmd=not _SHELLS_DIFFER.search(text) or _started_from_cmd())


def join(words: Iterable[str]) -> str:
    """A command line."""
    return " ".join(map(quote, words))


def quote_for_windows(text: str, *, in_cmd: bool) -> str:
    """One word for cmd, or for PowerShell."""
    if _PLAIN.fullmatch(text):
        return text
    if not in_cmd:
        return "'" + re.sub(r"['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"
    pieces = text.split("%") if re.search("%.+%", text) else [text]
    # A program takes backslashes before a quote in pairs. cmd leaves `%"NAME"%` alone, as no such variable exists.
    escaped = (re.sub(r'(\\+)(?="|\Z)', r"\1\1", piece).replace('"', '""') for piece in pieces)
    return "%".join(f'"{piece}"' for piece in escaped)


def _started_from_cmd() -> bool:
    with suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if (name := parent.name().lower()) in ("cmd.exe", "powershell.exe", "pwsh.exe"):
                return bool(name == "cmd.exe")
    return False
