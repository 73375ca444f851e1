"""Lengths of time as people type and read them."""

import math
import re

from dalsegno.errors import ConfigError

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_PART = r"\s*(\d+(?:\.\d+)?)\s*([a-z]+)"


def parse_duration(text: str) -> float:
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


def to_seconds(duration: float | str, name: str) -> float:
    """Seconds in a number, or in text such as `8h`. `name` is the argument's, for the error."""
    if isinstance(duration, str):
        try:
            return parse_duration(duration)
        except ValueError as error:
            raise ConfigError(f"{name}: {error}.") from None
    if isinstance(duration, bool) or not isinstance(duration, int | float) or not 0 <= duration < math.inf:
        raise ConfigError(f"{name} must be a number of seconds or a time such as '8h', not {duration!r}.")
    return float(duration)


def format_clock(seconds: float) -> str:
    """A duration as `H:MM:SS`."""
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}"


def format_duration(seconds: float) -> str:
    """A duration in the unit that suits it: `4.2 s`, `15.1 min`, `23.9 h`."""
    if seconds < 100:
        return f"{seconds:.1f} s"
    if seconds < 3600:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:.1f} h"
