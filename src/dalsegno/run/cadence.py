"""When `save_every` asks for a checkpoint."""

import time
from typing import Any

from dalsegno import durations
from dalsegno.errors import ConfigError, whole_number


class Cadence:
    """Every so many steps, or so long after the last save, or with `None` never."""

    def __init__(self, save_every: Any) -> None:
        self._steps, self._seconds = 0, 0.0
        if isinstance(save_every, str) and not save_every.isdecimal():
            try:
                self._seconds = durations.parse(save_every)
            except ValueError as error:
                raise ConfigError(f"save_every: {error}, or give a number of steps.") from None
        elif save_every is not None:
            self._steps = whole_number(int(save_every) if isinstance(save_every, str) else save_every, "save_every")
        self.restart()

    def restart(self) -> None:
        """Count the time from now."""
        self._since = time.monotonic()

    def is_due(self, step: int) -> bool:
        """Whether to save at the end of this step."""
        if self._steps:
            return step % self._steps == 0
        return bool(self._seconds) and time.monotonic() - self._since >= self._seconds
