"""When `save_every` asks for a checkpoint."""

import time
from typing import Any

from dalsegno import units
from dalsegno.errors import ConfigError, require_int


class SaveInterval:
    """The interval between checkpoints: a number of steps, a time since the last save, or with `None` no limit."""

    def __init__(self, save_every: Any) -> None:
        self._steps, self._seconds = 0, 0.0
        if isinstance(save_every, str) and not save_every.isdecimal():
            try:
                self._seconds = units.parse_duration(save_every)
            except ValueError as error:
                raise ConfigError(f"save_every: {error}, or give a number of steps.") from None
        elif save_every is not None:
            self._steps = require_int(int(save_every) if isinstance(save_every, str) else save_every, "save_every")
        self._since = time.monotonic()

    def restart(self) -> None:
        """Count the time from now."""
        self._since = time.monotonic()

    def is_due(self, step: int) -> bool:
        """Whether to save at the end of this step."""
        if self._steps:
            return step % self._steps == 0
        return bool(self._seconds) and time.monotonic() - self._since >= self._seconds
