"""Lengths of time as people type and read them."""

import re

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_PART = r"\s*(\d+(?:\.\d+)?)\s*([a-z]+)"


def parse(text: str) -> float:
    """Seconds in `30s`, `10min`, `1h30m` or `8:00:00`. Raises `ValueError` for anything else."""
    plain = text.strip().lower()
    seconds = 0.0
    if clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", plain):
        seconds = int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    elif re.fullmatch(f"(?:{_PART})+", plain):
        parts = re.findall(_PART, plain)
        if all(unit in _SECONDS for _, unit in parts):
            seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds <= 0:
        raise ValueError(f"{text!r} is not a length of time. Write it like 30s, 10min, 8h or 1h30m")
    return seconds


def clock(seconds: float) -> str:
    """`H:MM:SS`."""
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}"


def words(seconds: float) -> str:
    """In the unit that suits it: `4.2 s`, `15.1 min`, `23.9 h`."""
    return (
        f"{seconds:.1f} s"
        if seconds < 100
        else f"{seconds / 60:.1f} min"
        if seconds < 3600
        else f"{seconds / 3600:.1f} h"
    )
